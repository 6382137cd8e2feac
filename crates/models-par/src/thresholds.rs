//! Choosing thresholds on validation data.
//!
//! A rare attribute has few validation positives, so a threshold tuned for it alone would mostly fit
//! noise. All thresholds of a set come from two shared parameters instead: in logits, a shift plus a
//! slope times the attribute's positive rate.

use ndarray::{Array2, ArrayView2};
use passant_metrics::attribute_scores;
use passant_nn::sigmoid;

use crate::Attribute;
use crate::attribute::{AttributeDecoder, logit};
use crate::loss::compute_positive_rates;

/// The points of sample F1 that the balanced set may lose to false positives for a higher mA.
const F1_TOLERANCE: f64 = 0.3;

/// Which thresholds decide that an attribute is present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThresholdSet {
    /// Chosen for the mean F1 of the attributes, so false positives count as much as false negatives.
    #[default]
    F1,
    /// Chosen for mA, as in the benchmarks: a higher recall, and more false positives.
    Balanced,
}

/// The validation scores of one slope and shift.
struct Trial {
    slope: f32,
    shift: f32,
    thresholds: Vec<f32>,
    mean_accuracy: f64,
    macro_f1: f64,
    sample_f1: f64,
}

/// The thresholds of the trial with the highest `get_score`. On a small set many trials tie, and
/// the one nearest to thresholds of 0.5 wins.
fn select_best(trials: &[Trial], get_score: fn(&Trial) -> f64) -> Option<Vec<f32>> {
    let compute_distance = |trial: &Trial| trial.slope.abs() + trial.shift.abs();
    let best = trials.iter().max_by(|a, b| {
        let by_distance = compute_distance(b).total_cmp(&compute_distance(a));
        get_score(a).total_cmp(&get_score(b)).then(by_distance)
    });
    best.map(|trial| trial.thresholds.clone())
}

/// The thresholds of [`ThresholdSet::F1`] and of [`ThresholdSet::Balanced`], for `logits` and
/// `labels` of `[samples, attributes]`; `None` if no attribute has both a positive and a negative
/// label. Gender stays at 0.5, so that its label and its probability agree.
pub(crate) fn tune_thresholds(
    attributes: &[Attribute],
    logits: ArrayView2<f32>,
    labels: ArrayView2<f32>,
) -> Option<[Vec<f32>; 2]> {
    let rates = compute_positive_rates(labels);
    let run_trial = |(slope, shift): (f32, f32)| {
        let compute_threshold = |(attribute, &rate): (&Attribute, _)| match attribute.means_female()
        {
            Some(_) => 0.5,
            None => sigmoid(slope * logit(rate) + shift),
        };
        let thresholds: Vec<_> = attributes.iter().zip(&rates).map(compute_threshold).collect();
        let decisions = decide_all(&AttributeDecoder::new(attributes, &thresholds), logits);
        let scores = attribute_scores(labels, decisions.view()).expect("each logit has a label");
        Some(Trial {
            slope,
            shift,
            thresholds,
            mean_accuracy: scores.mean_accuracy?,
            macro_f1: scores.macro_f1?,
            sample_f1: scores.samples?.sample_f1,
        })
    };
    // A negative slope offsets the loss's extra weight on the positives of rare attributes.
    let grid = (-3..=10)
        .flat_map(|slope| (-8..=12).map(move |shift| (slope as f32 / 10.0, shift as f32 / 4.0)));
    let mut trials: Vec<_> = grid.map(run_trial).collect::<Option<_>>()?;
    let f1_thresholds = select_best(&trials, |trial| trial.macro_f1)?;

    trials.retain(|trial| trial.slope >= 0.0);
    let best_sample_f1 = trials.iter().map(|trial| trial.sample_f1).fold(0.0, f64::max);
    trials.retain(|trial| trial.sample_f1 >= best_sample_f1 - F1_TOLERANCE);
    Some([f1_thresholds, select_best(&trials, |trial| trial.mean_accuracy)?])
}

/// The decisions for `[samples, attributes]` logits.
pub(crate) fn decide_all(decoder: &AttributeDecoder, logits: ArrayView2<f32>) -> Array2<bool> {
    let decisions = logits.rows().into_iter().flat_map(|row| decoder.decide_row(row)).collect();
    Array2::from_shape_vec(logits.dim(), decisions).expect("one decision for each logit")
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use passant_datasets::Column;

    use super::*;

    fn build_attributes() -> [Attribute; 2] {
        ["hat", "female"].map(|name| Attribute::from(&Column::new(name)))
    }

    #[test]
    fn an_overconfident_model_gets_a_higher_threshold_except_for_gender() {
        let logits = array![[3.0, 1.0], [1.1, -1.0], [2.5, 1.0], [0.9, -1.0]];
        let labels = array![[1.0, 1.0], [0.0, 0.0], [1.0, 1.0], [0.0, 0.0]];
        let sets = tune_thresholds(&build_attributes(), logits.view(), labels.view()).unwrap();
        assert_eq!(sets, [[sigmoid(1.25), 0.5]; 2]);
    }

    #[test]
    fn only_the_balanced_set_accepts_false_positives_for_the_recall_of_a_rare_attribute() {
        // Of two hats in 600 samples, one has the same logit as four samples without a hat.
        let get_hat = |row: usize| match row {
            0 => (5.0, 1.0),
            1 => (0.1, 1.0),
            2..6 => (0.1, 0.0),
            _ => (-9.0, 0.0),
        };
        let logits = Array2::from_shape_fn((600, 2), |(row, column)| [get_hat(row).0, 5.0][column]);
        let labels = Array2::from_shape_fn((600, 2), |(row, column)| [get_hat(row).1, 1.0][column]);
        let [f1, balanced] =
            tune_thresholds(&build_attributes(), logits.view(), labels.view()).unwrap();
        assert!(balanced[0] < sigmoid(0.1) && sigmoid(0.1) < f1[0], "{balanced:?} {f1:?}");
    }

    #[test]
    fn labels_of_one_class_give_no_thresholds() {
        let (logits, labels) = (array![[3.0, 1.0], [1.0, 2.0]], array![[0.0, 1.0], [0.0, 1.0]]);
        assert_eq!(tune_thresholds(&build_attributes(), logits.view(), labels.view()), None);
    }
}
