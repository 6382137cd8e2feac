//! Options for opening a data set.

use std::path::PathBuf;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

/// How to read a data set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Which split to use.
    pub protocol: Protocol,
    /// The region to crop, where a table has face and person boxes.
    pub view: Option<View>,
    /// What a user's table, or PETA, is read for. Without it, the columns decide.
    pub task: Option<crate::Task>,
    /// Skips missing images. Otherwise one missing image is an error.
    pub allow_missing: bool,
    /// The directory of the images, where the annotation file's layout does not determine it.
    pub images: Option<PathBuf>,
    /// Splits a user's data without stratification, and groups people only by a column named `id`.
    /// Unfinished runs of Passant 0.1.0 used this split.
    pub legacy_split: bool,
}

/// A way of splitting a data set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// The benchmark's split; the first, where a set has five.
    #[default]
    Standard,
    /// The standard split, less the test images of people who also appear outside the test part.
    Unseen,
    /// UTKFace's ages 21 to 60, split by CORAL's lists.
    Coral,
    /// The second of the five splits of PETA, RAP or Adience.
    Fold2,
    /// The third.
    Fold3,
    /// The fourth.
    Fold4,
    /// The fifth.
    Fold5,
}

impl Protocol {
    /// The 0-based index among five splits.
    pub(crate) fn get_fold_index(self) -> usize {
        match self {
            Self::Standard | Self::Unseen | Self::Coral => 0,
            Self::Fold2 => 1,
            Self::Fold3 => 2,
            Self::Fold4 => 3,
            Self::Fold5 => 4,
        }
    }
}

/// The part of an image that SCGNet sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    /// The face box.
    Face,
    /// The person box with the face masked: the paper's face-removed setting.
    Body,
    /// The box around the person and the face.
    FaceAndBody,
}

macro_rules! impl_from_str_with_serde {
    ($($name:ty),*) => {$(
        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(text.into_deserializer())
            }
        }
    )*};
}
impl_from_str_with_serde!(Protocol, View, crate::Task);

impl std::fmt::Display for Protocol {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}

impl std::fmt::Display for View {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}
