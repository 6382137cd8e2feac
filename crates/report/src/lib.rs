#![doc = include_str!("../README.md")]

mod bootstrap;
mod chart;
mod error_gallery;
mod html;
mod plots;
mod slices;

use passant_datasets::Dataset;
use passant_metrics::{Answers, score_names};

pub use passant_datasets as datasets;
pub use passant_metrics as metrics;

use html::{Html, render_section, render_table};

/// A model's name, and its answers for each sample of the data, in order.
pub type Entry<'a> = (&'a str, &'a Answers);

/// The page for `models`, side by side. It loads nothing and runs no script. Panics unless there
/// is a model, and each has one answer for each sample.
pub fn render(title: &str, data: &Dataset, models: &[Entry]) -> String {
    let has_all_answers = |(_, answers): &Entry| answers.count() == data.samples.len();
    assert!(
        !models.is_empty() && models.iter().all(has_all_answers),
        "one answer is needed for each sample"
    );
    let sections = [
        render_scores(data, models),
        render_breakdown(models),
        plots::render_attribute_chart(models),
        plots::render_age_error_chart(models),
        plots::render_calibration_chart(models),
        slices::render_slice_tables(data, models),
        error_gallery::render_error_gallery(data, models),
    ];
    html::render_page(title, sections.into_iter().collect())
}

fn render_breakdown(models: &[Entry]) -> Html {
    let all_scores: Vec<_> =
        models.iter().map(|(_, answers)| answers.compute_breakdown()).collect();
    let names = score_names(&all_scores);
    if names.is_empty() {
        return Html::default();
    }
    let rows = names.iter().map(|&name| {
        let cells = all_scores.iter().map(|scores| html::render_number(scores.get(name).copied()));
        [Html::text(name)].into_iter().chain(cells).collect()
    });
    let header = ["score"].into_iter().chain(models.iter().map(|(name, _)| *name));
    let description =
        "COCO's AP at two IoU thresholds and by box area, and recall by box height, in percent.";
    render_section("Scores by overlap and size", description, render_table(header, rows))
}

fn render_scores(data: &Dataset, models: &[Entry]) -> Html {
    let all_scores: Vec<_> = models.iter().map(|(_, answers)| answers.scores()).collect();
    let names = score_names(&all_scores);
    let rows = models.iter().zip(&all_scores).map(|((model, answers), scores)| {
        let intervals = bootstrap::compute_intervals(answers, data);
        let cell = |name: &&str| match (scores.get(*name), intervals.get(*name)) {
            (Some(value), Some([low, high])) => {
                html::render_with_note(&format!("{value:.2}"), &format!("{low:.2} to {high:.2}"))
            }
            (value, _) => html::render_number(value.copied()),
        };
        [Html::text(model)].into_iter().chain(names.iter().map(cell)).collect()
    });
    let description = "mae is in years and the rest in percent. Under each score is its 95% bootstrap \
                 interval, from resampling people where the data names them, and otherwise images.";
    render_section(
        "Scores",
        description,
        render_table(["model"].iter().chain(&names).copied(), rows),
    )
}
