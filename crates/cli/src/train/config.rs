//! The TOML config of a run, and the presets that it overrides.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use passant_datasets::{Protocol, Source, Task, View};
use passant_imaging::Preprocess;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

/// A user's config file. Omitted values come from the preset.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: Option<String>,
    pub preset: Option<Preset>,
    pub init: Option<PathBuf>,
    pub teacher: Option<PathBuf>,
    pub data: Vec<DataEntry>,
    /// The model's name for each column that it is to learn.
    pub attributes: IndexMap<String, String>,
    pub model: Table,
    pub input: Table,
    pub recipe: Table,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataEntry {
    pub path: PathBuf,
    pub protocol: Option<Protocol>,
    pub view: Option<View>,
    /// The directory of the images, relative to the config, where the layout does not determine it.
    pub images: Option<PathBuf>,
    #[serde(default)]
    pub allow_missing: bool,
    /// Only its images are used, with the teacher's results.
    #[serde(default)]
    pub unlabelled: bool,
    /// The source and terms to record in the model card, instead of the reader's defaults.
    #[serde(rename = "credit")]
    pub source: Option<Source>,
    pub repeat: Option<std::num::NonZeroU8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    Rmfa,
    RmfaLite,
    Scgnet,
    ScgnetLite,
    DetectorLite,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        toml::from_str(&passant_datasets::read_text(path)?)
            .with_context(|| path.display().to_string())
    }
}

impl Preset {
    pub fn lite(task: Task) -> Self {
        match task {
            Task::Par => Self::RmfaLite,
            Task::AgeGender => Self::ScgnetLite,
            Task::Detect => Self::DetectorLite,
        }
    }

    pub fn task(self) -> Task {
        match self {
            Self::Rmfa | Self::RmfaLite => Task::Par,
            Self::Scgnet | Self::ScgnetLite => Task::AgeGender,
            Self::DetectorLite => Task::Detect,
        }
    }

    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).expect("no preset is hidden").get_name().into()
    }

    pub fn input(self) -> Result<Preprocess> {
        apply_overrides(Preprocess::imagenet(0, 0), &self.config().input, "input")
    }

    /// Its input size and recipe.
    pub fn config(self) -> Config {
        let text = match self {
            Self::Rmfa => include_str!("../../presets/rmfa.toml"),
            Self::RmfaLite => include_str!("../../presets/rmfa-lite.toml"),
            Self::Scgnet => include_str!("../../presets/scgnet.toml"),
            Self::ScgnetLite => include_str!("../../presets/scgnet-lite.toml"),
            Self::DetectorLite => include_str!("../../presets/detector-lite.toml"),
        };
        toml::from_str(text).expect("the presets are valid")
    }
}

/// `base` with the values in `overrides`, which is the config's table named `section`.
pub fn apply_overrides<T: Serialize + DeserializeOwned>(
    base: T,
    overrides: &Table,
    section: &str,
) -> Result<T> {
    let mut table = Table::try_from(base)?;
    merge_tables(&mut table, overrides);
    table.try_into().with_context(|| format!("in the config's [{section}]"))
}

fn merge_tables(base: &mut Table, overrides: &Table) {
    for (key, value) in overrides {
        match (base.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(overrides)) => merge_tables(inner, overrides),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
