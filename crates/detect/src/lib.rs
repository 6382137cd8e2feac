#![cfg_attr(feature = "builtin", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "builtin"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod assignment;
mod candidate;
mod config;
mod detail;
mod detr;
mod loss;
mod model;
mod neck;
mod network;
mod nms;
mod orientation;
mod pyramid;
mod search;

pub use candidate::Candidate;
pub use config::{DetectorConfig, Neck};
pub use detr::Detr;
pub use model::Detector;
pub use nms::MAX_DETECTIONS;
pub use orientation::count_orientation_votes;
pub use passant_imaging as imaging;
pub use passant_metrics::{Detection, Subject};
pub use passant_nn as nn;
pub use search::merge_candidates;
pub use tch;
