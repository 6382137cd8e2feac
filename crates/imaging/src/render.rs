//! Converts decoded samples to the sRGB colours that a viewer shows.

use image::{DynamicImage, ImageBuffer};

use crate::RgbImage;
use crate::colour::ColourSpace;

/// Samples as a file stores them, with the metadata that determines their appearance.
pub struct StoredImage {
    pub pixels: DynamicImage,
    pub colour_space: ColourSpace,
    /// Whether the colour samples are already multiplied by alpha.
    pub is_premultiplied: bool,
}

impl StoredImage {
    /// An image with straight alpha.
    pub fn new(pixels: impl Into<DynamicImage>, colour_space: ColourSpace) -> Self {
        Self { pixels: pixels.into(), colour_space, is_premultiplied: false }
    }

    /// Converts to sRGB, and composites over white.
    pub fn render(mut self) -> RgbImage {
        if matches!(self.colour_space, ColourSpace::Srgb) {
            expand_unscaled_samples(&mut self.pixels);
        }
        let alpha = extract_alpha(&self.pixels);
        let mut image = self.colour_space.convert_to_srgb(self.pixels);
        for (pixel, alpha) in image.as_chunks_mut::<3>().0.iter_mut().zip(alpha) {
            let weight = if self.is_premultiplied { 255 } else { u32::from(alpha) };
            let background = 255 * u32::from(255 - alpha);
            *pixel = pixel
                .map(|value| ((u32::from(value) * weight + background + 127) / 255).min(255) as u8);
        }
        image
    }
}

/// Interleaved samples with 1 to 4 channels: grey or RGB, then optionally alpha.
pub enum Samples {
    U8(Vec<u8>),
    U16(Vec<u16>),
}

impl Samples {
    /// `None` if there are too few samples for the size.
    pub fn into_image(self, [width, height]: [u32; 2], channels: usize) -> Option<DynamicImage> {
        use DynamicImage::*;
        Some(match (self, channels) {
            (Self::U8(data), 1) => ImageLuma8(ImageBuffer::from_raw(width, height, data)?),
            (Self::U8(data), 2) => ImageLumaA8(ImageBuffer::from_raw(width, height, data)?),
            (Self::U8(data), 3) => ImageRgb8(ImageBuffer::from_raw(width, height, data)?),
            (Self::U8(data), 4) => ImageRgba8(ImageBuffer::from_raw(width, height, data)?),
            (Self::U16(data), 1) => ImageLuma16(ImageBuffer::from_raw(width, height, data)?),
            (Self::U16(data), 2) => ImageLumaA16(ImageBuffer::from_raw(width, height, data)?),
            (Self::U16(data), 3) => ImageRgb16(ImageBuffer::from_raw(width, height, data)?),
            (Self::U16(data), 4) => ImageRgba16(ImageBuffer::from_raw(width, height, data)?),
            _ => return None,
        })
    }
}

/// Scales a sample whose maximum is `max_value` to 16 bits, saturating.
pub fn scale_to_16_bits(sample: u16, max_value: u16) -> u16 {
    let max_value = u32::from(max_value);
    ((u32::from(sample) * 65535 + max_value / 2) / max_value).min(65535) as u16
}

/// The 8-bit alpha of each pixel, or nothing if there is no alpha channel.
fn extract_alpha(pixels: &DynamicImage) -> Vec<u8> {
    let colour_type = pixels.color();
    let channels = usize::from(colour_type.channel_count());
    match pixels.as_flat_samples_u16() {
        _ if !colour_type.has_alpha() => Vec::new(),
        Some(flat) => flat
            .samples
            .chunks_exact(channels)
            .map(|pixel| (pixel[channels - 1] >> 8) as u8)
            .collect(),
        None => pixels.as_bytes().chunks_exact(channels).map(|pixel| pixel[channels - 1]).collect(),
    }
}

/// Industrial and infrared cameras write 8, 10 or 12-bit values into 16-bit samples without
/// scaling them, and without metadata that says so. Read at 16 bits, they are nearly black.
fn expand_unscaled_samples(pixels: &mut DynamicImage) {
    let channels = usize::from(pixels.color().channel_count());
    let colour_channels = channels - usize::from(pixels.color().has_alpha());
    let samples: &mut [u16] = match pixels {
        DynamicImage::ImageLuma16(image) => image,
        DynamicImage::ImageLumaA16(image) => image,
        DynamicImage::ImageRgb16(image) => image,
        DynamicImage::ImageRgba16(image) => image,
        _ => return,
    };
    let colours = || samples.chunks_exact(channels).flat_map(|pixel| &pixel[..colour_channels]);
    let fits = |max_value: &u16| colours().all(|sample| sample <= max_value);
    // Multiples of 257 are 8-bit values that were scaled correctly, so that image is really dark.
    if let Some(max_value) = [255, 1023, 4095].into_iter().find(fits)
        && colours().any(|sample| sample % 257 != 0)
    {
        samples.iter_mut().for_each(|sample| *sample = scale_to_16_bits(*sample, max_value));
    }
}
