//! An error in building, reading or writing a model.

use std::path::{Path, PathBuf};

/// An error in building, reading or writing a model.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ModelError {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{path}: {cause}")]
    InFile { path: PathBuf, cause: Box<ModelError> },
    #[error("not a Passant model file: {0}")]
    Format(String),
    #[error(
        "the file has format {actual}, and this version reads up to {supported}: upgrade Passant"
    )]
    NewerFormat { actual: u64, supported: u64 },
    #[error("the tensor `{0}` is missing")]
    MissingTensor(String),
    #[error("the tensor `{0}` is not part of this architecture")]
    ExtraTensor(String),
    #[error("the tensor `{name}` has the shape {actual:?}, expected {expected:?}")]
    TensorShape { name: String, expected: Vec<i64>, actual: Vec<i64> },
    #[error("the tensor `{0}` holds values that are not finite")]
    NotFinite(String),
    #[error("{0}")]
    Config(String),
    #[error("could not get the pretrained weights of {repository}: {cause}")]
    Hub { repository: String, cause: String },
    #[error(transparent)]
    Data(#[from] passant_datasets::DataError),
}

impl ModelError {
    /// For `map_err` on a file operation.
    pub fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// For `map_err`: names the file in which an error was found.
    pub fn in_file(path: &Path) -> impl FnOnce(Self) -> Self {
        move |cause| Self::InFile { path: path.into(), cause: Box::new(cause) }
    }
}

/// Returns a [`ModelError::Config`] with `message` unless `condition` is true.
pub fn require(condition: bool, message: impl Into<String>) -> Result<(), ModelError> {
    if condition { Ok(()) } else { Err(ModelError::Config(message.into())) }
}
