//! Precision-recall curves, and the average precision (AP) of PASCAL VOC and of COCO.

use std::ops::RangeInclusive;

use crate::matching::{ALL_AREAS, ImageMatcher, MIN_IOU};
use crate::{BoxAnswer, Subject, mean};

/// COCO scores this many detections of a subject in each image.
const COCO_MAX_DETECTIONS: usize = 100;
/// The number of COCO's IoU thresholds, from 0.5 to 0.95.
const COCO_IOU_COUNT: u8 = 10;

struct RankedDetection {
    score: f32,
    image_index: usize,
    is_correct: bool,
}

/// The detections of all images that count at one IoU threshold, by descending score. Its methods
/// take `weights`: how many times each image is counted.
pub(crate) struct Ranking {
    detections: Vec<RankedDetection>,
    /// For each image, the number of ground truth boxes that count.
    positive_counts: Vec<usize>,
}

impl Ranking {
    fn new(
        images: &[ImageMatcher],
        min_iou: f64,
        areas: &RangeInclusive<f64>,
        max_detections: usize,
    ) -> Self {
        let mut detections = Vec::new();
        for (image_index, image) in images.iter().enumerate() {
            let outcomes = image.match_detections(min_iou, areas).take(max_detections);
            detections.extend(outcomes.zip(&image.detections).filter_map(
                |(outcome, detection)| {
                    let is_correct = outcome.to_correctness()?;
                    Some(RankedDetection { score: detection.score, image_index, is_correct })
                },
            ));
        }
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        let positive_counts = images.iter().map(|image| image.count_positives(areas)).collect();
        Self { detections, positive_counts }
    }

    /// Ranks every detection at an IoU of 0.5.
    pub fn for_voc(images: &[ImageMatcher]) -> Self {
        Self::new(images, MIN_IOU, &ALL_AREAS, usize::MAX)
    }

    /// One ranking for each of COCO's IoU thresholds, for boxes with an area in `areas`.
    pub fn for_coco(images: &[ImageMatcher], areas: &RangeInclusive<f64>) -> Vec<Self> {
        // The rounding of `numpy.linspace`, which decides an IoU of exactly 0.6 or 0.9.
        let step = (0.95 - MIN_IOU) / f64::from(COCO_IOU_COUNT - 1);
        (0..COCO_IOU_COUNT)
            .map(|index| (MIN_IOU + f64::from(index) * step).min(0.95))
            .map(|min_iou| Self::new(images, min_iou, areas, COCO_MAX_DETECTIONS))
            .collect()
    }

    /// Each detection with the precision and recall after it; `None` without ground truth.
    fn trace_curve(
        &self,
        weights: &[usize],
    ) -> Option<impl Iterator<Item = (&RankedDetection, f64, f64)>> {
        let positive_count: usize =
            self.positive_counts.iter().zip(weights).map(|(count, weight)| count * weight).sum();
        let (mut correct_count, mut detection_count) = (0, 0);
        let points = self.detections.iter().filter_map(move |detection| {
            let weight = Some(weights[detection.image_index]).filter(|&weight| weight > 0)?;
            detection_count += weight;
            correct_count += weight * usize::from(detection.is_correct);
            let correct = correct_count as f64;
            Some((detection, correct / detection_count as f64, correct / positive_count as f64))
        });
        (positive_count > 0).then_some(points)
    }

    /// The recall after each true positive, with the best precision at that or any higher recall.
    fn compute_envelope(&self, weights: &[usize]) -> Option<Vec<(f64, f64)>> {
        let correct = self.trace_curve(weights)?.filter(|point| point.0.is_correct);
        let mut points: Vec<_> =
            correct.map(|(_, precision, recall)| (recall, precision)).collect();
        for index in (1..points.len()).rev() {
            points[index - 1].1 = points[index - 1].1.max(points[index].1);
        }
        Some(points)
    }

    /// The exact area under the envelope, in percent, as in PASCAL VOC from 2010.
    pub fn compute_voc_ap(&self, weights: &[usize]) -> Option<f64> {
        let (mut area, mut previous_recall) = (0.0, 0.0);
        for (recall, precision) in self.compute_envelope(weights)? {
            area += precision * (recall - previous_recall);
            previous_recall = recall;
        }
        Some(100.0 * area)
    }

    /// The mean of the envelope at 101 recalls from 0 to 1, in percent.
    pub fn compute_coco_ap(&self, weights: &[usize]) -> Option<f64> {
        let envelope = self.compute_envelope(weights)?;
        mean((0..=100).map(|step| {
            let index = envelope.partition_point(|point| point.0 < f64::from(step) * 0.01);
            envelope.get(index).map_or(0.0, |point| 100.0 * point.1)
        }))
    }
}

/// The score, precision and recall after each detection of `subject`, by descending score, at an
/// IoU of 0.5. It is empty if there is no ground truth box of `subject`.
pub fn precision_curve(samples: &[BoxAnswer], subject: Subject) -> Vec<(f32, f64, f64)> {
    let images: Vec<_> = samples.iter().map(|sample| ImageMatcher::new(sample, subject)).collect();
    let (ranking, weights) = (Ranking::for_voc(&images), vec![1; samples.len()]);
    let points = ranking.trace_curve(&weights).into_iter().flatten();
    points.map(|(detection, precision, recall)| (detection.score, precision, recall)).collect()
}
