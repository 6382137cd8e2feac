//! The boxes of one detected person.

use passant_metrics::{Corners, area, intersection};

/// One person's boxes in an image.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PersonDetection {
    /// The body.
    pub body: Option<Corners>,
    /// The face.
    pub face: Option<Corners>,
    /// The head, whether or not the face is visible.
    pub head: Option<Corners>,
    /// A detector's confidence in the body, or else in the face.
    pub score: Option<f32>,
    /// The clockwise quarter turns by which the image is rotated from upright.
    pub quarter_turns: u8,
}

impl PersonDetection {
    /// The body, or else the face.
    pub fn corners(&self) -> Corners {
        self.body.or(self.face).unwrap_or_default()
    }

    /// Applies `transform` to each box, and drops those for which it returns `None`.
    pub(crate) fn filter_map_boxes(self, transform: impl Fn(Corners) -> Option<Corners>) -> Self {
        let [body, face, head] =
            [self.body, self.face, self.head].map(|corners| transform(corners?));
        Self { body, face, head, ..self }
    }

    /// Within an image of `size`. A box that lies outside it is dropped.
    pub(crate) fn clipped(self, size: [f32; 2]) -> Self {
        self.filter_map_boxes(|corners| {
            Some(intersection(corners, [0.0, 0.0, size[0], size[1]])).filter(|&c| area(c) > 0.0)
        })
    }
}
