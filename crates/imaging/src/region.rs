//! Boxes in an image.

use crate::{ImageError, Rgb, RgbImage};

/// A box in pixels of the upright image. It may overhang; using it clips it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PixelBox([f32; 4]);

impl PixelBox {
    /// Checks `[x0, y0, x1, y1]`. Inverted boxes, and boxes in fractions of 1, are refused.
    pub fn new(corners: [f32; 4]) -> Result<Self, ImageError> {
        let [x0, y0, x1, y1] = corners;
        if !(corners.iter().all(|value| value.is_finite()) && x0 < x1 && y0 < y1) {
            Err(ImageError::InvertedBox(corners))
        } else if corners.iter().all(|value| (0.0..=1.0).contains(value)) {
            Err(ImageError::FractionalBox(corners))
        } else {
            Ok(Self(corners))
        }
    }

    /// `[x0, y0, x1, y1]`.
    pub fn corners(self) -> [f32; 4] {
        self.0
    }

    /// The smallest box that holds both.
    pub fn union(self, other: Self) -> Self {
        let (a, b) = (self.0, other.0);
        Self([a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])
    }

    /// Copies out every pixel that the box touches.
    pub fn crop(self, image: &RgbImage) -> Result<RgbImage, ImageError> {
        let (width, height) = image.dimensions();
        let [x0, y0, x1, y1] = self.clipped(image);
        if x0 == x1 || y0 == y1 {
            return Err(ImageError::BoxOutside { corners: self.0, width, height });
        }
        let rows = image.chunks(3 * width as usize).take(y1 as usize).skip(y0 as usize);
        let pixels =
            rows.map(|row| &row[3 * x0 as usize..3 * x1 as usize]).collect::<Vec<_>>().concat();
        Ok(RgbImage::from_raw(x1 - x0, y1 - y0, pixels).expect("the rows have this size"))
    }

    /// Paints over every pixel that the box touches.
    pub fn fill(self, image: &mut RgbImage, colour: Rgb<u8>) {
        let [x0, y0, x1, y1] = self.clipped(image);
        for y in y0..y1 {
            (x0..x1).for_each(|x| image.put_pixel(x, y, colour));
        }
    }

    fn clipped(self, image: &RgbImage) -> [u32; 4] {
        let [x0, y0, x1, y1] = self.0;
        let x = |value: f32| (value as u32).min(image.width());
        let y = |value: f32| (value as u32).min(image.height());
        [x(x0), y(y0), x(x1.ceil()), y(y1.ceil())]
    }
}

/// Copies `part` onto `canvas` with its first pixel at `[x, y]`. Panics if it does not fit.
pub fn paste(canvas: &mut RgbImage, part: &RgbImage, [x, y]: [u32; 2]) {
    assert!(x + part.width() <= canvas.width() && y + part.height() <= canvas.height());
    let line = 3 * canvas.width() as usize;
    for (to, from) in
        canvas.chunks_mut(line).skip(y as usize).zip(part.chunks(3 * part.width() as usize))
    {
        to[3 * x as usize..][..from.len()].copy_from_slice(from);
    }
}
