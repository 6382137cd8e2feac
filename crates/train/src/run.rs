//! The directory of a run.

use std::fs::File;
use std::path::{Path, PathBuf};

use passant_datasets::Dataset;
use passant_nn::{Model, ModelError, ModelFile, Tensors, read_safetensors};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::average::AVERAGE_PREFIX;
use crate::checkpoint::{self, Progress};
use crate::log::{EVENTS_FILE, JSONL_FILE};
use crate::optimiser::MOMENT_PREFIX;
use crate::{Corpus, DistributedContext, Recipe, TrainError};

/// A directory that one job has locked for training, with the state that it resumes from.
pub struct Run {
    pub(crate) directory: PathBuf,
    pub(crate) recipe: Recipe,
    pub(crate) corpus: Corpus,
    identity: Value,
    pub(crate) resumed: Option<(Progress, Tensors)>,
    pub(crate) distributed: DistributedContext,
    _lock: Option<File>,
}

impl Run {
    /// The finished model.
    pub const MODEL: &str = "model.safetensors";
    /// The best model so far, while the run is unfinished.
    pub const BEST: &str = "best.safetensors";
    /// The state to resume from.
    pub const CHECKPOINT: &str = "checkpoint.safetensors";

    /// The cache of the teacher's soft targets. Another run with that teacher can reuse a copy.
    pub const SOFT_TARGETS_FILE: &str = "lessons.safetensors";

    /// Creates `directory`, or finds the checkpoint in it. `init` says where the weights of `model`
    /// come from. It is an error if the run there is finished, is in progress, or was
    /// started with another model, recipe or data.
    pub fn open(
        directory: &Path,
        model: &dyn Model,
        init: &str,
        recipe: Recipe,
        corpus: Corpus,
    ) -> Result<Self, TrainError> {
        Self::open_distributed(
            DistributedContext::default(),
            directory,
            model,
            init,
            recipe,
            corpus,
        )
    }

    /// Like [`Self::open`], for one process of a distributed job. Only rank 0 accesses `directory`.
    pub fn open_distributed(
        distributed: DistributedContext,
        directory: &Path,
        model: &dyn Model,
        init: &str,
        recipe: Recipe,
        corpus: Corpus,
    ) -> Result<Self, TrainError> {
        recipe.check()?;
        crate::optimiser::check_freeze(model.parameters(), &recipe)?;
        corpus.check_teacher(model)?;
        if recipe.live_teacher && corpus.teacher.is_none() {
            return Err(TrainError::Recipe("`live_teacher` needs a teacher".into()));
        }
        let sample_count = corpus.joined.count(passant_datasets::Split::Train);
        // Batch sizes are balanced, so a batch may have as few as half of `batch_size`, rounded up.
        if distributed.world_size() > 1
            && sample_count.min(recipe.batch_size.div_ceil(2)) < distributed.world_size()
        {
            let message = "`batch_size` must be twice the number of processes or more, with a sample for each";
            return Err(TrainError::Recipe(message.into()));
        }
        let lock = distributed.is_main_process().then(|| lock_directory(directory)).transpose()?;
        let file = model.to_file();
        let identity = json!({
            "model": file.spec,
            "input": file.card.preprocess,
            "init": init,
            "recipe": recipe,
            "teacher": corpus.teacher.as_ref().map(|teacher| &teacher.hash),
            "data": compute_fingerprint(&corpus.joined),
        });
        let path = directory.join(Self::CHECKPOINT);
        let mut resumed = None;
        let digest = Sha256::digest(identity.to_string())
            .into_iter()
            .take(7)
            .fold(0, |sum, byte| sum << 8 | i64::from(byte));
        if distributed.all_gather_integers([digest])?.iter().any(|&other| other != [digest]) {
            return Err(TrainError::Distributed(
                "the ranks' models, recipes or data differ".into(),
            ));
        }
        if distributed.is_main_process() && path.exists() {
            let (header, tensors) = checkpoint::read(&path)?;
            if let Some((key, stored, requested)) = find_difference("", &header.identity, &identity)
            {
                return Err(TrainError::ConfigMismatch {
                    directory: directory.into(),
                    key,
                    stored,
                    requested,
                });
            }
            resumed = Some((header.progress, tensors));
        }
        Ok(Self {
            directory: directory.into(),
            recipe,
            corpus,
            identity,
            resumed,
            distributed,
            _lock: lock,
        })
    }

    /// `file` with the architecture, input and weights of the checkpoint in `directory`, if there is one.
    pub fn load_checkpoint_model(directory: &Path, mut file: ModelFile) -> Option<ModelFile> {
        let (header, mut tensors) = checkpoint::read(&directory.join(Self::CHECKPOINT)).ok()?;
        tensors.retain(|name, _| {
            !name.starts_with(MOMENT_PREFIX) && !name.starts_with(AVERAGE_PREFIX)
        });
        file.card.preprocess = serde_json::from_value(header.identity["input"].clone()).ok()?;
        Some(ModelFile { spec: header.identity["model"].clone(), tensors, ..file })
    }

    /// Every path that a run in `directory` writes or deletes.
    pub fn list_files(directory: &Path) -> Vec<PathBuf> {
        let names = [
            Self::MODEL,
            Self::BEST,
            Self::CHECKPOINT,
            Self::SOFT_TARGETS_FILE,
            JSONL_FILE,
            EVENTS_FILE,
        ];
        let paths = names.map(|name| directory.join(name));
        let temporary_paths = paths.clone().map(|path| path.with_added_extension("partial"));
        paths.into_iter().chain(temporary_paths).collect()
    }

    /// Whether the existing file at `path`, one of [`Self::list_files`], belongs to a run.
    pub fn owns_file(path: &Path) -> bool {
        match path.file_name().and_then(|name| name.to_str()) {
            Some(Self::BEST) => path.with_file_name(Self::CHECKPOINT).exists(),
            Some(Self::SOFT_TARGETS_FILE) => std::fs::read(path).is_ok_and(|bytes| {
                read_safetensors(&bytes).is_ok_and(|(tensors, metadata)| {
                    metadata.is_some() && tensors.contains_key("results")
                })
            }),
            Some(JSONL_FILE) => path.with_file_name(EVENTS_FILE).exists(),
            // `open` refuses a finished model, and a checkpoint of anything but the same run.
            _ => true,
        }
    }

    /// The data to train on, unless this run is being resumed or rank 0 is checking it.
    pub fn get_data_to_validate(&self) -> Option<&Dataset> {
        (self.resumed.is_none() && self.distributed.is_main_process())
            .then_some(&self.corpus.joined)
    }

    pub(crate) fn save_checkpoint(
        &self,
        progress: &Progress,
        state: &Tensors,
    ) -> Result<(), ModelError> {
        if !self.distributed.is_main_process() {
            return Ok(());
        }
        checkpoint::write(&self.directory.join(Self::CHECKPOINT), &self.identity, progress, state)
    }
}

fn lock_directory(directory: &Path) -> Result<File, TrainError> {
    std::fs::create_dir_all(directory).map_err(ModelError::io(directory))?;
    let lock = File::options().create(true).append(true).open(directory.join(".lock"));
    let lock = lock.map_err(ModelError::io(directory))?;
    if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
        return Err(TrainError::Locked(directory.into()));
    }
    if directory.join(Run::MODEL).exists() {
        return Err(TrainError::Finished(directory.into()));
    }
    Ok(lock)
}

/// A hash that changes with any file name, box, split or label, but not when the set is moved.
pub(crate) fn compute_fingerprint(data: &Dataset) -> Value {
    let mut hash = Sha256::new();
    for sample in &data.samples {
        hash.update(sample.image.file_name().unwrap_or_default().as_encoded_bytes());
        hash.update(sample.split.map_or("", |split| split.name()));
        let corners =
            [sample.region, sample.masked_region].into_iter().flatten().flat_map(|b| b.corners());
        let ground_truth_boxes = passant_datasets::Batch::encode_targets(
            [0; 2],
            sample.ground_truth_boxes.as_slice(),
            &[],
        );
        sample
            .labels
            .iter()
            .copied()
            .chain(corners)
            .chain(ground_truth_boxes)
            .for_each(|value| hash.update(value.to_le_bytes()));
    }
    json!({"samples": data.samples.len(), "hash": hex::encode(&hash.finalize()[..8])})
}

/// The first key of `stored` whose value differs in `requested`, with both values. Keys that only
/// `requested` has were added by a later version, and are ignored.
fn find_difference(
    key: &str,
    stored: &Value,
    requested: &Value,
) -> Option<(String, String, String)> {
    match stored {
        // Like the CPU model and the thread count, it changes only the rounding.
        _ if key == "recipe.precision" => None,
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            find_difference(
                format!("{key}.{name}").trim_start_matches('.'),
                value,
                &requested[name],
            )
        }),
        _ => (stored != requested).then(|| (key.into(), stored.to_string(), requested.to_string())),
    }
}
