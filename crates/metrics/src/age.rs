//! SCGNet's metrics. Each takes `(truth, estimate)` pairs, and is `None` if no truth is known.

use crate::{mean, percent};

/// Lower edges of Adience's eight age bins, with the gaps between them closed.
pub const ADIENCE_BINS: [f32; 8] = [0.0, 4.0, 7.0, 14.0, 24.0, 36.0, 46.0, 57.0];
/// Lower edges of FairFace's nine age bins.
pub const FAIRFACE_BINS: [f32; 9] = [0.0, 3.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0];

fn filter_labelled(
    pairs: impl IntoIterator<Item = (f32, f32)>,
) -> impl Iterator<Item = (f32, f32)> {
    pairs.into_iter().filter(|(truth, _)| !truth.is_nan())
}

/// MAE, in years.
pub fn mean_absolute_error(ages: impl IntoIterator<Item = (f32, f32)>) -> Option<f64> {
    mean(filter_labelled(ages).map(|(truth, estimate)| f64::from(truth - estimate).abs()))
}

/// CS@`years`: the percentage of errors that are at most `years`.
pub fn cumulative_score(ages: impl IntoIterator<Item = (f32, f32)>, years: f32) -> Option<f64> {
    percent(filter_labelled(ages).map(|(truth, estimate)| (truth - estimate).abs() <= years))
}

/// The bin of an age, which is rounded first. `lower_edges` ascend.
pub fn age_bin(years: f32, lower_edges: &[f32]) -> usize {
    lower_edges.partition_point(|edge| *edge <= years.round()).saturating_sub(1)
}

/// Such as `20 to 29` or `70 and over`. Panics if there is no such bin.
pub fn bin_name(bin: usize, lower_edges: &[f32]) -> String {
    match lower_edges.get(bin + 1) {
        Some(next) => format!("{} to {}", lower_edges[bin], next - 1.0),
        None => format!("{} and over", lower_edges[bin]),
    }
}

/// The percentage of estimates in the same bin as the truth.
pub fn bin_accuracy(
    ages: impl IntoIterator<Item = (f32, f32)>,
    lower_edges: &[f32],
) -> Option<f64> {
    percent(filter_labelled(ages).map(|(a, b)| age_bin(a, lower_edges) == age_bin(b, lower_edges)))
}

/// The percentage of probabilities on the same side of one half as their label: gender accuracy.
pub fn binary_accuracy(pairs: impl IntoIterator<Item = (f32, f32)>) -> Option<f64> {
    percent(filter_labelled(pairs).map(|(truth, probability)| (truth > 0.5) == (probability > 0.5)))
}
