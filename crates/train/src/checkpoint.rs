//! The state of a run between two steps, as one file.

use std::path::Path;

use passant_nn::{ModelError, Tensors, read_safetensors, write_atomically, write_safetensors};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version that is written. All earlier versions can be read.
const VERSION: u64 = 1;

/// The position of a run. Sample order, augmentation and dropout are derived from the seed and the
/// step, so no random generator state is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Progress {
    /// The number of completed steps.
    pub step: usize,
    /// The number of validated epochs.
    #[serde(rename = "epochs")]
    pub epoch_count: usize,
    /// The sum of this epoch's losses.
    pub loss_sum: f64,
    /// The selection score of the best model so far.
    #[serde(rename = "best")]
    pub best_score: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    checkpoint: u64,
    /// The config and data that the run was started with.
    pub identity: Value,
    pub progress: Progress,
}

pub(crate) fn write(
    path: &Path,
    identity: &Value,
    progress: &Progress,
    tensors: &Tensors,
) -> Result<(), ModelError> {
    let header =
        Header { checkpoint: VERSION, identity: identity.clone(), progress: progress.clone() };
    let header = serde_json::to_string(&header).expect("the header is plain data");
    write_atomically(path, &write_safetensors(tensors, header))
}

pub(crate) fn read(path: &Path) -> Result<(Header, Tensors), ModelError> {
    let parse = |bytes: &[u8]| {
        let (tensors, metadata) = read_safetensors(bytes)?;
        Ok((passant_nn::parse_versioned_metadata(metadata, "checkpoint", VERSION)?, tensors))
    };
    parse(&std::fs::read(path).map_err(ModelError::io(path))?).map_err(ModelError::in_file(path))
}
