//! A model's scores as JSON and as tables.

use std::io::Write;

use anyhow::Result;
use passant_datasets::Dataset;
use passant_metrics::{Answers, AttributeScores};
use passant_nn::Measurement;
use serde_json::{Map, Value, json};

use super::data::EvaluationData;
use crate::flags::TableOrJson;
use crate::terminal::{self, print_message};

pub struct ModelScores {
    pub name: String,
    pub answers: Answers,
    /// The split, then its unseen people if those are only some.
    pub measurements: Vec<Measurement>,
}

impl ModelScores {
    pub fn new(name: String, answers: Answers, data: &EvaluationData, postprocessed: bool) -> Self {
        let mut measurements = passant_train::build_measurements(
            &answers,
            &data.selected,
            data.split_name,
            &data.complete,
        );
        measurements.iter_mut().for_each(|measurement| measurement.postprocessed = postprocessed);
        measurements[0].scores.extend(answers.compute_breakdown());
        Self { name, answers, measurements }
    }

    /// The names and scores of the attributes, if it is an attribute model.
    fn compute_attribute_scores(&self) -> Option<(&[String], AttributeScores)> {
        let Answers::Attributes(answers) = &self.answers else { return None };
        Some((&answers.names, answers.scores()))
    }

    /// Prints which of the attributes of `data` are not scored, and why.
    pub fn print_omissions(&self, data: &Dataset) {
        let Some((names, scores)) = self.compute_attribute_scores() else { return };
        let benchmark_count = data.columns.iter().filter(|column| column.benchmark).count();
        if names.len() < benchmark_count {
            print_message(format_args!(
                "{}: scoring the {} of {benchmark_count} attributes that it shares with the data",
                self.name,
                names.len()
            ));
        }
        let undefined: Vec<_> = (names.iter().zip(&scores.per_attribute))
            .filter_map(|(name, accuracy)| accuracy.is_none().then_some(name.as_str()))
            .collect();
        if !undefined.is_empty() {
            let omitted_from =
                if scores.mean_accuracy.is_some() { "mA" } else { "mA, F1 and accuracy" };
            print_message(format_args!(
                "left out of {omitted_from}, for lack of a positive or a negative label: {}",
                undefined.join(", ")
            ));
        }
    }

    fn to_json(&self) -> Value {
        let to_object = |measurement: &Measurement| {
            let counts = [("images", measurement.images), ("missing", measurement.missing)];
            let counts = counts.into_iter().map(|(name, count)| (name.to_owned(), json!(count)));
            let scores =
                measurement.scores.iter().map(|(name, value)| (name.clone(), json!(value)));
            counts.chain(scores).collect::<Map<_, _>>()
        };
        let main = &self.measurements[0];
        let mut line = json!({
            "model": self.name, "data": main.data, "split": main.split, "raw": !main.postprocessed
        });
        to_object(main).into_iter().for_each(|(name, value)| line[name] = value);
        if let Some(unseen) = self.measurements.get(1) {
            line["unseen"] = to_object(unseen).into();
        }
        if let Some((names, scores)) = self.compute_attribute_scores() {
            if let Some(macro_f1) = scores.macro_f1 {
                line["macro_f1"] = macro_f1.into();
            }
            for (key, values) in [
                ("per_attribute", scores.per_attribute),
                ("per_attribute_precision", scores.per_attribute_precision),
                ("per_attribute_recall", scores.per_attribute_recall),
            ] {
                line[key] = names.iter().zip(values).collect();
            }
        }
        line
    }
}

pub fn write_results(
    out: &mut impl Write,
    results: &[ModelScores],
    format: TableOrJson,
) -> Result<()> {
    if let TableOrJson::Json = format {
        return Ok(results.iter().try_for_each(|result| writeln!(out, "{}", result.to_json()))?);
    }
    for (index, first) in results[0].measurements.iter().enumerate() {
        writeln!(out, "{}{}", if index > 0 { "\n" } else { "" }, terminal::format_scope(first))?;
        let scores: Vec<_> =
            results.iter().map(|result| &result.measurements[index].scores).collect();
        let names = passant_metrics::score_names(scores.iter().copied());
        let mut rows: Vec<Vec<String>> =
            vec![["model"].iter().chain(&names).map(|name| name.to_string()).collect()];
        for (result, scores) in results.iter().zip(&scores) {
            let format_score = |&name| scores.get(name).map_or("-".into(), |v| format!("{v:.2}"));
            rows.push(
                [result.name.clone()].into_iter().chain(names.iter().map(format_score)).collect(),
            );
        }
        // A detector has too many scores for one line.
        if let Answers::Boxes { .. } = results[0].answers {
            let get_column = |column: usize| rows.iter().map(|row| row[column].clone()).collect();
            rows = (0..=names.len()).map(get_column).collect();
        }
        terminal::write_table(out, &rows)?;
    }
    Ok(())
}
