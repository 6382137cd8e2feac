//! The reported people and faces of labelled photos, and the candidates that were not reported.

use passant_datasets::{DataError, Dataset, Sample};
use passant_imaging::{PixelBudget, RgbImage};
use passant_metrics::{Answers, BoxAnswer, Detection, Subject, iou};

use super::BATCH_SIZE;
use crate::{Describer, Person};

/// The IoU from which a candidate is the source of a reported box, whose corners are rounded.
const MIN_SOURCE_IOU: f32 = 0.4;

pub(super) fn evaluate_detections(
    describer: &Describer,
    data: &Dataset,
    thresholds: [f32; 2],
    on_progress: &mut impl FnMut(usize),
) -> Result<Answers, DataError> {
    let detect = |image: &RgbImage| {
        let (detections, candidates) = describer.detect_with_candidates(image);
        let people = describer.describe_person_crops(describer.crop_people(image, &detections));
        rank_detections(&people, candidates, thresholds)
    };
    let budget = PixelBudget::default();
    let evaluate_sample = |sample: &Sample| {
        sample.load(&budget, detect).map(|detections| BoxAnswer {
            ground_truth_boxes: sample.ground_truth_boxes.clone().unwrap_or_default(),
            detections,
        })
    };
    let mut samples = Vec::with_capacity(data.samples.len());
    for batch in data.samples.chunks(BATCH_SIZE) {
        for answer in passant_ops::map_parallel_no_grad(batch.iter().collect(), evaluate_sample) {
            samples.push(answer?);
        }
        on_progress(batch.len());
    }
    Ok(Answers::Boxes { samples, thresholds })
}

/// The boxes of `people`, then the other `candidates`. Pairing can report a box whose score is
/// below its threshold, and drop one above it, so scores are clamped: a box reaches its threshold
/// if and only if it is reported.
fn rank_detections(
    people: &[Person],
    mut candidates: Vec<Detection>,
    thresholds: [f32; 2],
) -> Vec<Detection> {
    let reported_boxes = people.iter().flat_map(|person| {
        let boxes = [(Subject::Person, person.body), (Subject::Face, person.face)].into_iter();
        boxes.filter_map(|(subject, corners)| Some((subject, corners?.map(|value| value as f32))))
    });
    let mut ranked = Vec::new();
    for (subject, corners) in reported_boxes {
        let source = (candidates.iter().enumerate())
            .filter(|(_, candidate)| candidate.subject == subject)
            .map(|(index, candidate)| (index, iou(candidate.corners, corners)))
            .filter(|&(_, overlap)| overlap >= MIN_SOURCE_IOU)
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let score = source.map_or(0.0, |(index, _)| candidates.remove(index).score);
        ranked.push(Detection { subject, corners, score: score.max(thresholds[subject as usize]) });
    }
    ranked.extend(candidates.into_iter().map(|candidate| Detection {
        score: candidate.score.min(thresholds[candidate.subject as usize].next_down()),
        ..candidate
    }));
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_reported_boxes_reach_the_thresholds_and_none_is_ranked_twice() {
        let candidates = [
            (Subject::Person, [0.2, 0.0, 50.0, 99.8], 0.3),
            (Subject::Face, [10.0, 5.0, 30.0, 25.0], 0.9),
            (Subject::Face, [70.0, 5.0, 90.0, 25.0], 0.7),
            (Subject::Person, [60.0, 0.0, 99.0, 99.0], 0.1),
        ]
        .map(|(subject, corners, score)| Detection { subject, corners, score });
        let person = Person {
            body: Some([0, 0, 50, 100]),
            face: Some([10, 5, 30, 25]),
            ..Person::default()
        };
        let ranked = rank_detections(&[person], candidates.into(), [0.4, 0.6]);
        let scores = Vec::from_iter(ranked.iter().map(|detection| detection.score));
        assert_eq!(scores, [0.4, 0.9, 0.6f32.next_down(), 0.1]);
        assert_eq!(ranked[0].corners, [0.0, 0.0, 50.0, 100.0]);
    }
}
