//! Tensors to and from safetensors files and arrays.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use indexmap::IndexMap;
use ndarray::{Array2, ArrayView2};
use passant_imaging::Grid;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use tch::{Device, Kind, Tensor};

use crate::ModelError;

/// Tensors by name.
pub type Tensors = IndexMap<String, Tensor>;

/// The one metadata entry of our files. With several, their order would vary between runs.
const METADATA_KEY: &str = "passant";

/// Reads every tensor as f32 on the CPU, and the file's `passant` metadata entry if it has one.
pub fn read_safetensors(bytes: &[u8]) -> Result<(Tensors, Option<String>), ModelError> {
    let to_format_error =
        |error| ModelError::Format(format!("it is truncated, or not safetensors ({error})"));
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(to_format_error)?;
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(to_format_error)?.iter() {
        let kind = match view.dtype() {
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::I64 => Kind::Int64,
            other => {
                return Err(ModelError::Format(format!(
                    "the tensor `{name}` has the unsupported dtype {other}"
                )));
            }
        };
        // safetensors has checked that the data is as long as the shape says.
        let shape: Vec<_> = view.shape().iter().map(|&size| size as i64).collect();
        let tensor = Tensor::f_from_data_size(view.data(), &shape, kind)
            .map_err(|_| ModelError::Format(format!("the tensor `{name}` has an invalid shape")))?;
        tensors.insert(name.into(), tensor.to_kind(Kind::Float));
    }
    tensors.sort_keys();
    Ok((tensors, header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY)).cloned()))
}

/// The bytes of a file that [`read_safetensors`] reads. Tensors that are not f16 are stored as f32.
pub fn write_safetensors(tensors: &Tensors, metadata: String) -> Vec<u8> {
    let encoded = tensors.values().map(|tensor| {
        let (kind, dtype) = match tensor.kind() {
            Kind::Half => (Kind::Half, Dtype::F16),
            _ => (Kind::Float, Dtype::F32),
        };
        let tensor = tensor.detach().to_device(Device::Cpu).to_kind(kind).contiguous();
        let mut bytes = vec![0; tensor.numel() * kind.elt_size_in_bytes()];
        tensor.copy_data_u8(&mut bytes, tensor.numel());
        (dtype, tensor.size().iter().map(|&size| size as usize).collect::<Vec<_>>(), bytes)
    });
    let encoded: Vec<_> = encoded.collect();
    let views = encoded.iter().map(|(dtype, shape, bytes)| {
        TensorView::new(*dtype, shape.clone(), bytes).expect("the bytes match the shape")
    });
    let metadata = HashMap::from([(METADATA_KEY.into(), metadata)]);
    safetensors::serialize(tensors.keys().zip(views), Some(metadata)).expect("the views are valid")
}

/// Replaces `path` atomically: after a crash or a full disk it holds either the old bytes or the
/// new. Two processes must not write one path at once.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), ModelError> {
    let temporary_path = path.with_added_extension("partial");
    let write = || {
        let mut file = std::fs::File::create(&temporary_path)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        std::fs::rename(&temporary_path, path)
    };
    write().map_err(ModelError::io(path)).inspect_err(|_| {
        // On a full disk this frees the space; if it fails, the first error is the one to report.
        let _ = std::fs::remove_file(&temporary_path);
    })
}

/// Whether no value is infinite or NaN.
pub fn is_finite(tensor: &Tensor) -> bool {
    tensor.sum(Kind::Double).double_value(&[]).is_finite()
}

/// Copies a `[rows, columns]` tensor into an array. Panics on another rank.
pub fn to_array(tensor: &Tensor) -> Array2<f32> {
    let (rows, columns) = tensor.size2().expect("a matrix");
    let flat = tensor.detach().to_device(Device::Cpu).to_kind(Kind::Float).reshape(-1);
    let values = Vec::try_from(flat).expect("a flat f32 tensor");
    Array2::from_shape_vec((rows as usize, columns as usize), values).expect("the sizes match")
}

/// Copies a tensor into a grid with rows of `width` values.
pub fn to_grid(tensor: &Tensor, width: i64) -> Grid {
    Grid {
        width: width as usize,
        values: to_array(&tensor.reshape([-1, width])).into_iter().collect(),
    }
}

/// Copies a matrix onto `device`.
pub fn to_tensor(array: ArrayView2<f32>, device: Device) -> Tensor {
    let values: Vec<_> = array.iter().copied().collect();
    Tensor::from_slice(&values).view([array.nrows() as i64, array.ncols() as i64]).to_device(device)
}
