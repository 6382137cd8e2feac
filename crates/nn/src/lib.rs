#![doc = include_str!("../README.md")]

mod backbones;
mod card;
mod conv;
mod error;
mod hub;
mod linear;
mod model;
mod model_file;
mod norm;
mod packed_cache;
mod parameters;
mod tensors;

pub use backbones::{Backbone, BackboneKind};
pub use card::{Measurement, ModelCard};
pub use conv::{Conv, ConvNorm, ConvShape};
pub use error::{ModelError, require};
pub use hub::Hub;
pub use linear::Linear;
pub use model::{Loss, Mode, Model, compute_distillation_bce, infer, normalise, sigmoid};
pub use model_file::{FORMAT_VERSION, ModelFile, Storage, parse_versioned_metadata};
pub use norm::{BatchNorm, LayerNorm};
pub use parameters::{Init, Parameters, Scope, copy_tensors};
pub use passant_ops::{Activation, Arithmetic, Fusion, InstructionSet};
pub use passant_sys::Shared;
pub use tch;
pub use tensors::{
    Tensors, is_finite, read_safetensors, to_array, to_grid, to_tensor, write_atomically,
    write_safetensors,
};
