//! The named scores of a detector. Boxes are matched once, and any resample is scored from that.

use std::ops::{Range, RangeInclusive};

use crate::average_precision::Ranking;
use crate::matching::{ALL_AREAS, ImageMatcher, MIN_IOU, MatchOutcome};
use crate::{BoxAnswer, Scores, Subject};

/// For people and for faces, the lower edges of the height bins in pixels. The benchmarks count
/// recall from the second edge.
const HEIGHT_BINS: [[f32; 4]; 2] = [[0.0, 48.0, 96.0, 192.0], [0.0, 20.0, 40.0, 80.0]];
/// COCO's area ranges, in square pixels.
const COCO_AREAS: [(&str, RangeInclusive<f64>); 3] =
    [("small", 0.0..=1024.0), ("medium", 1024.0..=9216.0), ("large", 9216.0..=f64::INFINITY)];

/// The outcome in one image of the detections that reach the score threshold.
struct ReportedCounts {
    /// The height of each ground truth box that counts, and whether it was detected.
    boxes: Vec<(f32, bool)>,
    true_positives: usize,
    false_positives: usize,
}

impl ReportedCounts {
    fn new(image: &ImageMatcher, threshold: f32) -> Self {
        let reported_count = image.detections.partition_point(|each| each.score >= threshold);
        let (mut is_detected, mut false_positives) = (vec![false; image.ground_truth.len()], 0);
        for outcome in image.match_detections(MIN_IOU, &ALL_AREAS).take(reported_count) {
            match outcome {
                MatchOutcome::TruePositive(index) => is_detected[index] = true,
                MatchOutcome::FalsePositive => false_positives += 1,
                MatchOutcome::Ignored => {}
            }
        }
        let true_positives = is_detected.iter().filter(|&&detected| detected).count();
        let counted = image.ground_truth.iter().zip(is_detected).filter(|(truth, _)| !truth.ignore);
        let boxes =
            counted.map(|(truth, detected)| (truth.corners[3] - truth.corners[1], detected));
        Self { boxes: boxes.collect(), true_positives, false_positives }
    }
}

struct SubjectScorer {
    subject: Subject,
    images: Vec<ImageMatcher>,
    reported: Vec<ReportedCounts>,
    voc: Ranking,
    coco: Vec<Ranking>,
}

fn compute_percentage(count: usize, total: usize) -> Option<f64> {
    (total > 0).then(|| 100.0 * count as f64 / total as f64)
}

fn compute_mean_ap(rankings: &[Ranking], weights: &[usize]) -> Option<f64> {
    crate::mean(rankings.iter().filter_map(|ranking| ranking.compute_coco_ap(weights)))
}

impl SubjectScorer {
    fn new(samples: &[BoxAnswer], subject: Subject, threshold: f32) -> Self {
        let images: Vec<_> = samples.iter().map(|each| ImageMatcher::new(each, subject)).collect();
        Self {
            subject,
            reported: images.iter().map(|image| ReportedCounts::new(image, threshold)).collect(),
            voc: Ranking::for_voc(&images),
            coco: Ranking::for_coco(&images, &ALL_AREAS),
            images,
        }
    }

    fn sum_counts(&self, weights: &[usize], count: impl Fn(&ReportedCounts) -> usize) -> usize {
        self.reported.iter().zip(weights).map(|(image, weight)| count(image) * weight).sum()
    }

    fn compute_recall(&self, weights: &[usize], heights: Range<f32>) -> Option<f64> {
        let [detected_count, missed_count] = [true, false].map(|detected| {
            let is_selected = |each: &&(f32, bool)| heights.contains(&each.0) && each.1 == detected;
            self.sum_counts(weights, |image| image.boxes.iter().filter(is_selected).count())
        });
        compute_percentage(detected_count, detected_count + missed_count)
    }

    fn compute_summary(&self, weights: &[usize]) -> Vec<(String, Option<f64>)> {
        let true_positives = self.sum_counts(weights, |image| image.true_positives);
        let false_positives = self.sum_counts(weights, |image| image.false_positives);
        let image_count: usize = weights.iter().sum();
        let min_height = HEIGHT_BINS[self.subject as usize][1];
        vec![
            ("ap50".into(), self.voc.compute_voc_ap(weights)),
            ("recall".into(), self.compute_recall(weights, f32::MIN..f32::INFINITY)),
            (
                format!("recall_from_{min_height}px"),
                self.compute_recall(weights, min_height..f32::INFINITY),
            ),
            (
                "precision".into(),
                compute_percentage(true_positives, true_positives + false_positives),
            ),
            ("false_per_image".into(), Some(false_positives as f64 / image_count as f64)),
            ("coco_ap".into(), compute_mean_ap(&self.coco, weights)),
        ]
    }

    fn compute_breakdown(&self, weights: &[usize]) -> Vec<(String, Option<f64>)> {
        let mut scores = vec![
            ("coco_ap50".into(), self.coco[0].compute_coco_ap(weights)),
            ("coco_ap75".into(), self.coco[5].compute_coco_ap(weights)),
        ];
        for (name, areas) in &COCO_AREAS {
            let rankings = Ranking::for_coco(&self.images, areas);
            scores.push((format!("coco_ap_{name}"), compute_mean_ap(&rankings, weights)));
        }
        let edges = HEIGHT_BINS[self.subject as usize];
        for (index, &low) in edges.iter().enumerate() {
            let (name, high) = match edges.get(index + 1) {
                Some(&high) => (format!("recall_{low}_to_{high}px"), high),
                None => (format!("recall_from_{low}px"), f32::INFINITY),
            };
            scores.push((name, self.compute_recall(weights, low..high)));
        }
        scores
    }
}

/// The matched boxes of a set of images.
pub(crate) struct DetectionScorer {
    subjects: [SubjectScorer; 2],
    /// The indices of the images without any ground truth box.
    empty_images: Vec<usize>,
}

impl DetectionScorer {
    /// `thresholds` are the scores from which a person and a face are reported.
    pub fn new(samples: &[BoxAnswer], thresholds: [f32; 2]) -> Self {
        let is_empty = |&index: &usize| samples[index].ground_truth_boxes.is_empty();
        Self {
            subjects: Subject::ALL
                .map(|subject| SubjectScorer::new(samples, subject, thresholds[subject as usize])),
            empty_images: (0..samples.len()).filter(is_empty).collect(),
        }
    }

    /// The scores of [`crate::Answers::scores`], with image `i` counted `weights[i]` times.
    pub fn compute_summary(&self, weights: &[usize]) -> Scores {
        let mut scores = self.collect_scores(weights, SubjectScorer::compute_summary);
        let has_no_detection = |&&index: &&usize| {
            self.subjects.iter().all(|scorer| scorer.reported[index].false_positives == 0)
        };
        let accuracy = compute_percentage(
            self.empty_images.iter().filter(has_no_detection).map(|&index| weights[index]).sum(),
            self.empty_images.iter().map(|&index| weights[index]).sum(),
        );
        scores.extend(accuracy.map(|accuracy| ("nobody_accuracy".into(), accuracy)));
        scores
    }

    /// The scores of [`crate::Answers::compute_breakdown`].
    pub fn compute_breakdown(&self, weights: &[usize]) -> Scores {
        self.collect_scores(weights, SubjectScorer::compute_breakdown)
    }

    /// Prefixes the names with their subject. A subject without ground truth has no scores.
    fn collect_scores(
        &self,
        weights: &[usize],
        compute: impl Fn(&SubjectScorer, &[usize]) -> Vec<(String, Option<f64>)>,
    ) -> Scores {
        let mut scores = Scores::new();
        for scorer in &self.subjects {
            if scorer.sum_counts(weights, |image| image.boxes.len()) > 0 {
                let prefix = scorer.subject.name();
                let named = compute(scorer, weights).into_iter();
                scores.extend(named.filter_map(|(name, v)| Some((format!("{prefix}_{name}"), v?))));
            }
        }
        scores
    }
}
