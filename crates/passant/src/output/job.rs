//! The result files of one job, which resume and complete together.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::checkpoint::{Checkpoint, hash_input, hash_inputs};
use super::partial::{PartialFile, VerifiedState};
use super::paths::get_hidden_sibling;
use super::{OutputError, OutputFile, OutputGuard, Overwrite};
use crate::input::Input;

/// The shortest time between two checkpoints, each of which waits for the disk.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// What became of a file after a run that failed or was interrupted. It displays as a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The run had no results for this file, so the earlier one was left in place.
    Unchanged(PathBuf),
    /// The earlier file was moved to this path.
    BackedUp(PathBuf),
    /// The results so far are at this path, and the same job continues them.
    Resumable(PathBuf),
    /// The results so far are at this path, and cannot be computed again.
    Partial(PathBuf),
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (prefix, path, suffix) = match self {
            Self::Unchanged(path) => ("there are no new results, so ", path, " is unchanged"),
            Self::BackedUp(path) => ("the earlier results are kept in ", path, ""),
            Self::Resumable(path) => {
                ("the results so far are in ", path, ": run the same command to resume")
            }
            Self::Partial(path) => ("the results so far are in ", path, ""),
        };
        write!(formatter, "{prefix}{}{suffix}", path.display())
    }
}

/// One or more files, with a checkpoint beside the first.
pub(super) struct JobFiles {
    pub files: Vec<PartialFile>,
    /// The state after the last finished input. It may be newer than the saved one.
    pub checkpoint: Checkpoint,
    /// Stops the checkpoint from advancing, so that a resumed job repeats the inputs from here on.
    pub is_frozen: bool,
    checkpoint_path: PathBuf,
    input_hasher: Sha256,
    /// When the checkpoint was last saved, and its `input_count` then.
    last_save: (Instant, usize),
}

impl JobFiles {
    /// Checks `paths`, then resumes their unfinished files or starts empty ones. `settings` is null
    /// for a job that cannot be resumed. The flag in the result is true if it was resumed.
    pub fn open(
        guard: &mut OutputGuard,
        paths: &[&Path],
        settings: Value,
        inputs: &[Input],
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, bool), OutputError> {
        let outputs = paths.iter().map(|path| guard.reserve_file(path));
        let outputs = outputs.collect::<Result<Vec<OutputFile>, _>>()?;
        let policy = outputs[0].policy.clone();
        let checkpoint_path = get_hidden_sibling(&outputs[0].target, "checkpoint");
        policy.check_path(&checkpoint_path, &checkpoint_path, |_| true)?;
        let saved = Checkpoint::read(&checkpoint_path).unwrap_or_default();
        let mut states = Vec::new();
        for path in outputs.iter().map(PartialFile::get_path) {
            let state = VerifiedState::find(&saved.files, &path);
            policy.check_path(&path, &path, |_| state.is_some())?;
            guard.reserve_path(&path, &path)?;
            states.push(state);
        }

        if saved.has_live_results {
            for (output, state) in outputs.iter().zip(&mut states) {
                if state.take().is_some() {
                    notices.push(Notice::BackedUp(PartialFile::archive(output)?));
                }
            }
        }
        let has_progress =
            states[0].is_some() && !saved.settings.is_null() && saved.input_count > 0;
        let mismatch = has_progress.then(|| saved.find_mismatch(&settings, inputs)).flatten();
        if let Some(cause) = mismatch.clone().filter(|_| policy.overwrite != Overwrite::Any) {
            return Err(OutputError::NotResumable {
                path: PartialFile::get_path(&outputs[0]),
                cause,
            });
        }
        let states: Option<Vec<_>> = states.into_iter().collect();
        let states = states.filter(|_| has_progress && mismatch.is_none());
        let is_resumed = states.is_some();
        let (files, checkpoint): (Result<_, _>, _) = match states {
            Some(states) => {
                let resume = |(output, state)| PartialFile::resume(output, state);
                (outputs.into_iter().zip(states).map(resume).collect(), saved)
            }
            None => {
                let checkpoint = Checkpoint { settings, ..Checkpoint::default() };
                (outputs.into_iter().map(PartialFile::create).collect(), checkpoint)
            }
        };
        let mut job = Self {
            files: files?,
            is_frozen: false,
            checkpoint_path,
            input_hasher: hash_inputs(&inputs[..checkpoint.input_count]),
            last_save: (Instant::now(), checkpoint.input_count),
            checkpoint,
        };
        job.checkpoint.files = job.files.iter().map(PartialFile::get_state).collect();
        Ok((job, is_resumed))
    }

    /// Whether the same job can continue the files.
    pub fn is_resumable(&self) -> bool {
        !self.checkpoint.settings.is_null() && !self.checkpoint.has_live_results
    }

    /// Advances the checkpoint past `input`. `failure_count` is the total so far.
    pub fn finish_input(&mut self, input: &Input, failure_count: usize) -> Result<(), OutputError> {
        if !self.is_frozen {
            hash_input(&mut self.input_hasher, input);
            self.checkpoint.input_count += 1;
            self.checkpoint.inputs_digest = hex::encode(self.input_hasher.clone().finalize());
            self.checkpoint.failure_count = failure_count;
            self.checkpoint.files = self.files.iter().map(PartialFile::get_state).collect();
        }
        self.save_checkpoint_if_due()
    }

    /// Records that results follow that cannot be computed again.
    pub fn mark_live_results(&mut self) -> Result<(), OutputError> {
        match std::mem::replace(&mut self.checkpoint.has_live_results, true) {
            true => Ok(()),
            false => self.save_checkpoint(),
        }
    }

    pub fn save_checkpoint_if_due(&mut self) -> Result<(), OutputError> {
        let (time, input_count) = self.last_save;
        match input_count < self.checkpoint.input_count && time.elapsed() >= CHECKPOINT_INTERVAL {
            true => self.save_checkpoint(),
            false => Ok(()),
        }
    }

    pub fn save_checkpoint(&mut self) -> Result<(), OutputError> {
        let is_persistent = self.is_resumable() || self.checkpoint.has_live_results;
        for PartialFile { pending, .. } in &mut self.files {
            pending.file.sync_data().map_err(OutputError::io(pending.output.path()))?;
        }
        let to_error = OutputError::io(self.files[0].pending.output.path());
        self.checkpoint.write(&self.checkpoint_path).map_err(to_error)?;
        self.files.iter_mut().for_each(|file| file.pending.is_persistent = is_persistent);
        self.last_save = (Instant::now(), self.checkpoint.input_count);
        Ok(())
    }

    /// Leaves the files unfinished if they can be resumed or cannot be computed again, and deletes
    /// them otherwise.
    pub fn suspend(mut self) -> Option<Notice> {
        // If this fails, as on a full disk, the earlier checkpoint still holds.
        let _ = self.save_checkpoint();
        let pending = &self.files[0].pending;
        let path = pending.temporary_path().to_owned();
        if !pending.is_persistent {
            self.remove_checkpoint();
            return None;
        }
        Some(if self.is_resumable() { Notice::Resumable(path) } else { Notice::Partial(path) })
    }

    /// Gives the files their final names, and adds to `notices`. After a run that is not complete,
    /// no earlier results are lost.
    pub fn commit(
        mut self,
        is_complete: bool,
        notices: &mut Vec<Notice>,
    ) -> Result<(), OutputError> {
        if let Err(error) = self.files.iter().try_for_each(|file| file.pending.check_target()) {
            notices.extend(self.suspend());
            return Err(error);
        }
        for PartialFile { mut pending, has_results, .. } in std::mem::take(&mut self.files) {
            if is_complete {
                pending.commit()?;
            } else if has_results || !pending.output.target.exists() {
                notices.extend(pending.commit_incomplete()?.map(Notice::BackedUp));
            } else {
                pending.is_persistent = false;
                notices.push(Notice::Unchanged(pending.output.path().into()));
            }
        }
        self.remove_checkpoint();
        Ok(())
    }

    fn remove_checkpoint(&self) {
        // Without its files, a checkpoint that remains has no effect.
        let _ = std::fs::remove_file(&self.checkpoint_path);
    }
}
