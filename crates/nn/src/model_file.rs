//! The model file: one safetensors file that holds everything needed to use a model.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Kind;

use crate::{
    ModelCard, ModelError, Tensors, read_safetensors, write_atomically, write_safetensors,
};

/// The format version that is written. All earlier versions can be read.
pub const FORMAT_VERSION: u64 = 1;

const MAX_BYTES: u64 = 2 << 30;

/// The type in which weights are stored. They are always f32 once loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    /// Exact.
    #[default]
    F32,
    /// Half the size. Vectors stay f32, since variances can leave the range of f16.
    F16,
}

impl Storage {
    /// `tensors` in the types that they are stored in.
    pub fn convert(self, tensors: &Tensors) -> Tensors {
        let kind = |rank| if self == Self::F16 && rank > 1 { Kind::Half } else { Kind::Float };
        tensors.iter().map(|(name, t)| (name.clone(), t.to_kind(kind(t.dim())))).collect()
    }
}

/// The contents of a model file.
#[derive(Debug)]
pub struct ModelFile {
    /// The architecture name, such as `rmfa` or `scgnet`.
    pub architecture: String,
    /// That network's config, output names and calibration.
    pub spec: Value,
    /// Its input, origin and scores.
    pub card: ModelCard,
    /// Its weights.
    pub tensors: Tensors,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: u64,
    architecture: String,
    spec: Value,
    card: ModelCard,
}

fn to_format_error(error: serde_json::Error) -> ModelError {
    ModelError::Format(format!("its metadata cannot be read ({error})"))
}

/// Parses a file's metadata, after checking that the version under `key` is `supported`.
pub fn parse_versioned_metadata<T: DeserializeOwned>(
    metadata: Option<String>,
    key: &str,
    supported: u64,
) -> Result<T, ModelError> {
    let metadata = metadata.ok_or(ModelError::Format("it has no `passant` metadata".into()))?;
    let header: Value = serde_json::from_str(&metadata).map_err(to_format_error)?;
    match header[key].as_u64() {
        Some(actual) if actual == supported => T::deserialize(header).map_err(to_format_error),
        Some(actual) if actual > supported => Err(ModelError::NewerFormat { actual, supported }),
        _ => Err(ModelError::Format(format!("its metadata has no `{key}` version"))),
    }
}

impl ModelFile {
    /// The file of `model`, whose network is `architecture` and is described by `spec`.
    pub fn new(architecture: &str, spec: &impl Serialize, model: &dyn crate::Model) -> Self {
        Self {
            architecture: architecture.into(),
            spec: serde_json::to_value(spec).expect("a spec is plain data"),
            card: model.card().clone(),
            tensors: model.parameters().tensors(),
        }
    }

    /// Reads a file of at most 2 GiB.
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        let file = std::fs::File::open(path).map_err(ModelError::io(path))?;
        if file.metadata().map_err(ModelError::io(path))?.len() > MAX_BYTES {
            let cause = ModelError::Format("its size exceeds the limit of 2 GiB".into());
            return Err(ModelError::in_file(path)(cause));
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(ModelError::io(path))?;
        Self::from_bytes(&bytes).map_err(ModelError::in_file(path))
    }

    /// Reads a file in memory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        let (tensors, metadata) = read_safetensors(bytes)?;
        let Header { architecture, spec, card, .. } =
            parse_versioned_metadata(metadata, "format", FORMAT_VERSION)?;
        Ok(Self { architecture, spec, card, tensors })
    }

    /// The spec, if this is a file of `architecture`.
    pub fn spec<T: DeserializeOwned>(&self, architecture: &str) -> Result<T, ModelError> {
        let message = format!("the model is `{}`, not `{architecture}`", self.architecture);
        crate::require(self.architecture == architecture, message)?;
        T::deserialize(&self.spec).map_err(to_format_error)
    }

    /// Copies the weights into `parameters`, and returns the spec.
    pub fn load_into<T: DeserializeOwned>(
        &self,
        architecture: &str,
        parameters: &crate::Parameters,
    ) -> Result<T, ModelError> {
        let spec = self.spec(architecture)?;
        crate::copy_tensors(&parameters.tensors(), &self.tensors, |name| Some(name))?;
        Ok(spec)
    }

    /// The bytes of the file. Equal models give equal bytes.
    pub fn to_bytes(&self, storage: Storage) -> Vec<u8> {
        let header = Header {
            format: FORMAT_VERSION,
            architecture: self.architecture.clone(),
            spec: self.spec.clone(),
            card: self.card.clone(),
        };
        let header = serde_json::to_string(&header).expect("the header is plain data");
        write_safetensors(&storage.convert(&self.tensors), header)
    }

    /// Writes the file atomically.
    pub fn write(&self, path: &Path, storage: Storage) -> Result<(), ModelError> {
        write_atomically(path, &self.to_bytes(storage))
    }
}
