//! The age as a probability for each whole year: its summary, and its loss.

use tch::{Kind, Tensor};

use crate::{AGE_CENTRE, AGE_SCALE, MAX_AGE_YEARS};

pub(crate) const YEAR_COUNT: i64 = MAX_AGE_YEARS as i64 + 1;
/// A label such as "70 or more" is taken to end this many years after it begins.
const MAX_RANGE_YEARS: f64 = 19.0;
/// The weight of the squared distance between the cumulative distributions.
const RANKED_SCORE_WEIGHT: f64 = 0.2;

/// From `[batch, YEARS]` logits to the normalised median, and the years between the first and the
/// last decile. Both are `[batch, 1]`. The median is the estimate with the least absolute error.
pub(crate) fn compute_median_and_spread(logits: &Tensor) -> [Tensor; 2] {
    let probabilities = logits.detach().softmax(1, None);
    let (exclusive_cdf, probabilities) =
        (probabilities.cumsum(1, None) - &probabilities, probabilities + 1e-9);
    let quantile = |level: f64| {
        ((&exclusive_cdf * -1.0 + level) / &probabilities)
            .clamp(0.0, 1.0)
            .sum_dim_intlist(1, true, None)
    };
    let median = (quantile(0.5) - f64::from(AGE_CENTRE + 0.5)) / f64::from(AGE_SCALE);
    [median, quantile(0.9) - quantile(0.1)]
}

/// The target distribution over years for each age range from `low` to `high`. The smoothing of a
/// range's edges grows with age, as label noise does.
pub(crate) fn build_range_target(low: &Tensor, high: &Tensor) -> Tensor {
    let years = Tensor::arange(YEAR_COUNT, (Kind::Float, low.device()));
    let low = low.clamp(0.0, f64::from(MAX_AGE_YEARS)).unsqueeze(1);
    let high = high.unsqueeze(1).minimum(&(&low + MAX_RANGE_YEARS));
    let smoothing = (&low + &high) * 0.0125 + 0.25;
    let log_membership = |distance: Tensor| ((distance + 0.5) / &smoothing).log_sigmoid();
    (log_membership(&years - &low) + log_membership(&high - &years)).softmax(1, None)
}

/// Each sample's cross-entropy and ranked probability score against the probabilities in `target`.
pub(crate) fn compute_loss(outputs: &Tensor, target: &Tensor) -> Tensor {
    let log_probabilities = select_year_columns(outputs).log_softmax(1, None);
    let ranked = (log_probabilities.exp() - target).cumsum(1, None).square();
    (ranked * RANKED_SCORE_WEIGHT - target * log_probabilities).sum_dim_intlist(1, false, None)
        / 2.0
}

/// The last columns of a network's outputs or soft targets: one for each year.
pub(crate) fn select_year_columns(rows: &Tensor) -> Tensor {
    rows.narrow(1, -YEAR_COUNT, YEAR_COUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_uniform_logits(low: usize, high: usize) -> Tensor {
        let logit = |year| if (low..=high).contains(&year) { 0f32 } else { -30.0 };
        Tensor::from_slice(&(0..YEAR_COUNT as usize).map(logit).collect::<Vec<_>>()).unsqueeze(0)
    }

    #[test]
    fn a_uniform_range_has_its_midpoint_as_median_and_four_fifths_of_its_length_as_spread() {
        let [median, spread] = compute_median_and_spread(&build_uniform_logits(20, 29))
            .map(|t| t.double_value(&[0, 0]) as f32);
        assert!(
            (median * AGE_SCALE + AGE_CENTRE - 24.5).abs() < 0.01 && (spread - 8.0).abs() < 0.01
        );
    }

    #[test]
    fn the_loss_grows_with_the_distance_from_the_label() {
        let label = Tensor::from_slice(&[30f32]);
        let losses = [(20, 40), (50, 70), (90, 110)].map(|(low, high)| {
            compute_loss(&build_uniform_logits(low, high), &build_range_target(&label, &label))
                .double_value(&[0])
        });
        assert!(losses[0] < 2.0 && losses[0] < losses[1] && losses[1] < losses[2], "{losses:?}");
    }
}
