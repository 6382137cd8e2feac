//! The error type of the output layer.

use std::path::{Path, PathBuf};

/// Why an output path is refused, or a file cannot be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum OutputError {
    #[error("{0} is an input, and would be overwritten: choose another output path")]
    IsInput(PathBuf),
    #[error(
        "{0} exists, and was not written by Passant or has been changed since: choose another \
         output path, or pass --force to replace it"
    )]
    NotOwned(PathBuf),
    #[error("{0} is a directory or a device: give the name of a file")]
    NotAFile(PathBuf),
    #[error("{0} is a URL: an output must be a local path")]
    Url(String),
    #[error(
        "{0} is named like an image or a video, but would hold text: is the output's name missing?"
    )]
    MediaName(PathBuf),
    #[error(
        "{path} is an unfinished job that cannot be resumed, because {cause}: run its original \
         command, or pass --force to start again"
    )]
    NotResumable { path: PathBuf, cause: String },
    #[error("two outputs would be written to {0}")]
    Conflict(PathBuf),
    #[error("another process is writing {0}")]
    Locked(PathBuf),
    #[error("cannot write {path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
}

impl OutputError {
    /// Adds `path` to an I/O error, for `map_err`.
    pub(super) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
