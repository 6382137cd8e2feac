//! Encodes JPEG and PNG.

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use crate::{ImageError, RgbImage};

/// An output file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Baseline JPEG.
    Jpeg {
        /// From 1 to 100.
        quality: u8,
    },
    /// 8-bit RGB PNG.
    Png,
}

/// The bytes of a file that holds `image`.
pub fn encode(image: &RgbImage, encoding: Encoding) -> Result<Vec<u8>, ImageError> {
    let (mut bytes, (width, height), rgb) =
        (Vec::new(), image.dimensions(), ExtendedColorType::Rgb8);
    let result = match encoding {
        Encoding::Jpeg { quality } => JpegEncoder::new_with_quality(&mut bytes, quality)
            .write_image(image, width, height, rgb),
        Encoding::Png => PngEncoder::new(&mut bytes).write_image(image, width, height, rgb),
    };
    result.map(|()| bytes).map_err(|error| ImageError::Encoding(error.to_string()))
}

/// The bytes of a JPEG file. Panics on a side of 0, or above JPEG's limit of 65,535.
pub fn to_jpeg(image: &RgbImage) -> Vec<u8> {
    encode(image, Encoding::Jpeg { quality: 85 }).expect("the image size is valid for JPEG")
}

/// `image` after a JPEG round trip at `quality`, from 1 to 100. Panics as [`to_jpeg`] does.
pub fn compress(image: &RgbImage, quality: u8) -> RgbImage {
    let bytes =
        encode(image, Encoding::Jpeg { quality }).expect("the image size is valid for JPEG");
    crate::decode(&bytes).expect("the encoder's output is valid")
}
