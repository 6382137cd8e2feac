//! Labelled images, in one form whatever layout they came from.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use passant_imaging::{ImageError, PixelBox, PixelBudget, Rgb, RgbImage};
use passant_metrics::GroundTruthBox;
use serde::{Deserialize, Serialize};

use crate::error::{DataError, Result};
use crate::{Options, View, readers};

/// What the labels describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// Pedestrian attributes: a label of 1, 0 or NaN for each column.
    Par,
    /// Three labels: the lowest age, the highest age, and 1 for female or 0 for male.
    AgeGender,
    /// Boxes around people and faces, in [`Sample::ground_truth_boxes`]. Two labels say if there is one of each.
    Detect,
}

impl std::fmt::Display for Task {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Par => "attributes",
            Self::AgeGender => "age and gender",
            Self::Detect => "boxes around people and faces",
        })
    }
}

/// A split of a data set. Of duplicates in several splits, training keeps the one in the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Split {
    /// Used for gradient updates.
    Train,
    /// Chooses checkpoints and thresholds.
    Validation,
    /// Used only for scoring.
    Test,
}

impl Split {
    /// `train`, `validation` or `test`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }

    /// Reads the usual spellings, in any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" | "dev" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

/// One label of every sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// As the data spells it.
    pub name: String,
    /// Whether the set's usual benchmark scores it.
    pub benchmark: bool,
    /// Exactly one column of a group is positive in a sample.
    pub group: Option<String>,
}

impl Column {
    /// Whether a label of this name is the gender: `Some(true)` if it means female, `Some(false)`
    /// if male. These are PETA's, PA-100K's and RAP's names, and the plain ones.
    pub fn means_female(name: &str) -> Option<bool> {
        match name.to_lowercase().as_str() {
            "female" | "femal" | "personalfemale" => Some(true),
            "male" | "personalmale" => Some(false),
            _ => None,
        }
    }

    /// If a label of this name is one of PETA's age bands, the years from which and below which it holds.
    pub fn age_band(name: &str) -> Option<[f32; 2]> {
        match name {
            "personalLess15" => Some([5.0, 16.0]),
            "personalLess30" => Some([16.0, 31.0]),
            "personalLess45" => Some([31.0, 46.0]),
            "personalLess60" => Some([46.0, 61.0]),
            "personalLarger60" => Some([61.0, 80.0]),
            _ => None,
        }
    }

    /// A benchmark column in no group.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), benchmark: true, group: None }
    }
}

/// One person in one image, or a whole image with its boxes.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The image.
    pub image: PathBuf,
    /// The region to crop; without it, the image is already a crop.
    pub region: Option<PixelBox>,
    /// A region to fill with black before cropping.
    pub masked_region: Option<PixelBox>,
    /// `None` if the set has no split.
    pub split: Option<Split>,
    /// Equal for samples of one person. It serves only to keep splits apart.
    pub person: Option<String>,
    /// FairFace's group. It serves only to break errors down, and is never learnt.
    pub cohort: Option<String>,
    /// The row of the annotation file, for messages.
    pub row: Option<usize>,
    /// One for each column; NaN is unknown.
    pub labels: Vec<f32>,
    /// Every box in the image, if the task is to find them.
    pub ground_truth_boxes: Option<Vec<GroundTruthBox>>,
}

impl Sample {
    /// Decodes the image, crops it to `region` and passes the crop to `process`.
    pub fn load<T>(&self, budget: &PixelBudget, process: impl FnOnce(&RgbImage) -> T) -> Result<T> {
        let crop = |mut image: RgbImage| -> Result<T, ImageError> {
            if let Some(masked_region) = self.masked_region {
                masked_region.fill(&mut image, Rgb([0, 0, 0]));
            }
            Ok(match self.region {
                Some(region) => process(&region.crop(&image)?),
                None => process(&image),
            })
        };
        budget
            .open(&self.image, crop)
            .map_err(|cause| DataError::Image { path: self.image.clone(), cause })
    }
}

/// Where data came from. Weights inherit its terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The set, with its protocol if that is not the standard one.
    pub name: String,
    /// What it may be used for.
    pub terms: String,
}

/// Labelled images.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// One for each set that went into this one.
    pub sources: Vec<Source>,
    /// What the labels describe.
    pub task: Task,
    /// The meaning of each label.
    pub columns: Vec<Column>,
    /// Lower edges, if ages are labelled in bins.
    pub age_bins: Option<Vec<f32>>,
    /// What the samples show.
    pub views: Vec<View>,
    /// The samples whose image files exist.
    pub samples: Vec<Sample>,
    /// The samples whose image files do not exist.
    pub missing: Vec<Sample>,
    /// Messages for the user about how the set was read, such as skipped columns.
    pub notes: Vec<String>,
    /// Whether [`Self::complete_splits`] stratifies the validation split. It is false for benchmark
    /// sets, whose held-out samples are fixed.
    pub stratify_validation: bool,
}

impl Dataset {
    /// Reads the data set at `path`, a directory or an annotation file, in whichever layout it has.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        let mut set = readers::read(path, options)?;
        if set.samples.is_empty() {
            return Err(DataError::file(path, "there are no labelled images"));
        }
        let missing: Vec<_> =
            set.samples.extract_if(.., |sample| !sample.image.is_file()).collect();
        set.missing.splice(..0, missing);
        if !options.allow_missing {
            set.ensure_no_missing_images()?;
        }
        Ok(set)
    }

    /// An error that says how many images are missing, if any is.
    pub fn ensure_no_missing_images(&self) -> Result<()> {
        let Some(first) = self.missing.first() else { return Ok(()) };
        let row = first.row.map_or_default(|row| format!(" (row {row})"));
        Err(DataError::Missing {
            name: self.name(),
            missing: self.missing.len(),
            total: self.missing.len() + self.samples.len(),
            example: format!("{}{row}", first.image.display()),
        })
    }

    /// A set of attribute labels.
    pub fn attributes(name: &str, terms: &str, columns: Vec<Column>, samples: Vec<Sample>) -> Self {
        Self {
            sources: vec![Source { name: name.into(), terms: terms.into() }],
            task: Task::Par,
            columns,
            age_bins: None,
            views: vec![View::FaceAndBody],
            samples,
            missing: Vec::new(),
            notes: Vec::new(),
            stratify_validation: false,
        }
    }

    /// A set of faces with age and gender labels.
    pub fn ages(name: &str, terms: &str, samples: Vec<Sample>) -> Self {
        let columns = ["lowest_age", "highest_age", "female"].map(Column::new).into();
        Self {
            task: Task::AgeGender,
            views: vec![View::Face],
            ..Self::attributes(name, terms, columns, samples)
        }
    }

    /// For a set whose labels are in its file names, where only the count can show that files are
    /// missing. Nothing says which split those belong to, so they count against every one.
    pub(crate) fn record_unnamed_missing(&mut self, count: usize, directory: &Path) {
        let unnamed =
            Sample { image: directory.join("(not named in any list)"), ..Sample::default() };
        self.missing.resize(count.saturating_sub(self.samples.len()), unnamed);
    }

    /// The names of the sources.
    pub fn name(&self) -> String {
        self.sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(" + ")
    }

    /// The samples of one split.
    pub fn select_split(&self, split: Split) -> Self {
        let mut selected = self.clone();
        selected.samples.retain(|sample| sample.split == Some(split));
        selected.missing.retain(|sample| sample.split.is_none_or(|known| known == split));
        selected
    }

    /// Keeps the samples, missing ones included, for which `keep` is true.
    pub fn retain(&mut self, keep: impl Fn(&Sample) -> bool) {
        self.samples.retain(&keep);
        self.missing.retain(&keep);
    }

    /// The column of this name, in any letter case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        self.columns.iter().position(|column| column.name.to_lowercase() == name)
    }

    /// Labels as `[samples, columns.len()]`. A column that is `None` is unknown throughout.
    pub fn labels(&self, columns: &[Option<usize>]) -> Array2<f32> {
        Array2::from_shape_fn((self.samples.len(), columns.len()), |(row, column)| {
            columns[column].map_or(f32::NAN, |index| self.samples[row].labels[index])
        })
    }

    /// Adds the samples of `other`. A column that only one of the two has is unknown in the other.
    pub fn append(&mut self, other: Self) -> Result<()> {
        if self.task != other.task {
            let (a, b) = (self.name(), other.name());
            let message = format!("{a} labels {}, but {b} labels {}", self.task, other.task);
            return Err(DataError::Unusable(message));
        }
        for column in &other.columns {
            if self.column(&column.name).is_none() {
                self.columns.push(column.clone());
            }
        }
        let other_indices: Vec<_> =
            self.columns.iter().map(|column| other.column(&column.name)).collect();
        for (existing, added) in
            [(&mut self.samples, other.samples), (&mut self.missing, other.missing)]
        {
            existing
                .iter_mut()
                .for_each(|sample| sample.labels.resize(other_indices.len(), f32::NAN));
            existing.extend(added.into_iter().map(|sample| {
                Sample {
                    labels: other_indices
                        .iter()
                        .map(|i| i.map_or(f32::NAN, |i| *sample.labels.get(i).unwrap_or(&f32::NAN)))
                        .collect(),
                    ..sample
                }
            }));
        }
        self.age_bins.take_if(|bins| Some(&*bins) != other.age_bins.as_ref());
        self.views.extend(other.views);
        self.views.sort();
        self.views.dedup();
        self.sources.extend(other.sources);
        self.notes.extend(other.notes);
        Ok(())
    }
}
