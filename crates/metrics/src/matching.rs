//! Greedy matching of one image's detections to its ground truth, by the rules of COCO.

use std::ops::RangeInclusive;

use crate::{BoxAnswer, Corners, Detection, GroundTruthBox, Subject, intersection};

/// The lowest IoU threshold of any metric.
pub(crate) const MIN_IOU: f64 = 0.5;
/// The area range that excludes no box.
pub(crate) const ALL_AREAS: RangeInclusive<f64> = 0.0..=f64::INFINITY;

/// The result of matching one detection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MatchOutcome {
    /// With the index of the matched box in [`ImageMatcher::ground_truth`].
    TruePositive(usize),
    FalsePositive,
    Ignored,
}

impl MatchOutcome {
    /// Whether the detection is a true positive; `None` if it is ignored.
    pub fn to_correctness(self) -> Option<bool> {
        (self != Self::Ignored).then_some(self != Self::FalsePositive)
    }
}

/// The boxes of one subject in one image. Overlaps are computed once and stored sparsely, so
/// matching at another threshold is linear in the number of boxes.
pub(crate) struct ImageMatcher {
    /// Sorted by descending score.
    pub detections: Vec<Detection>,
    pub ground_truth: Vec<GroundTruthBox>,
    /// For each detection, the index and overlap of each box that it overlaps by [`MIN_IOU`].
    overlaps: Vec<Vec<(usize, f64)>>,
}

/// In f64, so that integer boxes fall on the same side of a threshold as in pycocotools.
fn compute_area(corners: Corners) -> f64 {
    let [x0, y0, x1, y1] = corners.map(f64::from);
    (x1 - x0).max(0.0) * (y1 - y0).max(0.0)
}

/// The IoU or, if `truth` is an ignored region, the fraction of `detection` inside it.
fn compute_overlap(detection: Corners, truth: &GroundTruthBox) -> f64 {
    let [x0, y0, x1, y1] = truth.corners;
    if detection[0] >= x1 || detection[2] <= x0 || detection[1] >= y1 || detection[3] <= y0 {
        return 0.0;
    }
    let shared = compute_area(intersection(detection, truth.corners));
    let outside = if truth.ignore { 0.0 } else { compute_area(truth.corners) - shared };
    shared / (compute_area(detection) + outside)
}

fn is_counted(truth: &GroundTruthBox, areas: &RangeInclusive<f64>) -> bool {
    !truth.ignore && areas.contains(&compute_area(truth.corners))
}

impl ImageMatcher {
    pub fn new(sample: &BoxAnswer, subject: Subject) -> Self {
        let (mut detections, mut ground_truth) =
            (sample.detections.clone(), sample.ground_truth_boxes.clone());
        detections.retain(|detection| detection.subject == subject);
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        ground_truth.retain(|truth| truth.subject == subject);
        let find_overlaps = |detection: &Detection| {
            let all = ground_truth.iter().map(|truth| compute_overlap(detection.corners, truth));
            all.enumerate().filter(|&(_, overlap)| overlap >= MIN_IOU).collect()
        };
        let overlaps = detections.iter().map(find_overlaps).collect();
        Self { detections, ground_truth, overlaps }
    }

    /// The number of boxes that are not ignored and have an area in `areas`.
    pub fn count_positives(&self, areas: &RangeInclusive<f64>) -> usize {
        self.ground_truth.iter().filter(|truth| is_counted(truth, areas)).count()
    }

    /// The outcome of each detection, in order. A detection takes the unmatched box that it
    /// overlaps most, by at least `min_iou`, and prefers one that counts. It is ignored if that box
    /// is ignored or outside `areas`, or if it has no match and is itself outside `areas`.
    pub fn match_detections(
        &self,
        min_iou: f64,
        areas: &RangeInclusive<f64>,
    ) -> impl Iterator<Item = MatchOutcome> {
        let mut is_matched = vec![false; self.ground_truth.len()];
        self.detections.iter().zip(&self.overlaps).map(move |(detection, overlaps)| {
            let best = overlaps
                .iter()
                .filter(|&&(index, overlap)| overlap >= min_iou && !is_matched[index])
                .map(|&(index, iou)| (is_counted(&self.ground_truth[index], areas), iou, index))
                .max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            match best {
                Some((counts, _, index)) => {
                    // An ignored region absorbs any number of detections.
                    is_matched[index] = !self.ground_truth[index].ignore;
                    if counts { MatchOutcome::TruePositive(index) } else { MatchOutcome::Ignored }
                }
                None if areas.contains(&compute_area(detection.corners)) => {
                    MatchOutcome::FalsePositive
                }
                None => MatchOutcome::Ignored,
            }
        })
    }
}
