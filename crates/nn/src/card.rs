//! The metadata that is stored with a model's weights.

use passant_datasets::Source;
use passant_imaging::Preprocess;
use passant_metrics::Scores;
use serde::{Deserialize, Serialize};

use crate::{ModelError, require};

/// A model's name, input, origin and measured quality.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelCard {
    /// The display name.
    pub name: String,
    /// The preprocessing from a crop to the network's input.
    pub preprocess: Preprocess,
    /// All data sets and pretrained weights that it was trained from. Their licence terms apply to
    /// it.
    pub sources: Vec<Source>,
    /// Its scores.
    pub measurements: Vec<Measurement>,
}

/// Scores on one split of one data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measurement {
    /// The data set.
    pub data: String,
    /// The split.
    pub split: String,
    /// How many samples were scored.
    pub images: usize,
    /// How many more samples the split has, whose images were missing.
    pub missing: usize,
    /// The scores by name.
    pub scores: Scores,
    /// Whether the results of `predict` were scored, and not the network's raw decisions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub postprocessed: bool,
}

impl ModelCard {
    /// The card of an untrained model.
    pub fn new(name: impl Into<String>, preprocess: Preprocess) -> Self {
        Self { name: name.into(), preprocess, sources: Vec::new(), measurements: Vec::new() }
    }

    /// Adds those of `sources` that are not listed yet.
    pub fn add_sources(&mut self, sources: impl IntoIterator<Item = Source>) {
        for source in sources {
            if !self.sources.contains(&source) {
                self.sources.push(source);
            }
        }
    }

    /// Checks that the input size and `std` are valid.
    pub fn check(&self) -> Result<(), ModelError> {
        let Preprocess { width, height, std, .. } = self.preprocess;
        let is_valid_size = [width, height].iter().all(|side| (32..=1024).contains(side));
        require(
            is_valid_size,
            format!("the input's width and height must be from 32 to 1024, got {width}x{height}"),
        )?;
        require(
            std.iter().all(|&value| value > 0.0),
            format!("every value of `preprocess.std` must be greater than 0, got {std:?}"),
        )
    }
}
