//! The 80% interval around an age, from the errors made on validation data.

use serde::{Deserialize, Serialize};

use crate::MAX_AGE_YEARS;

/// With fewer errors than this, the tail quantiles are too unreliable for an interval.
const MIN_SAMPLE_COUNT: usize = 20;
/// Errors grow with age, so each chunk of about this many adjacent estimates has its own knot.
const SAMPLES_PER_KNOT: usize = 200;
const MAX_KNOT_COUNT: usize = 12;

/// The 10th (`below`) and 90th (`above`) percentiles of the true age minus the estimate, in units
/// of the spread, for estimates near `years`. Without a distribution head, the spread is one year.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Knot {
    years: f32,
    below: f32,
    above: f32,
}

/// Fits knots to `pairs` of an estimate and its signed error (true age minus estimate) in spreads.
pub(crate) fn fit_knots(mut pairs: Vec<(f32, f32)>) -> Vec<Knot> {
    if pairs.len() < MIN_SAMPLE_COUNT {
        return Vec::new();
    }
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let knot_count = (pairs.len() / SAMPLES_PER_KNOT).clamp(1, MAX_KNOT_COUNT);
    let fit_knot = |chunk: &[(f32, f32)]| {
        let mut errors: Vec<_> = chunk.iter().map(|pair| pair.1).collect();
        errors.sort_by(f32::total_cmp);
        let tail_count = errors.len() / 10;
        Knot {
            years: chunk[chunk.len() / 2].0,
            below: errors[tail_count],
            above: errors[errors.len() - 1 - tail_count],
        }
    };
    pairs.chunks(pairs.len().div_ceil(knot_count)).map(fit_knot).collect()
}

/// The interval for the estimate `years`, which it always contains; `None` without knots.
pub(crate) fn compute_interval(knots: &[Knot], years: f32, spread: f32) -> Option<[f32; 2]> {
    let next = knots.partition_point(|knot| knot.years < years);
    let (a, b) = (knots.get(next.saturating_sub(1))?, knots.get(next).or(knots.last())?);
    let fraction = if b.years > a.years { (years - a.years) / (b.years - a.years) } else { 0.0 };
    let interpolate =
        |a: f32, b: f32| (years + (a + (b - a) * fraction) * spread).clamp(0.0, MAX_AGE_YEARS);
    Some([interpolate(a.below, b.below).min(years), interpolate(a.above, b.above).max(years)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_widen_with_the_errors_and_cover_four_fifths() {
        // Errors are uniform within a fifth of the age.
        let pair = |i: u32| {
            let years = 10.0 + i as f32 / 40.0;
            (years, years * (-0.2 + 0.4 * (i * 37 % 100) as f32 / 99.0))
        };
        let pairs: Vec<_> = (0..2400).map(pair).collect();
        let knots = fit_knots(pairs.clone());
        let [low, high] = compute_interval(&knots, 50.0, 1.0).unwrap();
        assert!((low - 42.0).abs() < 0.5 && (high - 58.0).abs() < 0.5, "{low} to {high}");
        assert!((compute_interval(&knots, 50.0, 2.0).unwrap()[1] - 66.0).abs() < 1.0);
        let covers = |(years, error): &&(f32, f32)| {
            compute_interval(&knots, *years, 1.0)
                .is_some_and(|[low, high]| (low..=high).contains(&(years + error)))
        };
        assert!((1870..=1970).contains(&pairs.iter().filter(covers).count()));
        assert_eq!(compute_interval(&fit_knots(pairs[..5].into()), 30.0, 1.0), None);
    }
}
