//! Pairing of faces with bodies, through the head that the detector predicts for each body.

use passant_detect::Candidate;
use passant_metrics::{Corners, Subject, compute_overlap_fraction, iou, solve_assignment};

use crate::PersonDetection;

/// A face and a predicted head with a lower IoU are not one person's. A true pair has about 0.5.
const MIN_HEAD_IOU: f32 = 0.1;

/// From 0 to 1, how well `face` fits the top of `body`, if it can.
fn compute_geometric_fit(face: Corners, body: Corners) -> Option<f32> {
    let (width, height) = (body[2] - body[0], body[3] - body[1]);
    let x_offset = (face[0].midpoint(face[2]) - body[0].midpoint(body[2])).abs() / width;
    let y_offset = (face[1] - body[1]).max(0.0) / height;
    let overlap = compute_overlap_fraction(face, body);
    // A small face within a large body belongs to someone further away.
    let is_large_enough = face[3] - face[1] > 0.05 * width.max(height);
    (overlap > 0.6 && is_large_enough && y_offset < 0.6)
        .then_some(overlap * (1.0 - x_offset / 2.0 - y_offset))
}

/// Geometry ranks below any match of a head. It serves bodies that have no predicted head, such as
/// a user's own, and keeps one person from being reported twice if the prediction is wrong.
fn compute_fit(face: Corners, body: &Candidate) -> Option<f32> {
    let head_iou = body.head.map(|head| iou(face, head)).filter(|&overlap| overlap > MIN_HEAD_IOU);
    head_iou.or_else(|| Some(MIN_HEAD_IOU * compute_geometric_fit(face, body.corners)?))
}

/// The head around `face`, by the mean proportions of the two.
fn expand_face_to_head([x0, y0, x1, y1]: Corners) -> Corners {
    let (centre, height) = (x0.midpoint(x1), y1 - y0);
    let half_width = (0.55 * height).max(centre - x0);
    [centre - half_width, y0 - 0.28 * height, centre + half_width, y1 + 0.05 * height]
}

/// The top of `body`, for a body with neither a face nor a predicted head.
fn estimate_head([x0, y0, x1, y1]: Corners) -> Corners {
    let (centre, side) = (x0.midpoint(x1), (0.18 * (y1 - y0)).max(0.5 * (x1 - x0)).min(y1 - y0));
    [(centre - side / 2.0).max(x0), y0, (centre + side / 2.0).min(x1), y0 + side]
}

fn build_person(body: Option<&Candidate>, face: Option<&Candidate>) -> PersonDetection {
    let predicted_head = body.and_then(|body| body.head);
    let head = match face.map(|face| face.corners) {
        Some(face) => Some(match predicted_head {
            Some(head) if compute_overlap_fraction(face, head) > 0.9 => {
                std::array::from_fn(
                    |i| if i < 2 { head[i].min(face[i]) } else { head[i].max(face[i]) },
                )
            }
            _ => expand_face_to_head(face),
        }),
        None => predicted_head.or_else(|| Some(estimate_head(body?.corners))),
    };
    PersonDetection {
        body: body.map(|body| body.corners),
        face: face.map(|face| face.corners),
        head,
        score: body.or(face).map(|candidate| candidate.score).filter(|score| !score.is_nan()),
        quarter_turns: 0,
    }
}

/// Gives each face to at most one body, and each body at most one face. A face without a body is
/// still a person. They are in the order of `candidates`, bodies first. A score of NaN is unknown.
pub(crate) fn pair_faces_with_bodies(candidates: &[Candidate]) -> Vec<PersonDetection> {
    let (bodies, faces): (Vec<&Candidate>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.subject == Subject::Person);
    let compute_weight = |face_index: usize, body_index: usize| {
        let body = bodies[body_index];
        // `min` turns NaN into 1.
        Some(compute_fit(faces[face_index].corners, body)? * body.score.min(1.0))
    };
    let mut lone_faces: Vec<_> = faces.iter().copied().map(Some).collect();
    let mut paired_faces = vec![None; bodies.len()];
    for (face_index, body_index) in solve_assignment(faces.len(), bodies.len(), compute_weight) {
        paired_faces[body_index] = lone_faces[face_index].take();
    }
    let with_bodies =
        bodies.iter().zip(paired_faces).map(|(&body, face)| build_person(Some(body), face));
    with_bodies
        .chain(lone_faces.into_iter().flatten().map(|face| build_person(None, Some(face))))
        .collect()
}

#[cfg(test)]
mod tests {
    use passant_metrics::Detection;

    use super::*;

    fn create_candidate(subject: Subject, corners: Corners, head: Option<Corners>) -> Candidate {
        let mut candidate = Candidate::from(Detection { subject, corners, score: 0.9 });
        candidate.head = head;
        candidate
    }

    #[test]
    fn a_face_within_two_bodies_goes_to_the_one_that_has_no_other_and_a_spare_face_is_a_person() {
        let bodies = [[0.0, 0.0, 100.0, 200.0], [50.0, 10.0, 110.0, 200.0]];
        let faces = [[66.0, 14.0, 84.0, 36.0], [20.0, 5.0, 38.0, 27.0], [300.0, 0.0, 320.0, 25.0]];
        let mut candidates =
            bodies.map(|body| create_candidate(Subject::Person, body, None)).to_vec();
        candidates.extend(faces.map(|face| create_candidate(Subject::Face, face, None)));
        let people = pair_faces_with_bodies(&candidates);
        let actual: Vec<_> = people.iter().map(|person| (person.body, person.face)).collect();
        let expected = [
            (Some(bodies[0]), Some(faces[1])),
            (Some(bodies[1]), Some(faces[0])),
            (None, Some(faces[2])),
        ];
        assert_eq!(actual, expected);
        for person in people {
            assert_eq!(compute_overlap_fraction(person.face.unwrap(), person.head.unwrap()), 1.0);
        }
    }

    #[test]
    fn a_childs_face_in_front_of_an_adult_seen_from_behind_goes_to_the_child() {
        let (face, adult_head) = ([42.0, 32.0, 58.0, 52.0], [35.0, 0.0, 65.0, 30.0]);
        let people = pair_faces_with_bodies(&[
            create_candidate(Subject::Person, [0.0, 0.0, 100.0, 300.0], Some(adult_head)),
            create_candidate(
                Subject::Person,
                [40.0, 5.0, 120.0, 100.0],
                Some([40.0, 26.0, 61.0, 53.0]),
            ),
            create_candidate(Subject::Face, face, None),
        ]);
        assert_eq!([people[0].face, people[1].face], [None, Some(face)]);
        assert_eq!(people[0].head, Some(adult_head));
    }
}
