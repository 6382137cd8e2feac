#![doc = include_str!("../README.md")]

mod audit;
mod augment;
mod csv_table;
mod dataset;
mod duplicates;
mod error;
mod given_boxes;
mod image_paths;
mod loader;
mod mat;
mod mosaic;
pub mod mot;
mod options;
mod prefetch;
mod readers;
mod splits;
mod text;

pub use audit::Audit;
pub use augment::Augment;
pub use dataset::{Column, Dataset, Sample, Source, Split, Task};
pub use error::DataError;
pub use given_boxes::GivenBoxes;
pub use loader::{Batch, Loader, Plan};
pub use options::{Options, Protocol, View};
pub use passant_imaging as imaging;
pub use prefetch::Prefetch;
pub use readers::split_words;
pub use text::read_text;
