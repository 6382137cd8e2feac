//! Crops without labels, for a teacher to describe.

use std::path::Path;

use passant_imaging::{PixelBox, has_image_extension};
use passant_metrics::{GroundTruthBox, Subject};

use super::{UNSTATED_TERMS, get_file_name, layout, list_directory};
use crate::error::{DataError, Result};
use crate::{Dataset, Options, Sample, Split, Task};

/// Boxes below this height in pixels have too little detail for training.
const MIN_CROP_HEIGHT: f32 = 64.0;

impl Dataset {
    /// Crops for `task`, with no columns. `path` is a directory of crops, or a data set, of which only
    /// the training part is taken. Of a detector's data, the crops are the faces for age and gender,
    /// and the upright people for attributes.
    pub fn unlabelled(path: impl AsRef<Path>, task: Task, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        let mut set = match layout::find_source(path)? {
            Some(_) => Self::open(path, &Options { task: None, ..options.clone() })?,
            None => {
                let images =
                    list_directory(path)?.into_iter().filter(|file| has_image_extension(file));
                let samples = images.map(|image| Sample { image, ..Sample::default() });
                Self::attributes(
                    &get_file_name(path),
                    UNSTATED_TERMS,
                    Vec::new(),
                    samples.collect(),
                )
            }
        };
        set.retain(|sample| sample.split.is_none_or(|split| split == Split::Train));
        let samples: Vec<_> =
            set.samples.into_iter().flat_map(|sample| extract_crops(sample, task)).collect();
        if samples.is_empty() {
            return Err(DataError::file(path, "there are no crops to train on"));
        }
        Ok(Self { task, samples, columns: Vec::new(), views: Vec::new(), age_bins: None, ..set })
    }
}

fn extract_crops(mut sample: Sample, task: Task) -> Vec<Sample> {
    (sample.labels, sample.split) = (Vec::new(), Some(Split::Train));
    let Some(ground_truth_boxes) = sample.ground_truth_boxes.take() else { return vec![sample] };
    let is_usable =
        |&&GroundTruthBox { subject, corners: [x0, y0, x1, y1], ignore, .. }: &&GroundTruthBox| {
            let matches_task = match subject {
                Subject::Person => task == Task::Par && y1 - y0 >= 1.5 * (x1 - x0),
                Subject::Face => task == Task::AgeGender,
            };
            matches_task && !ignore && y1 - y0 >= MIN_CROP_HEIGHT
        };
    let regions = ground_truth_boxes
        .iter()
        .filter(is_usable)
        .filter_map(|ground_truth| PixelBox::new(ground_truth.corners).ok());
    regions.map(|region| Sample { region: Some(region), ..sample.clone() }).collect()
}
