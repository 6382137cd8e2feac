//! The flags of `passant predict`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgMatches, ValueEnum};
use passant::input::Shard;
use passant::output::{Format, compute_combined_digest};
use passant::{Crop, DetectionOptions};
use serde_json::{Map, Value, json};

use crate::flags::{CropFlag, InferenceArguments};
use crate::models::ThresholdArguments;
use crate::outputs::ForceFlag;

#[derive(clap::Args)]
pub struct Arguments {
    /// Images, videos, streams, directories (searched recursively, in sorted order), or - for
    /// standard input
    #[arg(required = true)]
    pub(super) inputs: Vec<PathBuf>,
    /// The inputs are already crops of this. Given several times, each applies to the inputs after it
    #[arg(
        long = "crop",
        value_name = "KIND",
        conflicts_with_all = ["boxes", "detector", "every", "summary", "confidence", "max_side"]
    )]
    crops: Vec<CropFlag>,
    /// Describe only the people in these boxes: a table, or a COCO, YOLO or VOC file or directory
    #[arg(long, value_name = "PATH", conflicts_with = "detector")]
    pub(super) boxes: Option<PathBuf>,
    /// The directory that the names in --boxes are relative to
    #[arg(long, value_name = "DIR", requires = "boxes")]
    pub(super) images: Option<PathBuf>,
    /// The person detector
    #[arg(long, default_value = "builtin")]
    pub(super) detector: Detector,
    #[command(flatten)]
    pub(super) detection: DetectionFlags,
    /// Read one frame in N of a video
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) every: NonZeroU32,
    /// Write the results to this file, not to standard output. The same command resumes an
    /// interrupted job
    #[arg(long, value_name = "FILE")]
    pub(super) out: Option<PathBuf>,
    /// [default: csv for an --out name that ends in .csv, table on a terminal, otherwise jsonl]
    #[arg(long)]
    pub(super) format: Option<FormatFlag>,
    /// Write a line for each track of each video: CSV if FILE ends in .csv, otherwise JSON
    #[arg(long, value_name = "FILE")]
    pub(super) summary: Option<PathBuf>,
    /// Write the inputs with boxes and labels into this directory
    #[arg(long, value_name = "DIR")]
    pub(super) annotate: Option<PathBuf>,
    #[command(flatten)]
    pub(super) force: ForceFlag,
    /// Take only part I of N of the inputs
    #[arg(long, value_name = "I/N", default_value = "0/1", hide_default_value = true)]
    pub(super) shard: Shard,
    /// A model file or name, to replace the built-in model of its task; one for each task
    #[arg(long = "model", value_name = "MODEL")]
    pub(super) models: Vec<PathBuf>,
    /// The maximum number of images in a batch
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(super) batch_size: u16,
    #[command(flatten)]
    pub(super) thresholds: ThresholdArguments,
    #[command(flatten)]
    pub(super) inference: InferenceArguments,
}

#[derive(Clone, Copy, clap::Args)]
pub struct DetectionFlags {
    /// The lowest score of a person that is reported, above 0 and at most 1 [default: the
    /// detector's own threshold]
    #[arg(long, value_name = "P", value_parser = parse_confidence)]
    confidence: Option<f32>,
    /// The longer side, in pixels, of the finest scale that is searched. Lower is faster, and misses
    /// small people
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(32..))]
    max_side: Option<u32>,
}

impl DetectionFlags {
    pub fn to_options(self) -> DetectionOptions {
        DetectionOptions { confidence: self.confidence, max_side: self.max_side }
    }
}

fn parse_confidence(text: &str) -> Result<f32, &'static str> {
    let confidence = text.parse().ok().filter(|&value| value > 0.0 && value <= 1.0);
    confidence.ok_or("give a number above 0 and at most 1, such as 0.5")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Detector {
    /// Small and fast
    Builtin,
    /// DETR, for crowds: far slower, and downloaded once (167 MB)
    Detr,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum FormatFlag {
    Table,
    Jsonl,
    Csv,
    /// MOTChallenge rows, for one video
    Mot,
}

impl From<FormatFlag> for Format {
    fn from(flag: FormatFlag) -> Self {
        match flag {
            FormatFlag::Table => Self::Table,
            FormatFlag::Jsonl => Self::Jsonl,
            FormatFlag::Csv => Self::Csv,
            FormatFlag::Mot => Self::Mot,
        }
    }
}

impl Arguments {
    /// The `--crop` that applies to each of `inputs`.
    pub(super) fn assign_crops(&self, matches: &ArgMatches) -> Result<Vec<Option<Crop>>> {
        let get_indices = |id| matches.indices_of(id).into_iter().flatten();
        let find_crop = |input_index: usize| match self.crops[..] {
            [] => Ok(None),
            [crop] => Ok(Some(crop.into())),
            _ => {
                let flags = get_indices("crops").zip(&self.crops);
                let (_, &crop) =
                    flags.take_while(|(index, _)| *index < input_index).last().context(
                        "with several --crop flags, put each before the inputs that it applies to",
                    )?;
                Ok(Some(crop.into()))
            }
        };
        get_indices("inputs").map(find_crop).collect()
    }

    /// The settings that must be equal for `--out` to resume, besides those that the writer knows.
    pub(super) fn collect_settings(
        &self,
        box_paths: &[PathBuf],
        annotation_root: &Path,
    ) -> Result<Map<String, Value>> {
        let format_path = |path: &Path| path.display().to_string();
        let annotate =
            self.annotate.as_deref().map(|path| [path, annotation_root].map(format_path));
        let settings = [
            ("boxes", json!(compute_combined_digest(box_paths)?)),
            ("images", json!(self.images.as_deref().map(format_path))),
            ("detector", json!(self.detector)),
            ("confidence", json!(self.detection.confidence.map(|value| value.to_string()))),
            ("max-side", json!(self.detection.max_side)),
            ("thresholds", json!(format!("{:?}", self.thresholds.to_set()).to_lowercase())),
            ("every", json!(self.every)),
            ("precision", json!(format!("{:?}", self.inference.arithmetic()).to_lowercase())),
            ("annotate", json!(annotate)),
        ];
        Ok(settings.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}
