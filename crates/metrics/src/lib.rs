#![doc = include_str!("../README.md")]

mod age;
mod answers;
mod attributes;
mod average_precision;
mod boxes;
mod detection_scores;
mod matching;
mod pairs;
pub mod tracking;

pub use age::{
    ADIENCE_BINS, FAIRFACE_BINS, age_bin, bin_accuracy, bin_name, binary_accuracy,
    cumulative_score, mean_absolute_error,
};
pub use answers::{AgeAnswer, Answers, AttributeAnswers, Scores, score_names};
pub use attributes::{AttributeScores, SampleScores, ShapeError, attribute_scores};
pub use average_precision::precision_curve;
pub use boxes::{
    BoxAnswer, Corners, Detection, GroundTruthBox, Subject, area, compute_overlap_fraction,
    intersection, iou,
};
pub use ndarray;
pub use pairs::solve_assignment;

/// The mean, or `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, n), value| (sum + value, n + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// The percentage of `outcomes` that are true, or `None` if there are no values.
pub fn percent(outcomes: impl IntoIterator<Item = bool>) -> Option<f64> {
    mean(outcomes.into_iter().map(|is_true| if is_true { 100.0 } else { 0.0 }))
}
