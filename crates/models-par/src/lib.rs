#![cfg_attr(feature = "builtin", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "builtin"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod aiim;
mod attribute;
mod config;
mod explain;
mod ffm;
mod head;
mod loss;
mod model;
mod msem;
mod network;
mod thresholds;

pub use attribute::{Attribute, Prediction};
pub use config::{RmfaConfig, Voting};
pub use model::Rmfa;
pub use passant_imaging as imaging;
pub use passant_nn as nn;
pub use tch;
pub use thresholds::ThresholdSet;
