#![doc = include_str!("../README.md")]

mod budget;
mod caption;
mod colour;
mod content;
mod draw;
mod encode;
mod error;
mod exif;
mod formats;
mod frames;
mod preprocess;
mod region;
mod render;

pub use budget::{Opened, PixelBudget};
pub use caption::Caption;
pub use content::{Content, PREFIX_BYTES, classify, has_image_extension};
pub use draw::Grid;
pub use encode::{Encoding, compress, encode, to_jpeg};
pub use error::ImageError;
pub use frames::{Frame, FrameReader, MAX_PIXELS, decode, open, read_dimensions};
pub use image::imageops::flip_horizontal_in_place as mirror;
pub use image::{Rgb, RgbImage};
pub use preprocess::{Filter, Preprocess, resize};
pub use region::{PixelBox, paste};
