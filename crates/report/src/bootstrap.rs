//! Confidence intervals by resampling.

use indexmap::IndexMap;
use passant_datasets::Dataset;
use passant_metrics::Answers;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const RESAMPLE_COUNT: usize = 400;

/// The 95% interval of each score. The errors on one person's images are correlated, so whole
/// people are resampled; resampling images would make the intervals too narrow.
pub(crate) fn compute_intervals(answers: &Answers, data: &Dataset) -> IndexMap<String, [f64; 2]> {
    let mut people = IndexMap::<_, Vec<usize>>::new();
    for (index, sample) in data.samples.iter().enumerate() {
        people.entry(sample.person.as_deref().ok_or(index)).or_default().push(index);
    }
    let score_subset = answers.build_subset_scorer();
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut draws = IndexMap::<String, Vec<f64>>::new();
    for _ in 0..RESAMPLE_COUNT {
        let rows = (0..people.len()).flat_map(|_| &people[rng.random_range(0..people.len())]);
        for (name, value) in score_subset(&rows.copied().collect::<Vec<_>>()) {
            draws.entry(name).or_default().push(value);
        }
    }
    let get_bounds = |(name, mut values): (String, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        let tail = values.len() / 40;
        (name, [values[tail], values[values.len() - 1 - tail]])
    };
    draws.into_iter().map(get_bounds).collect()
}

#[cfg(test)]
mod tests {
    use passant_datasets::Sample;
    use passant_metrics::AgeAnswer;

    use super::*;

    /// Gender is right for every other run of ten among 400 samples.
    fn measure_width(person: fn(usize) -> Option<String>) -> f64 {
        let answer = |i: usize| AgeAnswer {
            true_age: [f32::NAN; 2],
            years: f32::NAN,
            interval: [f32::NAN; 2],
            true_female: 1.0,
            female: (i / 10 % 2) as f32,
        };
        let answers = Answers::AgeGender { samples: (0..400).map(answer).collect(), bins: None };
        let samples = (0..400).map(|i| Sample { person: person(i), ..Sample::default() });
        let [low, high] = compute_intervals(&answers, &Dataset::ages("", "", samples.collect()))["gender_accuracy"];
        high - low
    }

    #[test]
    fn intervals_match_the_binomial_for_the_number_of_people() {
        let binomial = |people: f64| 2.0 * 1.96 * 50.0 / people.sqrt();
        assert!((measure_width(|_| None) / binomial(400.0) - 1.0).abs() < 0.15);
        assert!(
            (measure_width(|i| Some((i / 10).to_string())) / binomial(40.0) - 1.0).abs() < 0.15
        );
    }
}
