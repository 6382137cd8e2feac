//! Non-maximum suppression.

use passant_metrics::{compute_overlap_fraction, iou};

use crate::Candidate;

/// The most detections in one image.
pub const MAX_DETECTIONS: usize = 5000;

/// Keeps the best candidate of each cluster, moved to the cluster's weighted mean, in descending
/// order of score. Boxes of one subject with an IoU above `cluster_iou` are one cluster.
pub(crate) fn apply_nms(mut candidates: Vec<Candidate>, cluster_iou: f32) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    candidates.truncate(20 * MAX_DETECTIONS);
    let mut kept = Vec::new();
    while let Some(&best) = candidates.first().filter(|_| kept.len() < MAX_DETECTIONS) {
        let (mut sums, mut total_weight, mut is_first) = ([[0.0; 4]; 2], 0.0, true);
        candidates.retain(|other| {
            let overlap = iou(best.corners, other.corners);
            let is_member = std::mem::take(&mut is_first)
                || (other.subject == best.subject && overlap > cluster_iou);
            if is_member {
                let weight = (other.score * overlap).powi(2) + 1e-9;
                for (sum, corners) in
                    sums.iter_mut().zip([other.corners, other.head.unwrap_or_default()])
                {
                    *sum = std::array::from_fn(|i| sum[i] + weight * corners[i]);
                }
                total_weight += weight;
            }
            !is_member
        });
        let [corners, head] = sums.map(|sum| sum.map(|corner| corner / total_weight));
        kept.push(Candidate { corners, head: best.head.and(Some(head)), ..best });
    }
    kept
}

/// Lowers the score of a box that is inside or around one with a higher score: it is more often a
/// part of that person, or two people at once, than someone else. `candidates` are in descending
/// order of score.
pub(crate) fn penalise_nested_boxes(candidates: &mut [Candidate]) {
    for index in 1..candidates.len() {
        let Candidate { subject, corners, .. } = candidates[index];
        let is_nested = |better: &Candidate| {
            let overlap = compute_overlap_fraction(corners, better.corners)
                .max(compute_overlap_fraction(better.corners, corners));
            better.subject == subject && overlap > 0.85 && iou(corners, better.corners) > 0.1
        };
        if candidates[..index].iter().any(is_nested) {
            candidates[index].score *= 0.85;
        }
    }
}

#[cfg(test)]
mod tests {
    use passant_metrics::Detection;
    use passant_metrics::Subject::{Face, Person};

    use super::*;

    #[test]
    fn a_cluster_becomes_one_box_between_its_members_and_a_face_does_not_suppress_a_person() {
        let candidates =
            [(Person, 1.0, 0.8), (Face, 0.0, 0.7), (Person, 0.0, 0.9), (Person, 9.0, 0.5)].map(
                |(subject, x, score)| {
                    Detection { subject, corners: [x, 0.0, x + 10.0, 20.0], score }.into()
                },
            );
        let kept = apply_nms(candidates.into(), 0.5);
        assert_eq!(
            kept.iter().map(|candidate| candidate.score).collect::<Vec<_>>(),
            [0.9, 0.7, 0.5]
        );
        assert!(0.2 < kept[0].corners[0] && kept[0].corners[0] < 0.5);
    }
}
