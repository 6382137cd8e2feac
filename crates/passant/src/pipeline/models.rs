//! The choice of models for a set of inputs.

use crate::{AnyModel, Crop, Describer, Device, ModelError, Task};

/// Why a set of models cannot describe a set of inputs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ModelSelectionError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("{name} is a second model for {task}")]
    DuplicateTask { name: String, task: Task },
    #[error("{name} was trained for {expected_input}")]
    Unused { name: String, expected_input: &'static str },
    #[error("{0} was not trained on faces")]
    NotTrainedOnFaces(String),
}

/// The result of [`select_models`].
pub struct SelectedModels {
    /// The given models, and the built-in ones that the inputs need besides.
    pub describer: Describer,
    /// The value for [`super::PipelineOptions::is_attributes_only`]: true if an attribute model was
    /// given and an age model was not.
    pub is_attributes_only: bool,
}

/// Checks `named_models` against the kinds of input in `crops`, where `None` is a whole photo or a
/// video, and loads the built-in model of each task that is needed and has none.
pub fn select_models(
    named_models: Vec<(String, AnyModel)>,
    crops: &[Option<Crop>],
    device: Device,
) -> Result<SelectedModels, ModelSelectionError> {
    let has_task = |task| named_models.iter().any(|(_, model)| model.task() == task);
    let is_attributes_only = has_task(Task::Par) && !has_task(Task::AgeGender);
    let has_photos = crops.contains(&None);
    // A person crop is searched for a face, as a photo is.
    let needs_all = has_photos || (crops.contains(&Some(Crop::Person)) && !is_attributes_only);
    for (index, (name, model)) in named_models.iter().enumerate() {
        let (name, task) = (name.clone(), model.task());
        if named_models[..index].iter().any(|(_, other)| other.task() == task) {
            return Err(ModelSelectionError::DuplicateTask { name, task });
        }
        let is_used = match task {
            Task::Detect => needs_all,
            _ => has_photos || crops.iter().flatten().any(|&crop| model.takes(crop)),
        };
        if !is_used {
            let expected_input = match task {
                Task::Detect => "whole photos: leave --crop out",
                _ if model.takes(Crop::Face) => "--crop face",
                _ => "--crop person",
            };
            return Err(ModelSelectionError::Unused { name, expected_input });
        }
        if task == Task::AgeGender && crops.contains(&Some(Crop::Face)) && !model.takes(Crop::Face)
        {
            return Err(ModelSelectionError::NotTrainedOnFaces(model.card().name.clone()));
        }
    }
    let is_needed = |task| needs_all || crops.iter().flatten().any(|crop| crop.task() == task);
    let builtin_tasks = [Task::Par, Task::AgeGender, Task::Detect]
        .into_iter()
        .filter(|&task| is_needed(task) && !has_task(task));
    let mut describer = Describer::default();
    for model in passant_sys::map_parallel(builtin_tasks, |task| AnyModel::builtin(task, device)) {
        describer = describer.with(model?);
    }
    let models = named_models.into_iter().map(|(_, model)| model);
    Ok(SelectedModels { describer: models.fold(describer, Describer::with), is_attributes_only })
}
