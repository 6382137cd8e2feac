//! Opening a model without knowing its architecture.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use passant_datasets::Task;
use passant_detect::Detector;
use passant_models_agegender::Scgnet;
use passant_models_par::Rmfa;
use passant_nn::{Model, ModelError, ModelFile};
use tch::Device;

/// A model of any task. It dereferences to [`Model`].
pub enum AnyModel {
    /// RMFA.
    Attributes(Box<Rmfa>),
    /// SCGNet.
    AgeGender(Box<Scgnet>),
    /// The detector.
    Detector(Box<Detector>),
}

impl AnyModel {
    /// The names of the built-in models.
    #[cfg(feature = "builtin")]
    pub const BUILTIN: [&str; 3] = ["rmfa-lite", "scgnet-lite", "detector-lite"];

    /// Opens a built-in model by its name, or else a model file.
    pub fn open(name_or_path: impl AsRef<Path>, device: Device) -> Result<Self, ModelError> {
        let path = name_or_path.as_ref();
        match path.to_str() {
            #[cfg(feature = "builtin")]
            Some("rmfa-lite") => Self::builtin(Task::Par, device),
            #[cfg(feature = "builtin")]
            Some("scgnet-lite") => Self::builtin(Task::AgeGender, device),
            #[cfg(feature = "builtin")]
            Some("detector-lite") => Self::builtin(Task::Detect, device),
            _ => Self::from_file(ModelFile::read(path)?, device).map_err(ModelError::in_file(path)),
        }
    }

    /// The built-in model of a task.
    #[cfg(feature = "builtin")]
    pub fn builtin(task: Task, device: Device) -> Result<Self, ModelError> {
        Ok(match task {
            Task::Par => Rmfa::builtin(device)?.into(),
            Task::AgeGender => Scgnet::builtin(device)?.into(),
            Task::Detect => Detector::builtin(device)?.into(),
        })
    }

    /// What it estimates.
    pub fn task(&self) -> Task {
        match self {
            Self::Attributes(_) => Task::Par,
            Self::AgeGender(_) => Task::AgeGender,
            Self::Detector(_) => Task::Detect,
        }
    }

    /// Builds whichever network the file holds.
    pub fn from_file(file: ModelFile, device: Device) -> Result<Self, ModelError> {
        match file.architecture.as_str() {
            Rmfa::ARCHITECTURE => Ok(Rmfa::from_file(file, device)?.into()),
            Scgnet::ARCHITECTURE => Ok(Scgnet::from_file(file, device)?.into()),
            Detector::ARCHITECTURE => Ok(Detector::from_file(file, device)?.into()),
            other => Err(ModelError::Format(format!("the architecture `{other}` is unknown"))),
        }
    }
}

impl From<Rmfa> for AnyModel {
    fn from(model: Rmfa) -> Self {
        Self::Attributes(Box::new(model))
    }
}

impl From<Scgnet> for AnyModel {
    fn from(model: Scgnet) -> Self {
        Self::AgeGender(Box::new(model))
    }
}

impl From<Detector> for AnyModel {
    fn from(model: Detector) -> Self {
        Self::Detector(Box::new(model))
    }
}

impl Deref for AnyModel {
    type Target = dyn Model;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Attributes(model) => model.as_ref(),
            Self::AgeGender(model) => model.as_ref(),
            Self::Detector(model) => model.as_ref(),
        }
    }
}

impl DerefMut for AnyModel {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Attributes(model) => model.as_mut(),
            Self::AgeGender(model) => model.as_mut(),
            Self::Detector(model) => model.as_mut(),
        }
    }
}
