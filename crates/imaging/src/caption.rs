//! Boxes and text on an image.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, ScaleFont, point};

use crate::{PixelBox, Rgb, RgbImage};

static FONT: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(dejavu::sans::regular()).expect("the font is valid"));

impl PixelBox {
    /// Draws the box's edge, `thickness` pixels inwards.
    pub fn outline(self, image: &mut RgbImage, thickness: f32, colour: Rgb<u8>) {
        let [x0, y0, x1, y1] = self.corners().map(f32::round);
        let edges = [
            [x0, y0, x1, y0 + thickness],
            [x0, y1 - thickness, x1, y1],
            [x0, y0, x0 + thickness, y1],
            [x1 - thickness, y0, x1, y1],
        ];
        edges.into_iter().flat_map(Self::new).for_each(|edge| edge.fill(image, colour));
    }
}

/// Lines of black text on a coloured plate.
pub struct Caption<'a> {
    /// From the top.
    pub lines: &'a [String],
    /// The height of a line, in pixels.
    pub height: f32,
}

impl Caption<'_> {
    /// The plate's width and height.
    pub fn size(&self) -> [f32; 2] {
        let font = FONT.as_scaled(self.height);
        let width = |line: &String| line.chars().map(|c| font.h_advance(font.glyph_id(c))).sum();
        let widest = self.lines.iter().map(width).fold(0.0, f32::max);
        [widest + self.height / 2.0, self.height * (self.lines.len() as f32 + 0.2)].map(f32::ceil)
    }

    /// Draws it with the plate's top left corner at `[x, y]`.
    pub fn draw(&self, image: &mut RgbImage, [x, y]: [f32; 2], plate: Rgb<u8>) {
        let (font, [width, height]) = (FONT.as_scaled(self.height), self.size());
        PixelBox::new([x, y, x + width, y + height])
            .into_iter()
            .for_each(|region| region.fill(image, plate));
        for (row, line) in self.lines.iter().enumerate() {
            let base = y + self.height * (row as f32 + 0.1) + font.ascent();
            let mut pen = point(x + self.height / 4.0, base.round());
            for id in line.chars().map(|c| font.glyph_id(c)) {
                if let Some(glyph) =
                    font.outline_glyph(id.with_scale_and_position(self.height, pen))
                {
                    let corner = glyph.px_bounds().min;
                    glyph.draw(|dx, dy, ink| {
                        let (x, y) = (
                            dx.wrapping_add_signed(corner.x as i32),
                            dy.wrapping_add_signed(corner.y as i32),
                        );
                        if let Some(Rgb(pixel)) = image.get_pixel_mut_checked(x, y) {
                            *pixel =
                                pixel.map(|value| (f32::from(value) * (1.0 - 1.2 * ink)) as u8);
                        }
                    });
                }
                pen.x += font.h_advance(id);
            }
        }
    }
}
