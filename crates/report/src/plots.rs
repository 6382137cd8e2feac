//! The charts: mA of each attribute, error by age, and calibration.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use passant_metrics::Subject;
use passant_metrics::{Answers, mean};

use crate::Entry;
use crate::chart::{self, Axis};
use crate::html::{Html, render_section};

/// RMFA's figure 5.
pub(crate) fn render_attribute_chart(models: &[Entry]) -> Html {
    let mut rows = IndexMap::<&str, Vec<Option<f64>>>::new();
    for (model, (_, answers)) in models.iter().enumerate() {
        let Answers::Attributes(answers) = answers else { return Html::default() };
        for (name, accuracy) in answers.names.iter().zip(answers.scores().per_attribute) {
            rows.entry(name).or_insert_with(|| vec![None; models.len()])[model] = accuracy;
        }
    }
    rows.sort_by(|_, a, _, b| b[0].unwrap_or(0.0).total_cmp(&a[0].unwrap_or(0.0)));
    let description = "The mean of the recall on positives and on negatives, in percent; 50 is chance. An \
                 attribute without a positive or without a negative has none.";
    render_section(
        "mA of each attribute",
        description,
        chart::render_bar_chart(models, &Vec::from_iter(rows)),
    )
}

/// The mean of the `[x, y]` points in each bin of `width` along x.
fn compute_bin_means(points: impl Iterator<Item = [f32; 2]>, width: f32) -> Vec<[f64; 2]> {
    let mut bins = BTreeMap::<_, Vec<_>>::new();
    for point in points.filter(|point| point.iter().all(|value| value.is_finite())) {
        bins.entry((point[0] / width) as u32).or_default().push(point.map(f64::from));
    }
    let compute_mean_point =
        |bin: &Vec<[f64; 2]>| [0, 1].map(|axis| mean(bin.iter().map(|p| p[axis])).unwrap_or(0.0));
    bins.values().map(compute_mean_point).collect()
}

/// SCGNet's figure 5.
pub(crate) fn render_age_error_chart(models: &[Entry]) -> Html {
    let compute_series = |(_, answers): &Entry| match answers {
        Answers::AgeGender { samples, .. } => {
            // An open range such as 70+ is plotted at 75.
            let age = |[low, high]: [f32; 2]| low.midpoint(high).min(low + 5.0);
            compute_bin_means(
                samples.iter().filter_map(|s| Some([age(s.true_age), s.error()?])),
                5.0,
            )
        }
        _ => Vec::new(),
    };
    let series: Vec<_> = models.iter().map(compute_series).collect();
    let get_max =
        |axis: usize| series.iter().flatten().map(|point| point[axis]).fold(1.0, f64::max);
    let axis = |title, step: f64, max_value: f64| Axis {
        title,
        step,
        end: (max_value / step).ceil() * step,
    };
    let axes = [
        axis("true age", 10.0, get_max(0)),
        axis("MAE, years", (get_max(1) / 8.0).ceil(), get_max(1)),
    ];
    let description =
        "In steps of five years. Where the label is a range, the error is the distance to it.";
    render_section(
        "MAE by age",
        description,
        chart::render_line_chart(models, &series, axes, false),
    )
}

pub(crate) fn render_calibration_chart(models: &[Entry]) -> Html {
    let compute_series = |(_, answers): &Entry| {
        let pairs: Vec<_> = match answers {
            Answers::Attributes(a) => {
                a.probability.iter().zip(&a.truth).map(|(&p, &t)| [p, t]).collect()
            }
            Answers::AgeGender { samples, .. } => {
                samples.iter().map(|s| [s.female, s.true_female]).collect()
            }
            Answers::Boxes { samples, .. } => {
                let outcomes =
                    samples.iter().flat_map(|s| Subject::ALL.map(|subject| s.outcomes(subject)));
                outcomes
                    .flatten()
                    .map(|(score, is_true_positive)| [score, is_true_positive.into()])
                    .collect()
            }
        };
        // A little over 10, so that a probability of exactly 1 joins the last bin.
        compute_bin_means(pairs.into_iter().map(|pair| pair.map(|value| 100.0 * value)), 10.001)
    };
    let series: Vec<_> = models.iter().map(compute_series).collect();
    let axes =
        ["stated probability, %", "true, %"].map(|title| Axis { title, step: 20.0, end: 100.0 });
    let description = match models[0].1 {
        Answers::Attributes(_) => {
            "How often an attribute is present, against its stated probability, over all attributes."
        }
        Answers::Boxes { .. } => "How often a box is right, against its score.",
        Answers::AgeGender { .. } => {
            "How often the label is female, against the stated probability. Age intervals are \
             calibrated where interval_coverage is 80."
        }
    };
    render_section(
        "Calibration",
        description,
        chart::render_line_chart(models, &series, axes, true),
    )
}
