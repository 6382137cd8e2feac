//! `--force`, and the checks of output paths that several commands share.

use std::path::{Path, PathBuf};

use passant::output::{OutputError, OutputGuard, Overwrite};
use passant_datasets::Dataset;
use passant_train::Run;

#[derive(Clone, Copy, clap::Args)]
pub struct ForceFlag {
    /// Replace existing files that Passant did not write, or that were edited since. An input is
    /// never replaced
    #[arg(long)]
    force: bool,
}

impl ForceFlag {
    /// `inputs` are all the files that the command reads.
    pub fn create_guard(self, inputs: impl IntoIterator<Item: AsRef<Path>>) -> OutputGuard {
        OutputGuard::new(inputs, if self.force { Overwrite::Any } else { Overwrite::Owned })
    }
}

/// The file that a `--model`, `--init` or `--teacher` argument is read from.
pub fn get_model_path(name: &Path) -> PathBuf {
    if name.is_dir() { name.join(Run::MODEL) } else { name.into() }
}

/// The image files of `dataset`.
pub fn list_images(dataset: &Dataset) -> impl Iterator<Item = PathBuf> {
    dataset.samples.iter().map(|sample| sample.image.clone())
}

/// Checks every file that a training run in `directory` would write.
pub fn check_run_directory(guard: &OutputGuard, directory: &Path) -> Result<(), OutputError> {
    Run::list_files(directory)
        .iter()
        .try_for_each(|path| guard.check_external_file(path, |_| Run::owns_file(path)))
}
