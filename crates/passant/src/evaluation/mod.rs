//! Scores the results that `predict` prints against the labels of a data set.
//!
//! ```no_run
//! # fn run(describer: passant::Describer) -> Result<(), Box<dyn std::error::Error>> {
//! let data = passant_datasets::Dataset::open("labels.csv", &Default::default())?;
//! let answers = passant::evaluation::evaluate(&describer, &data, |_| {})?;
//! println!("{:?}", answers.scores());
//! # Ok(())
//! # }
//! ```

mod descriptions;
mod detections;

use passant_datasets::{DataError, Dataset, Task, View};
use passant_metrics::Answers;
use passant_nn::ModelError;

use crate::{Crop, Describer};

/// The number of images between two calls of the progress callback.
const BATCH_SIZE: usize = 64;

/// Why a data set could not be evaluated.
#[derive(Debug, thiserror::Error)]
pub enum EvaluationError {
    /// An image could not be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The data has no labels for the model's outputs.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The describer has no model for the data's task.
    #[error("the describer has no model for {0}")]
    MissingModel(Task),
}

/// How the samples of a data set are passed to `predict`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputMode {
    /// As whole photos, in which the detector finds the people.
    Photos,
    /// As photos with given boxes around whole people or faces: `--boxes`.
    Boxes(Crop),
    /// As crops of one person each: `--crop`.
    Crops(Crop),
}

impl InputMode {
    /// The mode for `data`. A body whose face is painted out is a crop, since a given box would
    /// include the face.
    pub fn for_dataset(data: &Dataset) -> Self {
        if data.task == Task::Detect {
            return Self::Photos;
        }
        let has_only = |view| data.task == Task::AgeGender && data.views == [view];
        let crop = if has_only(View::Face) { Crop::Face } else { Crop::Person };
        let has_boxes = data.samples.iter().all(|sample| sample.region.is_some());
        if has_boxes && !has_only(View::Body) { Self::Boxes(crop) } else { Self::Crops(crop) }
    }
}

/// Runs `describer` on each sample of `data`, in the mode of [`InputMode::for_dataset`], and pairs
/// its results with the labels. `on_progress` receives the number of samples in each finished batch.
pub fn evaluate(
    describer: &Describer,
    data: &Dataset,
    mut on_progress: impl FnMut(usize),
) -> Result<Answers, EvaluationError> {
    let missing_model = || EvaluationError::MissingModel(data.task);
    match data.task {
        Task::Detect => {
            let detector = describer.detector.as_ref().ok_or_else(missing_model)?;
            let thresholds =
                [describer.get_person_threshold(), detector.threshold(crate::Subject::Face)];
            Ok(detections::evaluate_detections(describer, data, thresholds, &mut on_progress)?)
        }
        Task::Par => {
            let model = describer.attributes.as_ref().ok_or_else(missing_model)?;
            let people = descriptions::describe_samples(describer, data, &mut on_progress)?;
            Ok(descriptions::build_attribute_answers(model, &people, data)?)
        }
        Task::AgeGender => {
            let model = describer.age_gender.as_ref().ok_or_else(missing_model)?;
            let people = descriptions::describe_samples(describer, data, &mut on_progress)?;
            Ok(descriptions::build_age_answers(model, &people, data)?)
        }
    }
}
