//! The saved progress of a job, from which it resumes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use passant_nn::{Model, Storage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::partial::FileState;
use crate::Describer;
use crate::input::Input;

/// The state of a job after its first `input_count` inputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// An object of all that decides the results besides the inputs. It is null if the results go
    /// to a stream, so that the job cannot be resumed.
    pub settings: Value,
    pub input_count: usize,
    pub inputs_digest: String,
    /// The number of error records.
    pub failure_count: usize,
    /// Whether a live stream or a pipe has given results, which cannot be computed again.
    pub has_live_results: bool,
    pub files: Vec<FileState>,
}

impl Checkpoint {
    /// `None` if the file is absent or unreadable.
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    /// Replaces the file atomically. Only its owner can read it.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        // The name is fixed, so that the next save removes what a kill left.
        let temporary_path = path.with_added_extension("tmp");
        let _ = std::fs::remove_file(&temporary_path);
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(&temporary_path)?;
        file.write_all(&serde_json::to_vec(self)?)
            .and_then(|()| std::fs::rename(&temporary_path, path))
            .inspect_err(|_| _ = std::fs::remove_file(&temporary_path))
    }

    /// Why a job with `settings` and `inputs` cannot continue from here. Inputs after the finished
    /// ones may differ, since they have no results yet.
    pub fn find_mismatch(&self, settings: &Value, inputs: &[Input]) -> Option<String> {
        let mut saved_settings = self.settings.as_object().into_iter().flatten();
        if let Some((name, saved)) = saved_settings.find(|(name, saved)| settings[name] != **saved)
        {
            return Some(match settings {
                Value::Null => "it was started with --out".into(),
                _ => format!("its `{name}` is {saved}, not {}", settings[name]),
            });
        }
        let hasher = hash_inputs(inputs.get(..self.input_count).unwrap_or_default());
        (hex::encode(hasher.finalize()) != self.inputs_digest).then(|| {
            format!(
                "the inputs that it has finished (the first {}) are different now",
                self.input_count
            )
        })
    }
}

/// A short digest of the weights, thresholds and outputs of `describer`'s models.
pub(super) fn compute_model_digest(describer: &Describer) -> String {
    let files = [
        describer.attributes.as_ref().map(|model| model.to_file()),
        describer.age_gender.as_ref().map(|model| model.to_file()),
        describer.detector.as_ref().map(|model| model.to_file()),
    ];
    let mut hasher = Sha256::new();
    files.iter().flatten().for_each(|file| hasher.update(file.to_bytes(Storage::F32)));
    hex::encode(&hasher.finalize()[..8])
}

pub(super) fn hash_inputs(inputs: &[Input]) -> Sha256 {
    let mut hasher = Sha256::new();
    inputs.iter().for_each(|input| hash_input(&mut hasher, input));
    hasher
}

/// Adds the input's name and kind, and its file's size and modification time.
pub(super) fn hash_input(hasher: &mut Sha256, input: &Input) {
    let metadata = input.path().metadata().ok().filter(|metadata| metadata.is_file());
    let version = metadata.map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
    hasher.update(input.path().as_os_str().as_encoded_bytes());
    hasher.update(format!("\0{:?}{version:?}\0", input.crop()));
}
