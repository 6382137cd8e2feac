//! A run's logs: `log.jsonl`, and the same values as TensorBoard events.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use passant_metrics::Scores;
use passant_nn::{ModelError, write_atomically};
use serde_json::{Value, json};

use crate::tensorboard;

pub(crate) const JSONL_FILE: &str = "log.jsonl";
pub(crate) const EVENTS_FILE: &str = "events.out.tfevents.passant";

pub(crate) struct Log {
    /// JSON lines, then events.
    files: [(PathBuf, File); 2],
}

impl Log {
    /// Opens the logs of a run that has taken `step` steps and validated `epochs` epochs. Records
    /// after that checkpoint are removed, since those steps will be repeated.
    pub fn open(directory: &Path, step: usize, epochs: usize) -> Result<Self, ModelError> {
        let existing_text = std::fs::read_to_string(directory.join(JSONL_FILE)).unwrap_or_default();
        let is_saved = |record: &Value| {
            let is_at_most = |key: &str, limit| record[key].as_u64().unwrap_or(0) <= limit as u64;
            is_at_most("step", step) && is_at_most("epoch", epochs)
        };
        let mut contents = [Vec::new(), tensorboard::encode_header()];
        for record in existing_text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(is_saved)
        {
            contents
                .iter_mut()
                .zip(encode_record(&record))
                .for_each(|(content, encoded)| content.extend(encoded));
        }
        let open = |name, bytes| {
            let path = directory.join(name);
            write_atomically(&path, bytes)?;
            let file = File::options().append(true).open(&path).map_err(ModelError::io(&path))?;
            Ok::<_, ModelError>((path, file))
        };
        Ok(Self { files: [open(JSONL_FILE, &contents[0])?, open(EVENTS_FILE, &contents[1])?] })
    }

    pub fn write_step(&mut self, step: usize, loss: f64, rate: f64) -> Result<(), ModelError> {
        self.append(json!({"step": step, "train": {"loss": loss, "rate": rate}}))
    }

    pub fn write_epoch(
        &mut self,
        step: usize,
        epoch: usize,
        loss: f64,
        busy_fraction: f64,
        scores: &Scores,
    ) -> Result<(), ModelError> {
        let train = json!({"epoch_loss": loss, "busy": busy_fraction});
        self.append(json!({"step": step, "epoch": epoch, "train": train, "validation": scores}))
    }

    fn append(&mut self, mut record: Value) -> Result<(), ModelError> {
        record["time"] = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().into();
        for ((path, file), bytes) in self.files.iter_mut().zip(encode_record(&record)) {
            file.write_all(&bytes).map_err(ModelError::io(path))?;
        }
        Ok(())
    }
}

fn encode_record(record: &Value) -> [Vec<u8>; 2] {
    let scalars = ["train", "validation"].into_iter().flat_map(|section| {
        let values = record[section].as_object().into_iter().flatten();
        values.filter_map(move |(name, value)| {
            Some((format!("{section}/{name}"), value.as_f64()? as f32))
        })
    });
    let (time, step) =
        (record["time"].as_f64().unwrap_or(0.0), record["step"].as_i64().unwrap_or(0));
    [format!("{record}\n").into_bytes(), tensorboard::encode_scalars(time, step, scalars)]
}
