//! `passant models`, and the flag that selects a model's thresholds.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use passant::{AnyModel, Device};
use passant_models_par::ThresholdSet;
use serde_json::json;

use crate::failure::{Exit, to_usage_error};
use crate::flags::{TableOrJson, open_model};
use crate::terminal::{escape_for_terminal, format_measurement};

#[derive(clap::Args)]
pub struct Arguments {
    /// Model files, or names of built-in models
    #[arg(default_values = AnyModel::BUILTIN)]
    models: Vec<PathBuf>,
    /// `json` gives one line for each model
    #[arg(long, default_value = "table")]
    format: TableOrJson,
}

#[derive(clap::Args)]
pub struct ThresholdArguments {
    /// The thresholds at which an attribute is present. A model with one set uses it for both
    #[arg(long, default_value = "f1", value_name = "SET")]
    thresholds: ThresholdFlag,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ThresholdFlag {
    /// For the best F1: fewer false positives
    F1,
    /// For the best mA, as in the benchmarks: a higher recall
    Balanced,
}

impl ThresholdArguments {
    pub fn to_set(&self) -> ThresholdSet {
        match self.thresholds {
            ThresholdFlag::F1 => ThresholdSet::F1,
            ThresholdFlag::Balanced => ThresholdSet::Balanced,
        }
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let mut out = std::io::stdout().lock();
    for (index, name) in arguments.models.iter().enumerate() {
        let model = open_model(name, Device::Cpu).map_err(to_usage_error)?;
        match arguments.format {
            TableOrJson::Table => {
                write!(out, "{}{}", if index > 0 { "\n" } else { "" }, format_summary(&model))?
            }
            TableOrJson::Json => {
                let file = model.to_file();
                let mut line = json!(file.card);
                line["parameters"] = model.parameters().count_trainable().into();
                line["architecture"] = file.architecture.into();
                line["spec"] = file.spec;
                writeln!(out, "{line}")?;
            }
        }
    }
    Ok(Exit::Done)
}

fn format_summary(model: &AnyModel) -> String {
    let card = model.card();
    let outputs = match model {
        AnyModel::Attributes(model) => model.attributes().iter().map(|a| a.name.as_str()).collect(),
        AnyModel::Detector(_) => vec!["people", "faces"],
        AnyModel::AgeGender(model) => {
            let heads = [("age", model.config().age), ("gender", model.config().gender)];
            heads
                .into_iter()
                .filter_map(|(name, present)| present.then_some(name))
                .collect::<Vec<_>>()
        }
    };
    let (input, millions) = (card.preprocess, model.parameters().count_trainable() as f64 / 1e6);
    let mut lines = vec![
        card.name.clone(),
        format!(
            "  size     {millions:.1}M parameters; input {} wide, {} high",
            input.width, input.height
        ),
        format!("  outputs  {}", outputs.join(", ")),
    ];
    lines
        .extend(card.sources.iter().map(|s| format!("  data     {} (terms: {})", s.name, s.terms)));
    if matches!(model, AnyModel::Attributes(model) if model.has_threshold_sets()) {
        lines.push("  options  --thresholds f1 (default) or balanced".into());
    }
    lines.extend(card.measurements.iter().map(|m| format!("  scores   {}", format_measurement(m))));
    lines.iter().map(|line| escape_for_terminal(line) + "\n").collect()
}
