//! An error that prevents training from starting or continuing.

use std::path::PathBuf;

/// An error that prevents training from starting or continuing.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum TrainError {
    #[error(transparent)]
    Model(#[from] passant_nn::ModelError),
    #[error(transparent)]
    Data(#[from] passant_datasets::DataError),
    #[error("{0}")]
    Recipe(String),
    #[error("{0} holds a finished run: choose another directory, or delete this one")]
    Finished(PathBuf),
    #[error("distributed training failed: {0}")]
    Distributed(String),
    #[error("another process is training in {0}")]
    Locked(PathBuf),
    #[error(
        "{directory} holds a run whose `{key}` is {stored}, not {requested}: resume it as it was started, or \
         choose another directory"
    )]
    ConfigMismatch { directory: PathBuf, key: String, stored: String, requested: String },
    #[error(
        "the {quantity} is not finite at step {step} of epoch {epoch}, at a learning rate of {rate:.1e}. \
         The last checkpoint is kept. Try a lower `rate`, or `precision = \"f32\"`, in a new directory"
    )]
    NotFinite { quantity: &'static str, epoch: usize, step: usize, rate: f64 },
}
