//! Data augmentation of training images.

use passant_imaging::{PixelBox, Preprocess, Rgb, RgbImage, compress, resize};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

/// The papers' augmentations, and simulated camera degradation. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Augment {
    /// Before resizing, crop up to this fraction off the width and off the height.
    pub crop: f32,
    /// After resizing, pad with this many black pixels and crop back to size at random.
    pub pad: u16,
    /// Flip half of the images horizontally.
    pub flip: bool,
    /// Change brightness and contrast by up to this fraction. Hue stays, since colours are labels.
    pub light: f32,
    /// The fraction of images in which a rectangle is replaced by noise (Zhong et al., 2020).
    pub erase: f32,
    /// Rotate by up to this many degrees in either direction.
    pub turn: u8,
    /// In half of the images, widen the field of view by up to this fraction. The border
    /// replicates the edge pixels.
    pub zoom_out: f32,
    /// The fraction of images that are downscaled up to eightfold. Half of those are then
    /// JPEG-compressed.
    pub degrade: f32,
    /// The fraction of images converted to greyscale. It does not suit labels that are colours.
    pub grey: f32,
}

impl Augment {
    /// The name of the first fraction that is not from 0 to 1, if there is one.
    pub fn out_of_range(&self) -> Option<&'static str> {
        let fractions = [
            ("crop", self.crop),
            ("light", self.light),
            ("erase", self.erase),
            ("zoom_out", self.zoom_out),
            ("degrade", self.degrade),
            ("grey", self.grey),
        ];
        fractions.into_iter().find(|(_, value)| !(0.0..=1.0).contains(value)).map(|(name, _)| name)
    }

    /// Returns one random augmentation of `source`, at the size of `preprocess`.
    pub fn apply(
        &self,
        source: &RgbImage,
        preprocess: &Preprocess,
        rng: &mut impl Rng,
    ) -> RgbImage {
        let cropped = (self.crop > 0.0).then(|| self.crop_randomly(source, rng)).flatten();
        let mut image =
            self.shift_and_flip(&preprocess.resize(cropped.as_ref().unwrap_or(source)), rng);
        // A disabled augmentation draws no random number, so that a resumed run repeats exactly.
        let degrees =
            if self.turn > 0 { f32::from(self.turn) * rng.random_range(-1.0..1.0) } else { 0.0 };
        if self.zoom_out > 0.0 && rng.random() {
            image = warp_image(&image, degrees, 1.0 + self.zoom_out * rng.random::<f32>());
        } else if self.turn > 0 {
            image = rotate_image(&image, degrees);
        }
        self.relight(&mut image, rng);
        if self.degrade > 0.0 && rng.random::<f32>() < self.degrade {
            image = degrade_image(&image, preprocess, rng);
        }
        if self.grey > 0.0 && rng.random::<f32>() < self.grey {
            image.pixels_mut().for_each(|pixel| *pixel = convert_to_grey(*pixel));
        }
        if rng.random::<f32>() < self.erase {
            erase_rectangle(&mut image, rng);
        }
        image
    }

    fn crop_randomly(&self, image: &RgbImage, rng: &mut impl Rng) -> Option<RgbImage> {
        let [(x0, x1), (y0, y1)] = [image.width(), image.height()].map(|side| {
            let removed = side as f32 * self.crop * rng.random::<f32>();
            let start = removed * rng.random::<f32>();
            (start, start + side as f32 - removed)
        });
        PixelBox::new([x0, y0, x1, y1]).ok()?.crop(image).ok()
    }

    fn shift_and_flip(&self, image: &RgbImage, rng: &mut impl Rng) -> RgbImage {
        let pad = i32::from(self.pad);
        let [dx, dy] = [(); 2].map(|()| rng.random_range(-pad..=pad));
        let is_flipped = self.flip && rng.random();
        RgbImage::from_fn(image.width(), image.height(), |x, y| {
            let x = if is_flipped { image.width() - 1 - x } else { x };
            let source =
                image.get_pixel_checked(x.wrapping_add_signed(dx), y.wrapping_add_signed(dy));
            source.copied().unwrap_or(Rgb([0, 0, 0]))
        })
    }

    /// Jitters the brightness and contrast of `image` by up to `self.light`.
    pub(crate) fn relight(&self, image: &mut RgbImage, rng: &mut impl Rng) {
        if self.light == 0.0 {
            return;
        }
        let [brightness, contrast] =
            [(); 2].map(|()| 1.0 + self.light * rng.random_range(-1.0..1.0));
        let mean = image.iter().map(|&v| u64::from(v)).sum::<u64>() as f32 / image.len() as f32;
        let lookup_table: [u8; 256] = std::array::from_fn(|v| {
            ((mean + (v as f32 - mean) * contrast) * brightness).round() as u8
        });
        image.iter_mut().for_each(|value| *value = lookup_table[usize::from(*value)]);
    }
}

/// Rotates `image` anticlockwise about its centre. The corners replicate the nearest edge.
pub(crate) fn rotate_image(image: &RgbImage, degrees: f32) -> RgbImage {
    warp_image(image, degrees, 1.0)
}

/// Rotates `image` about its centre and shrinks it by the factor `zoom_out`, with bilinear sampling.
fn warp_image(image: &RgbImage, degrees: f32, zoom_out: f32) -> RgbImage {
    let [width, height] = [image.width(), image.height()].map(|side| side as i32);
    let [sin, cos] = <[f32; 2]>::from(degrees.to_radians().sin_cos()).map(|v| v * zoom_out);
    let centre = [width, height].map(|side| (side - 1) as f32 / 2.0);
    let pixels = image.as_raw().as_chunks::<3>().0;
    let mut warped = image.clone();
    for (x, y, pixel) in warped.enumerate_pixels_mut() {
        let (x, y) = (x as f32 - centre[0], y as f32 - centre[1]);
        // Source coordinates are fixed-point, in 256ths of a pixel.
        let to_fixed_point =
            |value: f32, side: i32| ((value * 256.0 + 0.5) as i32).clamp(0, (side - 1) * 256);
        let source_x = to_fixed_point(x * cos - y * sin + centre[0], width);
        let source_y = to_fixed_point(x * sin + y * cos + centre[1], height);
        // Each channel has 16 bits of one integer, so all three are interpolated together.
        let read_pixel = |x: i32, y: i32| {
            let [r, g, b] = pixels[((y >> 8) * width + (x >> 8)) as usize].map(u64::from);
            r | g << 16 | b << 32
        };
        let interpolate = |a: u64, b: u64, coordinate: i32| {
            let weight = coordinate as u64 % 256;
            (a * (256 - weight) + b * weight + 0x80_0080_0080) >> 8 & 0xFF_00FF_00FF
        };
        let sample_row =
            |y: i32| interpolate(read_pixel(source_x, y), read_pixel(source_x + 255, y), source_x);
        let packed = interpolate(sample_row(source_y), sample_row(source_y + 255), source_y);
        *pixel = Rgb([packed, packed >> 16, packed >> 32].map(|channel| channel as u8));
    }
    warped
}

/// The luma of BT.601.
pub(crate) fn convert_to_grey(Rgb([r, g, b]): Rgb<u8>) -> Rgb<u8> {
    Rgb([((77 * u32::from(r) + 150 * u32::from(g) + 29 * u32::from(b)) >> 8) as u8; 3])
}

/// Simulates a distant subject: low resolution, and JPEG artefacts in half of the images.
fn degrade_image(image: &RgbImage, preprocess: &Preprocess, rng: &mut impl Rng) -> RgbImage {
    let scale = 0.5f32.powf(rng.random_range(0.0..3.0));
    let [width, height] =
        [image.width(), image.height()].map(|side| (side as f32 * scale).ceil() as u32);
    let mut downscaled = resize(image, width, height, preprocess.filter);
    if rng.random() {
        downscaled = compress(&downscaled, rng.random_range(40..95));
    }
    preprocess.resize(&downscaled)
}

/// Fills 2% to 25% of `image` with noise, at an aspect ratio of up to 3.
fn erase_rectangle(image: &mut RgbImage, rng: &mut impl Rng) {
    let area = rng.random_range(0.02f32..0.25);
    let aspect = 3f32.powf(rng.random_range(-1.0..1.0));
    let mut draw_range = |side: u32, fraction: f32| {
        let length = (side as f32 * fraction.sqrt()) as u32;
        let start = rng.random_range(0..=side - length);
        start..start + length
    };
    let (columns, rows) =
        (draw_range(image.width(), area * aspect), draw_range(image.height(), area / aspect));
    for y in rows {
        columns.clone().for_each(|x| image.put_pixel(x, y, Rgb(rng.random())));
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    fn create_checkerboard() -> RgbImage {
        RgbImage::from_fn(64, 64, |x, y| Rgb([(x + y) as u8 % 2 * 200, 4 * x as u8, 90]))
    }

    #[test]
    fn rotation_by_90_degrees_moves_pixels_without_interpolation() {
        let image = create_checkerboard();
        assert_eq!(rotate_image(&image, 90.0)[(5, 9)], image[(63 - 9, 5)]);
    }

    #[test]
    fn greyscale_uses_bt601_weights() {
        let actual = [[255; 3], [0, 255, 0]].map(|pixel| convert_to_grey(Rgb(pixel)));
        assert_eq!(actual, [Rgb([255; 3]), Rgb([149; 3])]);
    }

    #[test]
    fn degradation_keeps_colour_and_removes_detail() {
        let (image, rng) = (create_checkerboard(), &mut ChaCha8Rng::seed_from_u64(0));
        for _ in 0..20 {
            let actual = degrade_image(&image, &Preprocess::imagenet(64, 64), rng)[(32, 32)];
            assert!(actual[0].abs_diff(100) < 70 && actual[1].abs_diff(128) < 40, "{actual:?}");
        }
    }

    #[test]
    fn zoom_out_shrinks_half_of_the_images_and_replicates_the_edge() {
        let (image, rng) = (create_checkerboard(), &mut ChaCha8Rng::seed_from_u64(0));
        let augment = Augment { zoom_out: 1.0, ..Augment::default() };
        let mut unchanged_count = 0;
        for _ in 0..100 {
            let actual = augment.apply(&image, &Preprocess::imagenet(64, 64), rng);
            unchanged_count += usize::from(actual == image);
            // Green is 4 x: column 40 reads a source column from 40 to 48.5.
            assert!((160..=194).contains(&actual[(40, 32)][1]));
            assert_eq!(actual[(63, 32)][1], 252);
        }
        assert!((35..=65).contains(&unchanged_count), "{unchanged_count}");
    }
}
