//! The recipe that turns a crop into a network's input.

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use serde::{Deserialize, Serialize};

use crate::RgbImage;

/// A resampling filter. Both widen when shrinking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    /// A triangle: Pillow's `BILINEAR`.
    Bilinear,
    /// Catmull-Rom.
    Bicubic,
}

/// The input that a model expects. It is stored in the model file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preprocess {
    /// The crop is stretched to this width.
    pub width: u32,
    /// The crop is stretched to this height.
    pub height: u32,
    /// The filter that stretches it.
    pub filter: Filter,
    /// Subtracted from red, green and blue in 0 to 1.
    pub mean: [f32; 3],
    /// Divides them afterwards.
    pub std: [f32; 3],
}

impl Preprocess {
    /// Bilinear resizing and ImageNet's statistics, which the pretrained backbones expect.
    pub fn imagenet(width: u32, height: u32) -> Self {
        let (mean, std) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        Self { width, height, filter: Filter::Bilinear, mean, std }
    }

    /// Stretches `crop` to the model's size. Normalising happens on the model's device.
    pub fn resize(&self, crop: &RgbImage) -> RgbImage {
        resize(crop, self.width, self.height, self.filter)
    }
}

/// Stretches `image` to `width` by `height`. An image without pixels gives a black one.
pub fn resize(image: &RgbImage, width: u32, height: u32, filter: Filter) -> RgbImage {
    let filter = match filter {
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    let source = ImageRef::new(image.width(), image.height(), image, PixelType::U8x3)
        .expect("an RgbImage holds all its pixels");
    let mut target = Image::new(width, height, PixelType::U8x3);
    Resizer::new().resize(&source, &mut target, &options).expect("the pixel types are equal");
    RgbImage::from_raw(width, height, target.into_vec()).expect("the buffer has this size")
}
