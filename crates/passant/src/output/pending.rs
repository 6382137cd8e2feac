//! A file that gets its final name only once it is complete.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::ownership::{compute_file_digest, stamp_file};
use super::paths::{find_unused_path, get_file_id};
use super::{OutputError, OutputFile, is_unmodified_output};

/// An output under a temporary name, locked against other processes. Dropping it deletes it.
#[derive(Debug)]
pub struct PendingFile {
    pub(super) output: OutputFile,
    temporary_path: PathBuf,
    pub(super) file: File,
    /// Whether the temporary file outlives this value, for a later run to resume.
    pub(super) is_persistent: bool,
}

impl PendingFile {
    /// Creates an empty file at `temporary_path`. An existing one is unlinked, never truncated.
    pub(super) fn create(output: OutputFile, temporary_path: PathBuf) -> Result<Self, OutputError> {
        let to_error = OutputError::io(output.path());
        std::fs::create_dir_all(temporary_path.parent().expect("the path is absolute"))
            .map_err(&to_error)?;
        if let Ok(stale_file) = File::open(&temporary_path) {
            lock_file(&stale_file, output.path())?;
            std::fs::remove_file(&temporary_path).map_err(&to_error)?;
        }
        let file = File::options().read(true).append(true).create_new(true).open(&temporary_path);
        let file = file.map_err(to_error)?;
        lock_file(&file, output.path())?;
        let pending = Self { output, temporary_path, file, is_persistent: false };
        if let Ok(earlier) = pending.output.target.metadata()
            && !earlier.permissions().readonly()
        {
            // A private file stays private. Some file systems have no permissions to set.
            let _ = pending.file.set_permissions(earlier.permissions());
        }
        Ok(pending)
    }

    /// Opens the file that an earlier run left at `temporary_path`.
    pub(super) fn reopen(output: OutputFile, temporary_path: PathBuf) -> Result<Self, OutputError> {
        let file = File::options().read(true).append(true).open(&temporary_path);
        let file = file.map_err(OutputError::io(&temporary_path))?;
        lock_file(&file, output.path())?;
        Ok(Self { output, temporary_path, file, is_persistent: true })
    }

    /// Where another program, such as a video encoder, is to write the contents.
    pub fn temporary_path(&self) -> &Path {
        &self.temporary_path
    }

    /// Adds `bytes` to the end of the file.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), OutputError> {
        self.file.write_all(bytes).map_err(OutputError::io(self.output.path()))
    }

    /// Flushes the file to disk and gives it its final name. The path is checked again, since a file
    /// may have been created or edited there in the meantime.
    pub fn commit(self) -> Result<(), OutputError> {
        self.rename_to_target(false).map(drop)
    }

    /// [`Self::commit`] for the result of a failed or interrupted run. An earlier file with other
    /// contents is kept as `NAME.previous`, and that path is returned.
    pub fn commit_incomplete(self) -> Result<Option<PathBuf>, OutputError> {
        self.rename_to_target(true)
    }

    /// Checks that the final path may still be replaced.
    pub(super) fn check_target(&self) -> Result<(), OutputError> {
        self.output.policy.check_path(self.output.path(), &self.output.target, is_unmodified_output)
    }

    fn rename_to_target(self, keeps_earlier: bool) -> Result<Option<PathBuf>, OutputError> {
        let OutputFile { policy, target, .. } = &self.output;
        let to_error = OutputError::io(self.output.path());
        if !self.is_linked() {
            return Err(to_error(ErrorKind::NotFound.into()));
        }
        let digest = compute_file_digest(&self.temporary_path).map_err(&to_error)?;
        stamp_file(&self.temporary_path, &digest).map_err(&to_error)?;
        self.file.sync_all().map_err(&to_error)?;
        self.check_target()?;
        let is_different = || {
            target.metadata().is_ok_and(|earlier| earlier.len() > 0)
                && !compute_file_digest(target).is_ok_and(|earlier| earlier == digest)
        };
        // An older backup is replaced, unless the user has edited it or it is an input.
        let is_replaceable = |path: &PathBuf| {
            path.symlink_metadata().is_err()
                || (is_unmodified_output(path) && policy.check_path(path, path, |_| true).is_ok())
        };
        let backup = (keeps_earlier && is_different()).then(|| {
            let first_choice = target.with_added_extension("previous");
            match is_replaceable(&first_choice) {
                true => first_choice,
                false => find_unused_path(&first_choice),
            }
        });
        if let Some(backup) = &backup {
            std::fs::rename(target, backup).map_err(&to_error)?;
        }
        std::fs::rename(&self.temporary_path, target).map_err(to_error)?;
        Ok(backup)
    }

    /// Whether `temporary_path` still names this file.
    fn is_linked(&self) -> bool {
        matches!(
            (self.temporary_path.metadata(), self.file.metadata()),
            (Ok(named), Ok(opened)) if get_file_id(&named) == get_file_id(&opened)
        )
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if !self.is_persistent && self.is_linked() {
            // If this fails, the next run removes the file.
            let _ = std::fs::remove_file(&self.temporary_path);
        }
    }
}

/// A file system without locks is not an error.
fn lock_file(file: &File, output_path: &Path) -> Result<(), OutputError> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(OutputError::Locked(output_path.into())),
        _ => Ok(()),
    }
}
