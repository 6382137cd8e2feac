//! Why data cannot be used.

use std::path::{Path, PathBuf};

/// Why data cannot be used. Each message names the file, the cause and, where there is one, the
/// remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum DataError {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{path}, row {row}: {cause}")]
    Row { path: PathBuf, row: usize, cause: String },
    #[error("{path}: {cause}")]
    Image { path: PathBuf, cause: passant_imaging::ImageError },
    #[error("{name}: {missing} of {total} images are missing, such as {example}")]
    Missing { name: String, missing: usize, total: usize, example: String },
    #[error("{0}")]
    Unusable(String),
}

impl DataError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn file(path: &Path, cause: impl Into<String>) -> Self {
        Self::File { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn row(path: &Path, row: usize, cause: impl Into<String>) -> Self {
        Self::Row { path: path.into(), row, cause: cause.into() }
    }
}

pub(crate) type Result<T, E = DataError> = std::result::Result<T, E>;
