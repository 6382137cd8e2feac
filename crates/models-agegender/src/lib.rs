#![cfg_attr(feature = "builtin", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "builtin"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod attention;
mod block;
mod config;
mod csc;
mod distribution;
mod explain;
mod interval;
mod lfgf;
mod loss;
mod model;
mod network;

pub use config::{AgeHead, Downsample, ScgnetConfig, Stem};
pub use explain::Explanation;
pub use model::{Prediction, Scgnet};
pub use passant_datasets::View;
pub use passant_imaging as imaging;
pub use passant_nn as nn;
pub use tch;

/// The usual initialisation of a transformer's linear layers.
const TOKEN_INIT: passant_nn::Init = passant_nn::Init::Normal(0.02);

/// The network's age output is `(years - AGE_CENTRE) / AGE_SCALE`. Model files depend on both.
const AGE_CENTRE: f32 = 35.0;
const AGE_SCALE: f32 = 20.0;
const MAX_AGE_YEARS: f32 = 120.0;
