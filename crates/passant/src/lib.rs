#![cfg_attr(feature = "builtin", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "builtin"), doc = env!("CARGO_PKG_DESCRIPTION"))]

mod annotate;
mod clip;
mod crop_regions;
mod describer;
mod detection;
pub mod evaluation;
mod evidence;
pub mod input;
mod models;
mod orientation;
pub mod output;
mod pairing;
mod person_detection;
mod photo;
pub mod pipeline;
mod result;
mod vocabulary;

pub use annotate::annotate;
pub use clip::{Clip, Track};
pub use describer::{Crop, Describer, Prepared, Preparer};
pub use detection::DetectionOptions;
pub use models::AnyModel;
pub use passant_datasets::Task;
pub use passant_detect::{Detr, Subject};
pub use passant_imaging::{ImageError, PixelBox, RgbImage, decode, open};
pub use passant_nn::{Arithmetic, Hub, Model, ModelError};
pub use passant_video as video;
pub use person_detection::PersonDetection;
pub use photo::PersonCrops;
pub use result::{Age, Gender, GenderLabel, Origin, Person, Record};
pub use tch::Device;
