//! One predicted box with what else its cell predicts.

use passant_metrics::{Corners, Detection, Subject, area};
use passant_nn::sigmoid;

use crate::network::{BOX_LENGTH, FULL_CELL_LENGTH, HEAD_OFFSET, ORIENTATION_OFFSET};

/// Boxes below this score are not decoded.
const MIN_CANDIDATE_SCORE: f32 = 0.05;
/// Head offsets are fractions of the body's sides, divided by this.
const OFFSET_UNIT: f32 = 0.2;
/// Head sides are fractions of this times the square root of the body's area.
const SIZE_UNIT: f32 = 0.3;

/// A detection of any score.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// What the box is around.
    pub subject: Subject,
    /// The box.
    pub corners: Corners,
    /// From 0 to 1.
    pub score: f32,
    /// A person's head, whether or not the face is visible, if the model predicts heads. It may
    /// lie outside the image.
    pub head: Option<Corners>,
    /// The logits that the scene is rotated clockwise by 0 to 3 quarter turns; zeros if the model
    /// does not predict them.
    pub(crate) orientation_logits: [f32; 4],
}

impl From<Detection> for Candidate {
    fn from(Detection { subject, corners, score }: Detection) -> Self {
        Self { subject, corners, score, head: None, orientation_logits: [0.0; 4] }
    }
}

impl From<Candidate> for Detection {
    fn from(Candidate { subject, corners, score, .. }: Candidate) -> Self {
        Self { subject, corners, score }
    }
}

impl Candidate {
    /// Applies `transform` to the box and to the head.
    pub fn map_boxes(self, transform: impl Fn(Corners) -> Corners) -> Self {
        Self { corners: transform(self.corners), head: self.head.map(&transform), ..self }
    }

    /// The candidates among the network outputs of one cell.
    pub(crate) fn decode_cell(cell: &[f32]) -> impl Iterator<Item = Self> {
        let boxes = cell[..HEAD_OFFSET].as_chunks::<BOX_LENGTH>().0.iter().zip(Subject::ALL);
        boxes.filter_map(|(&[logit, corners @ ..], subject)| {
            let score = Some(sigmoid(logit)).filter(|&score| score > MIN_CANDIDATE_SCORE)?;
            let mut candidate = Self::from(Detection { subject, corners, score });
            if cell.len() == FULL_CELL_LENGTH {
                let read_four = |offset: usize| std::array::from_fn(|i| cell[offset + i]);
                candidate.head = (subject == Subject::Person)
                    .then(|| decode_head(read_four(HEAD_OFFSET), corners));
                candidate.orientation_logits = read_four(ORIENTATION_OFFSET);
            }
            Some(candidate)
        })
    }
}

/// The offset of the centre of `head` from the middle of the top edge of `body`, then the
/// logarithms of its sides.
pub(crate) fn encode_head(head: Corners, body: Corners) -> [f32; 4] {
    let (origin, side) = ([body[0].midpoint(body[2]), body[1]], SIZE_UNIT * area(body).sqrt());
    let [x, y] = [0, 1].map(|axis| {
        (head[axis].midpoint(head[axis + 2]) - origin[axis])
            / (OFFSET_UNIT * (body[axis + 2] - body[axis]))
    });
    let [width, height] = [0, 1].map(|axis| ((head[axis + 2] - head[axis]) / side).ln());
    [x, y, width, height]
}

/// The inverse of [`encode_head`].
fn decode_head(code: [f32; 4], body: Corners) -> Corners {
    let (origin, side) = ([body[0].midpoint(body[2]), body[1]], SIZE_UNIT * area(body).sqrt());
    std::array::from_fn(|i| {
        let axis = i % 2;
        let centre = origin[axis] + code[axis] * OFFSET_UNIT * (body[axis + 2] - body[axis]);
        centre + [-0.5, 0.5][i / 2] * side * code[axis + 2].min(4.0).exp()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_an_encoded_head_returns_it() {
        let (head, body) = ([40.0, -12.0, 66.0, 20.0], [10.0, 0.0, 90.0, 210.0]);
        let decoded = decode_head(encode_head(head, body), body);
        assert!(decoded.iter().zip(head).all(|(a, b)| (a - b).abs() < 1e-3), "{decoded:?}");
    }
}
