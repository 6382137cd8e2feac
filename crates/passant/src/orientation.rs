//! Photos that are stored sideways or upside down: their orientation, and rotation by quarter turns.

use passant_detect::{Candidate, count_orientation_votes, merge_candidates};
use passant_imaging::{Filter, RgbImage, resize};
use passant_metrics::Corners;
use passant_nn::Model;

use crate::{Describer, PersonCrops, PersonDetection};

/// A photo with this fraction of the votes for upright is not examined further.
const UPRIGHT_VOTE_FRACTION: f32 = 0.8;
/// Another orientation needs this many times the votes for upright, and this many more.
const MIN_VOTE_RATIO: f32 = 1.5;
const MIN_VOTE_MARGIN: f32 = 0.2;

/// Where `corners` of an image of `size` are after `quarter_turns` clockwise turns of that image.
pub(crate) fn rotate_corners(corners: Corners, size: (u32, u32), quarter_turns: u8) -> Corners {
    let ([x0, y0, x1, y1], width, height) = (corners, size.0 as f32, size.1 as f32);
    match quarter_turns % 4 {
        0 => corners,
        1 => [height - y1, x0, height - y0, x1],
        2 => [width - x1, height - y1, width - x0, height - y0],
        _ => [y0, width - x1, y1, width - x0],
    }
}

/// The upright copy of an `image` that is rotated clockwise by `quarter_turns`, from 1 to 3.
pub(crate) fn rotate_upright(image: &RgbImage, quarter_turns: u8) -> RgbImage {
    let (width, height) = image.dimensions();
    match quarter_turns {
        1 => RgbImage::from_fn(height, width, |x, y| image[(width - 1 - y, x)]),
        2 => RgbImage::from_fn(width, height, |x, y| image[(width - 1 - x, height - 1 - y)]),
        _ => RgbImage::from_fn(height, width, |x, y| image[(y, height - 1 - x)]),
    }
}

impl Describer {
    /// The clockwise quarter turns by which `photo` is rotated, given its merged `candidates`. If
    /// they leave it in doubt, the other three rotations vote too, at the coarsest scale.
    pub(crate) fn estimate_quarter_turns(&self, photo: &RgbImage, candidates: &[Candidate]) -> u8 {
        let mut votes = count_orientation_votes(candidates);
        let is_in_doubt = votes[0] <= UPRIGHT_VOTE_FRACTION * votes.iter().sum::<f32>();
        let detector =
            self.detector.as_ref().filter(|detector| detector.config().auxiliary_outputs);
        let Some(detector) = detector.filter(|_| is_in_doubt && !photo.is_empty()) else {
            return 0;
        };
        let (input, (width, height)) = (detector.card().preprocess, photo.dimensions());
        let side = input.width.max(input.height);
        let scale = |length: u32| {
            (u64::from(length) * u64::from(side) / u64::from(width.max(height))).max(1) as u32
        };
        let thumbnail = resize(photo, scale(width), scale(height), Filter::Bilinear);
        for turns in 1..4 {
            let candidates = detector.search_image(&rotate_upright(&thumbnail, turns), Some(side));
            let mut rotated_votes = count_orientation_votes(&merge_candidates(candidates));
            rotated_votes.rotate_right(turns.into());
            votes = std::array::from_fn(|i| votes[i] + rotated_votes[i]);
        }
        votes[0] = MIN_VOTE_RATIO * votes[0] + MIN_VOTE_MARGIN;
        (1..4).fold(0, |best, turns| if votes[turns] > votes[best] { turns } else { best }) as u8
    }

    /// Crops the `detections` of one `photo` upright. The photo can then be dropped.
    pub fn crop_people(
        &self,
        photo: &RgbImage,
        detections: &[PersonDetection],
    ) -> Vec<PersonCrops> {
        let Some(&PersonDetection { quarter_turns: turns @ 1.., .. }) = detections.first() else {
            return self.crop_upright_people(photo, detections);
        };
        let upright = rotate_upright(photo, turns);
        let rotate =
            |detection: &PersonDetection| detection.rotate_boxes(photo.dimensions(), 4 - turns);
        let mut crops =
            self.crop_upright_people(&upright, &detections.iter().map(rotate).collect::<Vec<_>>());
        for person in &mut crops {
            person.detection = person.detection.rotate_boxes(upright.dimensions(), turns);
        }
        crops
    }
}

impl PersonDetection {
    /// Its boxes after `quarter_turns` further clockwise turns of its image of `size`.
    pub(crate) fn rotate_boxes(self, size: (u32, u32), quarter_turns: u8) -> Self {
        Self {
            quarter_turns: (self.quarter_turns + quarter_turns) % 4,
            ..self.filter_map_boxes(|corners| Some(rotate_corners(corners, size, quarter_turns)))
        }
    }
}

#[cfg(test)]
mod tests {
    use passant_imaging::Rgb;

    use super::*;

    #[test]
    fn a_box_in_the_upright_copy_maps_back_to_the_same_pixel() {
        let image = RgbImage::from_fn(7, 5, |x, y| Rgb([x as u8, y as u8, 0]));
        for quarter_turns in 1..4 {
            let upright = rotate_upright(&image, quarter_turns);
            let [x, y, ..] =
                rotate_corners([1.0, 3.0, 2.0, 4.0], upright.dimensions(), quarter_turns);
            assert_eq!(image[(x as u32, y as u32)], upright[(1, 3)]);
        }
    }
}
