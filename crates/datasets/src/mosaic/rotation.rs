//! Rotation of a mosaic together with its boxes.

use passant_metrics::{Corners, GroundTruthBox};

use super::{LabelledImage, clip_box};
use crate::augment::rotate_image;

/// Rotates clockwise about the centre.
pub(super) fn rotate_labelled_image((image, boxes): LabelledImage, degrees: f32) -> LabelledImage {
    let size = [image.width(), image.height()].map(|side| side as f32);
    let (sin, cos) = degrees.to_radians().sin_cos();
    let rotate_corners = |[x0, y0, x1, y1]: Corners, is_region: bool| {
        let (x, y) = (x0.midpoint(x1) - size[0] / 2.0, y0.midpoint(y1) - size[1] / 2.0);
        let centre = [x * cos - y * sin + size[0] / 2.0, x * sin + y * cos + size[1] / 2.0];
        // A person fills about the inscribed ellipse of a box, and an ignored region all of it.
        let combine = |a: f32, b: f32| if is_region { a.abs() + b.abs() } else { a.hypot(b) };
        let (width, height) = (x1 - x0, y1 - y0);
        let sides = [combine(width * cos, height * sin), combine(width * sin, height * cos)];
        std::array::from_fn(|i| centre[i % 2] + [-0.5, 0.5][i / 2] * sides[i % 2])
    };
    let rotate_box = |truth: GroundTruthBox| {
        let corners = rotate_corners(truth.corners, truth.ignore);
        let head = truth.head.map(|head| rotate_corners(head, false));
        clip_box(GroundTruthBox { corners, head, ..truth }, [0.0, 0.0, size[0], size[1]])
    };
    (rotate_image(&image, -degrees), boxes.into_iter().filter_map(rotate_box).collect())
}
