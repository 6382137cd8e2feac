//! The tables in `repro/`, and the job that each row resolves to under a budget.

use anyhow::{Context, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use toml::{Table, Value};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Budget {
    /// The papers' networks and recipes, which need a GPU
    Paper,
    /// Shorter recipes, and mostly the lite networks
    Cpu,
    /// Tiny networks on generated images, to check the tool itself
    Smoke,
}

/// The settings that a table, its `cpu` budget and a row each contribute, in that order.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigLayer {
    /// Part of a config of `passant train`.
    train: Table,
    /// The data to train on.
    data: Option<Table>,
    /// The flags of `passant eval`; by default, the same data.
    test: Option<Table>,
}

#[derive(Deserialize)]
struct CpuBudget {
    #[serde(rename = "about")]
    description: String,
    #[serde(flatten)]
    layer: ConfigLayer,
}

#[derive(Deserialize)]
pub struct Row {
    pub name: String,
    /// Only the figures that the paper's text gives.
    #[serde(default)]
    pub paper: Table,
    #[serde(flatten)]
    layer: ConfigLayer,
}

#[derive(Deserialize)]
pub struct Experiment {
    pub title: String,
    #[serde(default)]
    pub note: String,
    /// The first is the one that is plotted.
    pub scores: Vec<String>,
    cpu: CpuBudget,
    #[serde(rename = "row")]
    pub rows: Vec<Row>,
    #[serde(flatten)]
    layer: ConfigLayer,
}

/// One model to train, and one way to score it.
pub struct Job {
    pub config: Table,
    pub test: Table,
}

/// The names of the tables.
pub fn list_targets() -> Vec<String> {
    let files = crate::workspace_root().join("repro").read_dir().into_iter().flatten().flatten();
    let name = |file: std::fs::DirEntry| {
        Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned())
    };
    let mut names: Vec<_> = files.filter_map(name).collect();
    names.sort();
    names
}

pub fn merge_tables(base: &mut Table, overrides: &Table) {
    for (key, value) in overrides {
        match (base.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(overrides)) => merge_tables(inner, overrides),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

impl Experiment {
    pub fn read(target: &str) -> Result<Self> {
        let path = crate::workspace_root().join(format!("repro/{target}.toml"));
        toml::from_str(&std::fs::read_to_string(&path)?).with_context(|| path.display().to_string())
    }

    /// A description of the budget, for the table's header.
    pub fn describe_protocol(&self, budget: Budget) -> String {
        match budget {
            Budget::Paper => "Budget `paper`: the paper's network and recipe.".into(),
            Budget::Cpu => format!("Budget `cpu`, which is **not the paper's protocol**: {}.", self.cpu.description),
            Budget::Smoke => "Budget `smoke`, which is **not the paper's protocol**: tiny networks on generated images.".into(),
        }
    }

    pub fn build_job(&self, row: &Row, budget: Budget) -> Result<Job> {
        let cpu_layer = (budget != Budget::Paper).then_some(&self.cpu.layer);
        let (mut config, mut data, mut test) = (Table::new(), None, None);
        for layer in [&self.layer].into_iter().chain(cpu_layer).chain([&row.layer]) {
            merge_tables(&mut config, &layer.train);
            (data, test) = (layer.data.as_ref().or(data), layer.test.as_ref().or(test));
        }
        let data = data.with_context(|| format!("the row `{}` has no `data`", row.name))?;
        config.insert("data".into(), vec![data.clone()].into());
        let job = Job { config, test: test.unwrap_or(data).clone() };
        Ok(if budget == Budget::Smoke { super::smoke::shrink_job(job) } else { job })
    }
}

impl Job {
    pub fn preset(&self) -> &str {
        self.config.get("preset").and_then(Value::as_str).unwrap_or_default()
    }

    /// The sets that it trains and is scored on.
    pub fn sets(&self) -> [&str; 2] {
        [self.config["data"][0].get("path"), self.test.get("path")]
            .map(|path| path.and_then(Value::as_str).unwrap_or_default())
    }

    /// Equal configs share a directory, and a changed config never reuses an old result.
    pub fn get_directory_name(&self) -> String {
        let hash = hex::encode(&Sha256::digest(self.config.to_string())[..4]);
        format!("{}-{}-{hash}", self.preset(), self.sets()[0])
    }
}
