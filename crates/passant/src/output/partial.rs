//! A text file that grows as `NAME.partial` while a job runs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ownership::hash_reader;
use super::paths::find_unused_path;
use super::{OutputError, OutputFile, PendingFile};

/// What a checkpoint records of a [`PartialFile`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FileState {
    name: String,
    length: u64,
    /// The digest of the first `length` bytes.
    digest: String,
    has_results: bool,
}

/// A [`FileState`] that the file on disk still starts with.
pub(super) struct VerifiedState(FileState, Sha256);

impl VerifiedState {
    /// The one of `states` that describes the start of the file at `path`.
    pub fn find(states: &[FileState], path: &Path) -> Option<Self> {
        let state = states.iter().find(|state| state.name == get_file_name(path))?;
        let file = path.is_file().then(|| File::open(path).ok())??;
        let hasher = hash_reader(file.take(state.length)).ok()?;
        (hex::encode(hasher.clone().finalize()) == state.digest)
            .then(|| Self(state.clone(), hasher))
    }
}

pub(super) struct PartialFile {
    pub pending: PendingFile,
    /// Whether it holds more than a header and error records.
    pub has_results: bool,
    length: u64,
    hasher: Sha256,
}

impl PartialFile {
    pub fn get_path(output: &OutputFile) -> PathBuf {
        output.target.with_added_extension("partial")
    }

    /// Starts an empty file.
    pub fn create(output: OutputFile) -> Result<Self, OutputError> {
        let path = Self::get_path(&output);
        let pending = PendingFile::create(output, path)?;
        Ok(Self { pending, has_results: false, length: 0, hasher: Sha256::new() })
    }

    /// Opens the existing file, and removes what was written after the state was saved.
    pub fn resume(
        output: OutputFile,
        VerifiedState(FileState { length, has_results, .. }, hasher): VerifiedState,
    ) -> Result<Self, OutputError> {
        let path = Self::get_path(&output);
        let pending = PendingFile::reopen(output, path)?;
        pending.file.set_len(length).map_err(OutputError::io(pending.temporary_path()))?;
        Ok(Self { pending, has_results, length, hasher })
    }

    /// Renames the existing file to the first unused `NAME.partial.N`, and returns that path.
    pub fn archive(output: &OutputFile) -> Result<PathBuf, OutputError> {
        let pending = PendingFile::reopen(output.clone(), Self::get_path(output))?;
        let path = pending.temporary_path();
        let archive_path = find_unused_path(path);
        std::fs::rename(path, &archive_path).map_err(OutputError::io(path))?;
        Ok(archive_path)
    }

    /// Adds all of `lines` or, after an error, none.
    pub fn append(&mut self, lines: &[u8]) -> Result<(), OutputError> {
        // If the truncation fails too, resuming repeats it.
        self.pending.append(lines).inspect_err(|_| _ = self.pending.file.set_len(self.length))?;
        self.length += lines.len() as u64;
        self.hasher.update(lines);
        Ok(())
    }

    pub fn get_state(&self) -> FileState {
        FileState {
            name: get_file_name(self.pending.temporary_path()),
            length: self.length,
            digest: hex::encode(self.hasher.clone().finalize()),
            has_results: self.has_results,
        }
    }
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
