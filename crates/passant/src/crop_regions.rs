//! The regions of a person that the models receive, and which body parts are visible in them.

use passant_metrics::Corners;
use passant_models_agegender::ScgnetConfig;

use crate::PersonDetection;

/// A standing adult's height, in face box heights.
const HEIGHT_IN_FACE_HEIGHTS: f32 = 9.6;
/// A standing adult's height, in body box widths.
const HEIGHT_IN_BODY_WIDTHS: f32 = 2.6;
/// In pixels. A smaller face is less informative than the body.
const MIN_FACE_HEIGHT: f32 = 16.0;
/// In pixels. A smaller body is not described.
const MIN_BODY_HEIGHT: f32 = 32.0;

/// The part of the body that shows an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyPart {
    Head,
    Torso,
    /// Includes carried items.
    Legs,
    Feet,
}

/// How much of a body is in the image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BodyVisibility {
    pub has_head: bool,
    /// The visible fraction of the standing height, from the top.
    pub fraction: f32,
}

impl BodyVisibility {
    pub const FULL: Self = Self { has_head: true, fraction: 1.0 };

    pub fn is_visible(self, part: BodyPart) -> bool {
        match part {
            BodyPart::Head => self.has_head,
            BodyPart::Torso => self.fraction >= 0.3,
            BodyPart::Legs => self.fraction >= 0.65,
            BodyPart::Feet => self.fraction >= 0.85,
        }
    }
}

impl PersonDetection {
    /// The region for a model of whole people, with margins like PETA's, and its visibility.
    pub(crate) fn compute_body_region(
        &self,
        image_size: [f32; 2],
    ) -> Option<(Corners, BodyVisibility)> {
        let [x0, y0, x1, y1] = self.body?;
        let (width, height) = (x1 - x0, y1 - y0);
        let edge_tolerance = 0.02 * height + 2.0;
        let (at_top, at_bottom) = (y0 < edge_tolerance, y1 > image_size[1] - edge_tolerance);
        let standing_height = self.face.map_or(width * HEIGHT_IN_BODY_WIDTHS, |face| {
            (face[3] - face[1]) * HEIGHT_IN_FACE_HEIGHTS
        });
        let fraction = (height / standing_height).min(1.0);
        // A child or a seated person is short but fully visible. A head above a crowd is occluded.
        let is_occluded = self.face.is_some() && fraction < 0.5;
        let visibility = BodyVisibility {
            has_head: self.face.is_some() || !at_top || fraction > 0.85,
            fraction: if at_bottom || is_occluded { fraction } else { 1.0 },
        };
        let (centre, half_width) = (x0.midpoint(x1), (0.55 * width).max(0.21 * height));
        let region =
            [centre - half_width, y0 - 0.05 * height, centre + half_width, y1 + 0.03 * height];
        (height >= MIN_BODY_HEIGHT && visibility.is_visible(BodyPart::Torso))
            .then_some((region, visibility))
    }

    /// The region of the face for an age model with this `config`.
    pub(crate) fn compute_face_region(&self, config: &ScgnetConfig) -> Option<Corners> {
        let face = self.face.filter(|face| face[3] - face[1] >= MIN_FACE_HEIGHT)?;
        Some(config.expand_face_box(face))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_portrait_has_no_legs_but_a_whole_body_that_fills_the_frame_has_feet() {
        let list_visible_parts = |body, face| {
            let detection = PersonDetection { body: Some(body), face, ..<_>::default() };
            let (_, visibility) = detection.compute_body_region([300.0, 400.0]).unwrap();
            [BodyPart::Head, BodyPart::Torso, BodyPart::Legs, BodyPart::Feet]
                .map(|part| visibility.is_visible(part))
        };
        assert_eq!(
            list_visible_parts([20., 30., 280., 400.], Some([110., 60., 190., 160.])),
            [true, true, false, false]
        );
        assert_eq!(list_visible_parts([80., 0., 220., 400.], None), [true; 4]);
        assert_eq!(list_visible_parts([80., 0., 220., 200.], None), [false, true, true, true]);
    }
}
