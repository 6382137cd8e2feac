//! Label-based and sample-based metrics: RMFA's equations 5 to 9.

use ndarray::{ArrayView1, ArrayView2};

use crate::mean;

/// Labels and decisions of different shapes.
#[derive(Debug, thiserror::Error)]
#[error("the labels are {truth:?} (samples, attributes), but the decisions are {decided:?}")]
pub struct ShapeError {
    truth: (usize, usize),
    decided: (usize, usize),
}

/// Every attribute metric, in percent.
#[derive(Clone, Debug, PartialEq)]
pub struct AttributeScores {
    /// mA: the mean of `per_attribute`, over the attributes that have one.
    pub mean_accuracy: Option<f64>,
    /// The mean of an attribute's recall on positives and on negatives; `None` if it lacks either.
    pub per_attribute: Vec<Option<f64>>,
    /// Each attribute's precision; `None` if it is never predicted or has no negative label.
    pub per_attribute_precision: Vec<Option<f64>>,
    /// Each attribute's recall; `None` if it has no positive label.
    pub per_attribute_recall: Vec<Option<f64>>,
    /// The mean F1 of the attributes that have an entry in `per_attribute`.
    pub macro_f1: Option<f64>,
    /// `None` if no label is known.
    pub samples: Option<SampleScores>,
}

/// Means over samples, in percent. A sample that has no attribute and is given none scores 100;
/// any other division by zero scores 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampleScores {
    /// Intersection over union of the true and the decided attributes.
    pub accuracy: f64,
    /// The fraction of decided attributes that are true.
    pub precision: f64,
    /// The fraction of true attributes that are decided.
    pub recall: f64,
    /// The harmonic mean of `precision` and `recall`: equation 9.
    pub f1: f64,
    /// The mean of each sample's own F1, which is what the paper's tables fit.
    pub sample_f1: f64,
}

#[derive(Default)]
struct ConfusionCounts {
    true_positives: f64,
    false_negatives: f64,
    false_positives: f64,
    true_negatives: f64,
}

impl ConfusionCounts {
    fn new(truth: ArrayView1<f32>, decided: ArrayView1<bool>) -> Self {
        let mut counts = Self::default();
        for (label, decision) in truth.iter().zip(decided).filter(|(label, _)| !label.is_nan()) {
            *match (*label > 0.5, decision) {
                (true, true) => &mut counts.true_positives,
                (true, false) => &mut counts.false_negatives,
                (false, true) => &mut counts.false_positives,
                (false, false) => &mut counts.true_negatives,
            } += 1.0;
        }
        counts
    }

    fn compute_balanced_accuracy(&self) -> Option<f64> {
        let (positives, negatives) = (
            self.true_positives + self.false_negatives,
            self.true_negatives + self.false_positives,
        );
        (positives > 0.0 && negatives > 0.0)
            .then(|| 50.0 * (self.true_positives / positives + self.true_negatives / negatives))
    }

    fn compute_precision(&self) -> Option<f64> {
        let is_predicted = self.true_positives + self.false_positives > 0.0;
        let has_negatives = self.true_negatives + self.false_positives > 0.0;
        (is_predicted && has_negatives).then(|| self.compute_rate(self.false_positives))
    }

    fn compute_recall(&self) -> Option<f64> {
        let has_positives = self.true_positives + self.false_negatives > 0.0;
        has_positives.then(|| self.compute_rate(self.false_negatives))
    }

    fn compute_f1(&self) -> Option<f64> {
        self.compute_balanced_accuracy().map(|_| self.compute_rate(self.count_errors() / 2.0))
    }

    fn count_errors(&self) -> f64 {
        self.false_negatives + self.false_positives
    }

    /// True positives as a percentage of true positives plus `errors`.
    fn compute_rate(&self, errors: f64) -> f64 {
        match (self.true_positives > 0.0, self.count_errors() > 0.0) {
            (true, _) => 100.0 * self.true_positives / (self.true_positives + errors),
            (false, true) => 0.0,
            (false, false) => 100.0,
        }
    }
}

/// Scores decisions against labels (1, 0 or NaN), both `[samples, attributes]`.
pub fn attribute_scores(
    truth: ArrayView2<f32>,
    decided: ArrayView2<bool>,
) -> Result<AttributeScores, ShapeError> {
    if truth.dim() != decided.dim() {
        return Err(ShapeError { truth: truth.dim(), decided: decided.dim() });
    }
    let columns = truth.columns().into_iter().zip(decided.columns());
    let columns: Vec<_> = columns.map(|(t, d)| ConfusionCounts::new(t, d)).collect();
    let per_attribute: Vec<_> =
        columns.iter().map(ConfusionCounts::compute_balanced_accuracy).collect();
    let rows =
        truth.rows().into_iter().zip(decided.rows()).map(|(t, d)| ConfusionCounts::new(t, d));
    let rows: Vec<_> = rows
        .filter(|row| row.true_positives + row.count_errors() + row.true_negatives > 0.0)
        .collect();
    Ok(AttributeScores {
        mean_accuracy: mean(per_attribute.iter().flatten().copied()),
        per_attribute,
        per_attribute_precision: columns.iter().map(ConfusionCounts::compute_precision).collect(),
        per_attribute_recall: columns.iter().map(ConfusionCounts::compute_recall).collect(),
        macro_f1: mean(columns.iter().filter_map(ConfusionCounts::compute_f1)),
        samples: compute_sample_scores(&rows),
    })
}

fn compute_sample_scores(rows: &[ConfusionCounts]) -> Option<SampleScores> {
    let compute_mean_rate = |errors: fn(&ConfusionCounts) -> f64| {
        mean(rows.iter().map(|row| row.compute_rate(errors(row))))
    };
    let (precision, recall) = (
        compute_mean_rate(|row| row.false_positives)?,
        compute_mean_rate(|row| row.false_negatives)?,
    );
    Some(SampleScores {
        accuracy: compute_mean_rate(ConfusionCounts::count_errors)?,
        precision,
        recall,
        f1: 2.0 * precision * recall / (precision + recall).max(f64::MIN_POSITIVE),
        sample_f1: compute_mean_rate(|row| row.count_errors() / 2.0)?,
    })
}
