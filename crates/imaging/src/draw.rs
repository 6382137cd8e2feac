//! Images with overlays, for explanations.

use image::imageops::{self, FilterType};
use image::{GrayImage, Luma};

use crate::{Filter, Rgb, RgbImage, resize};

/// The longer side of an image with an overlay.
const SIDE: u32 = 512;

/// Values that lie evenly over a whole image.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    /// The number of values in a row.
    pub width: usize,
    /// Row by row. Drawing panics unless there is a whole row.
    pub values: Vec<f32>,
}

impl Grid {
    /// Draws the values that are above both 0 and the median over `image`, from clear through red
    /// to yellow at the largest. Attention is positive everywhere, and would otherwise cover it all.
    pub fn heat_map(&self, image: &RgbImage) -> RgbImage {
        let mut sorted = self.values.clone();
        sorted.sort_by(f32::total_cmp);
        let floor = sorted[(sorted.len() - 1) / 2].max(0.0);
        let range = (sorted[sorted.len() - 1] - floor).max(f32::MIN_POSITIVE);
        self.blend(
            image,
            FilterType::CatmullRom,
            |value| (value - floor) / range,
            |heat| ([255.0, 510.0 * (heat - 0.5).max(0.0), 0.0], 0.7 * heat),
        )
    }

    /// Tints the cells of positive values red, and those of negative values blue.
    pub fn signs(&self, image: &RgbImage) -> RgbImage {
        let level = |value: f32| if value == 0.0 { 0.5 } else { f32::from(value > 0.0) };
        self.blend(image, FilterType::Nearest, level, |level| match level {
            0.75.. => ([255.0, 40.0, 0.0], 0.5),
            ..0.25 => ([0.0, 110.0, 255.0], 0.5),
            _ => ([0.0; 3], 0.0),
        })
    }

    /// `level` maps a value into 0 to 1, and `paint` a level to a colour and its opacity.
    fn blend(
        &self,
        image: &RgbImage,
        filter: FilterType,
        level: impl Fn(f32) -> f32,
        paint: impl Fn(f32) -> ([f32; 3], f32),
    ) -> RgbImage {
        let longer = image.width().max(image.height()).max(1);
        let [width, height] = [image.width(), image.height()]
            .map(|side| (u64::from(side) * u64::from(SIDE) / u64::from(longer)).max(1) as u32);
        let cell =
            |x, y| Luma([(255.0 * level(self.values[y as usize * self.width + x as usize])) as u8]);
        let cells =
            GrayImage::from_fn(self.width as u32, (self.values.len() / self.width) as u32, cell);
        let mut canvas = resize(image, width, height, Filter::Bicubic);
        for (pixel, level) in
            canvas.pixels_mut().zip(imageops::resize(&cells, width, height, filter).iter())
        {
            let (colour, opacity) = paint(f32::from(*level) / 255.0);
            *pixel = Rgb([0, 1, 2]
                .map(|c| (f32::from(pixel[c]) * (1.0 - opacity) + colour[c] * opacity) as u8));
        }
        canvas
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlays_colour_only_the_cells_that_they_should() {
        let image = RgbImage::from_pixel(30, 60, Rgb([100, 100, 100]));
        let grid = Grid { width: 1, values: vec![2.0, 0.0, 0.0, -1.0] };
        let (heat, signs) = (grid.heat_map(&image), grid.signs(&image));
        assert_eq!(heat.dimensions(), (256, 512));
        assert!(heat[(9, 9)][0] > 200 && heat[(9, 500)] == Rgb([100; 3]));
        assert!(
            signs[(9, 9)][0] > 170 && signs[(9, 256)] == Rgb([100; 3]) && signs[(9, 500)][2] > 170
        );
    }
}
