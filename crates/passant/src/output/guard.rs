//! The checks of output paths, made before any work.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use passant_video::{Source, get_public_name};

use super::paths::{FileId, get_file_id, get_hidden_sibling, resolve_path};
use super::{OutputError, PendingFile, is_unmodified_output};

/// Which existing files an output may replace. An input is never replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overwrite {
    /// Empty files, and those that Passant wrote and that are unchanged since.
    #[default]
    Owned,
    /// Every regular file, as `--force` asks.
    Any,
}

/// Checks the output paths of one command against its inputs, existing files and each other.
#[derive(Clone, Debug)]
pub struct OutputGuard {
    policy: Arc<Policy>,
    reserved_files: HashSet<PathBuf>,
    /// The directories of `reserved_files`, with their ancestors.
    reserved_directories: HashSet<PathBuf>,
    writable_directories: HashSet<PathBuf>,
}

/// An output path that passed the checks. Nothing is created until it is written.
#[derive(Clone, Debug)]
pub struct OutputFile {
    pub(super) policy: Arc<Policy>,
    path: PathBuf,
    /// The resolved path, onto which the complete file is renamed.
    pub(super) target: PathBuf,
}

#[derive(Debug)]
pub(super) struct Policy {
    inputs: HashSet<FileId>,
    pub overwrite: Overwrite,
}

impl Policy {
    /// Checks `target`, which is called `path` in an error. `is_owned` is asked only if a file with
    /// contents would be replaced without [`Overwrite::Any`].
    pub fn check_path(
        &self,
        path: &Path,
        target: &Path,
        is_owned: impl FnOnce(&Path) -> bool,
    ) -> Result<(), OutputError> {
        let metadata = match target.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            result => result.map_err(OutputError::io(path))?,
        };
        let is_writable = !metadata.permissions().readonly();
        if !metadata.is_file() {
            Err(OutputError::NotAFile(path.into()))
        } else if self.inputs.contains(&get_file_id(&metadata)) {
            Err(OutputError::IsInput(path.into()))
        } else if self.overwrite == Overwrite::Any
            || (is_writable && (metadata.len() == 0 || is_owned(target)))
        {
            Ok(())
        } else {
            Err(OutputError::NotOwned(path.into()))
        }
    }
}

impl OutputGuard {
    /// `inputs` are all the files that the command reads. They are identified by inode, so symbolic
    /// and hard links to them are protected too. Names that are not files are ignored.
    pub fn new(inputs: impl IntoIterator<Item: AsRef<Path>>, overwrite: Overwrite) -> Self {
        let metadata = inputs.into_iter().filter_map(|path| path.as_ref().metadata().ok());
        let inputs = metadata.map(|metadata| get_file_id(&metadata)).collect();
        Self {
            policy: Arc::new(Policy { inputs, overwrite }),
            reserved_files: HashSet::new(),
            reserved_directories: HashSet::new(),
            writable_directories: HashSet::new(),
        }
    }

    /// Checks that a file can and may be written at `path`, and that no other output needs it.
    pub fn reserve_file(&mut self, path: &Path) -> Result<OutputFile, OutputError> {
        let file = self.check_file(path)?;
        self.reserve_path(path, &file.target)?;
        Ok(file)
    }

    /// The same checks for a file that the caller writes itself, and recognises by its format:
    /// `is_owned` says whether an existing file is Passant's.
    pub fn check_external_file(
        &self,
        path: &Path,
        is_owned: impl FnOnce(&Path) -> bool,
    ) -> Result<(), OutputError> {
        self.policy.check_path(path, &resolve_output_path(path)?, is_owned)
    }

    /// Checks a pipe or a descriptor, which is written in place.
    pub(super) fn check_stream(&self, path: &Path) -> Result<(), OutputError> {
        match path.metadata() {
            // A terminal or `/dev/null` can be read and written at once.
            Ok(file)
                if !file.file_type().is_char_device()
                    && self.policy.inputs.contains(&get_file_id(&file)) =>
            {
                Err(OutputError::IsInput(path.into()))
            }
            _ => Ok(()),
        }
    }

    /// [`Self::reserve_file`] without the reservation.
    pub(super) fn check_file(&self, path: &Path) -> Result<OutputFile, OutputError> {
        let has_trailing_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let Some(name) = path.file_name().filter(|_| !has_trailing_slash) else {
            return Err(OutputError::NotAFile(path.into()));
        };
        let mut target = resolve_output_path(path)?;
        self.policy.check_path(path, &target, is_unmodified_output)?;
        let is_forced = self.policy.overwrite == Overwrite::Any;
        if is_forced && path.is_symlink() && target.exists() && !is_unmodified_output(&target) {
            // Replacing the link is enough, and destroys no data.
            target = resolve_output_path(&path.with_file_name("."))?.join(name);
        }
        let file = OutputFile { policy: self.policy.clone(), path: path.into(), target };
        let temporary_path = file.get_temporary_path();
        self.policy.check_path(&temporary_path, &temporary_path, |_| true)?;
        Ok(file)
    }

    /// Reserves the resolved `target`, which is called `path` in an error.
    pub(super) fn reserve_path(&mut self, path: &Path, target: &Path) -> Result<(), OutputError> {
        if self.reserved_directories.contains(target)
            || target.ancestors().any(|ancestor| self.reserved_files.contains(ancestor))
        {
            return Err(OutputError::Conflict(path.into()));
        }
        let directories = target.ancestors().skip(1);
        if let Some(directory) = directories.clone().find(|directory| directory.exists())
            && !self.writable_directories.contains(directory)
        {
            match tempfile::tempfile_in(directory) {
                // A full disk is reported when the file is written, so that results are printed.
                Err(error) if error.kind() == ErrorKind::StorageFull => {}
                result => drop(result.map_err(OutputError::io(path))?),
            }
            self.writable_directories.insert(directory.into());
        }
        self.reserved_directories.extend(directories.map(PathBuf::from));
        self.reserved_files.insert(target.into());
        Ok(())
    }
}

/// A URL in the place of a path is a forgotten name, and its credentials must not become one.
fn resolve_output_path(path: &Path) -> Result<PathBuf, OutputError> {
    match Source::parse_stream(path) {
        Some(_) => Err(OutputError::Url(get_public_name(&path.to_string_lossy()))),
        None => resolve_path(path).map_err(OutputError::io(path)),
    }
}

impl OutputFile {
    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the whole file, or leaves the path as it was.
    pub fn write(&self, contents: &[u8]) -> Result<(), OutputError> {
        let mut pending = self.create()?;
        pending.append(contents)?;
        pending.commit()
    }

    /// Starts the file under a temporary name, and creates its directory if necessary.
    pub fn create(&self) -> Result<PendingFile, OutputError> {
        PendingFile::create(self.clone(), self.get_temporary_path())
    }

    /// It is the same in every run, so the remains of a killed run do not accumulate.
    fn get_temporary_path(&self) -> PathBuf {
        get_hidden_sibling(&self.target, "tmp")
    }
}
