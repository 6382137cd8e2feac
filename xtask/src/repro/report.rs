//! One experiment's results as Markdown, ours beside the paper's, with a plot.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use serde_json::Value;

use super::experiments::{Budget, Experiment, Row};

/// The results of one row.
pub struct RowResult {
    /// The JSON output of `passant eval`.
    pub test: Value,
    /// The lines of the run's log.
    pub log: Vec<Value>,
}

/// An error says why the row was not run.
pub type Outcome = Result<RowResult, String>;

fn get_paper_score(row: &Row, score: &str) -> Option<f64> {
    row.paper.get(score)?.as_float()
}

fn format_table_row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

/// Writes `TARGET.md` into `directory`, and `TARGET.svg` if a row has been run. Returns the text.
pub fn write_report(
    directory: &Path,
    target: &str,
    experiment: &Experiment,
    budget: Budget,
    outcomes: &[Outcome],
) -> Result<String> {
    let Experiment { title, note, scores, rows, .. } = experiment;
    let mut text = format!(
        "## {title}\n\n{} The paper's figures are in brackets.\n{note}\n",
        experiment.describe_protocol(budget)
    );
    let (mut table, mut not_run) = (String::new(), String::new());
    for (row, outcome) in rows.iter().zip(outcomes) {
        let mut add_row = |name: String, values: &Value, has_paper: bool| {
            let cell = |score: &String| {
                let our_score =
                    values[score].as_f64().map_or("-".into(), |value| format!("{value:.2}"));
                let paper_score = get_paper_score(row, score).filter(|_| has_paper);
                our_score + &paper_score.map_or_default(|value| format!(" ({value:.2})"))
            };
            let images = match [&values["images"], &values["missing"]].map(Value::as_u64) {
                [Some(images), Some(0)] => images.to_string(),
                [Some(images), Some(missing)] => {
                    format!("**only {images} of {}**", images + missing)
                }
                _ => "not run".into(),
            };
            table += &format_table_row([name, images].into_iter().chain(scores.iter().map(cell)));
        };
        let test = outcome.as_ref().map_or(&Value::Null, |scored| &scored.test);
        add_row(row.name.clone(), test, true);
        if let Some(unseen) = test.get("unseen") {
            add_row(format!("{}, unseen people", row.name), unseen, false);
        }
        if let Err(cause) = outcome {
            not_run += &format!("- {} was not run: {cause}\n", row.name);
        }
    }
    let header = format_table_row(
        ["", "Images"].map(String::from).into_iter().chain(scores.iter().cloned()),
    );
    text += &format!("\n{header}{}|\n{table}\n{not_run}", "|---".repeat(scores.len() + 2));
    if outcomes.iter().any(Result::is_ok) {
        write_plot(&directory.join(format!("{target}.svg")), experiment, outcomes)?;
        text += &format!("\n![{} by epoch]({target}.svg)\n", scores[0]);
    }
    std::fs::write(directory.join(format!("{target}.md")), &text)?;
    Ok(text)
}

/// Each row's validation score by epoch, and after the last one its test score and the paper's.
fn write_plot(path: &Path, experiment: &Experiment, outcomes: &[Outcome]) -> Result<()> {
    let score = &experiment.scores[0];
    let point = |line: &Value| Some((line["epoch"].as_f64()?, line["validation"][score].as_f64()?));
    let series: Vec<_> = (experiment.rows.iter().zip(outcomes))
        .filter_map(|(row, outcome)| {
            let RowResult { test, log } = outcome.as_ref().ok()?;
            Some((
                row,
                log.iter().filter_map(point).collect::<Vec<_>>(),
                [test[score].as_f64(), get_paper_score(row, score)],
            ))
        })
        .collect();
    let values = series.iter().flat_map(|(_, curve, final_scores)| {
        curve.iter().map(|point| point.1).chain(final_scores.iter().flatten().copied())
    });
    let (low, high) =
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let epochs = series.iter().map(|entry| entry.1.len()).max().unwrap_or(1) as f64;

    let area = SVGBackend::new(path, (820, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(
            "lines: validation; discs: our test score; crosses: the paper's",
            ("sans-serif", 16),
        )
        .margin(12)
        .set_left_and_bottom_label_area_size(50)
        .build_cartesian_2d(1.0..1.0 + 1.55 * epochs, low - 0.1..high + 0.1)?;
    let format_epoch_label = |epoch: &f64| {
        if epoch.fract() == 0.0 && *epoch <= epochs { epoch.to_string() } else { String::new() }
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .x_label_formatter(&format_epoch_label)
        .x_desc("epoch")
        .y_desc(score)
        .draw()?;
    for (index, (row, curve, [our_score, paper_score])) in series.into_iter().enumerate() {
        let style = Palette99::pick(index).stroke_width(2);
        let legend_marker = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style);
        chart.draw_series(LineSeries::new(curve, style))?.label(&row.name).legend(legend_marker);
        chart.draw_series(
            our_score.map(|value| Circle::new((1.06 * epochs, value), 4, style.filled())),
        )?;
        chart.draw_series(paper_score.map(|value| Cross::new((1.12 * epochs, value), 4, style)))?;
    }
    chart.configure_series_labels().position(SeriesLabelPosition::MiddleRight).draw()?;
    Ok(area.present()?)
}
