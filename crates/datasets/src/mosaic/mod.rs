//! A detector's training images: one or two rows of photos and crops, each at a random zoom.

mod rotation;
mod targets;

use passant_imaging::{Filter, PixelBox, RgbImage, paste, resize};
use passant_metrics::{
    Corners, GroundTruthBox, Subject, area, compute_overlap_fraction, intersection,
};
use rand::{Rng, RngExt};

use crate::Augment;
use crate::augment::convert_to_grey;
use crate::error::Result;

/// A row is not left with a gap narrower than this.
const MIN_PIECE_WIDTH: u32 = 40;
/// A person and a face below these heights in pixels are ignored.
const MIN_HEIGHTS: [f32; 2] = [10.0, 8.0];
const SINGLE_ROW_PROBABILITY: f64 = 0.35;
/// Of a rotation by quarter turns, from which a detector learns to tell the orientation.
const QUARTER_TURN_PROBABILITY: f64 = 0.12;
/// Of a rotation by up to `Augment::turn`. It makes the boxes inexact, so most mosaics have none.
const TILT_PROBABILITY: f64 = 0.1;

pub(crate) type LabelledImage = (RgbImage, Vec<GroundTruthBox>);

fn map_boxes(truth: GroundTruthBox, transform: impl Fn(Corners) -> Corners) -> GroundTruthBox {
    GroundTruthBox { corners: transform(truth.corners), head: truth.head.map(&transform), ..truth }
}

/// Fills an image of `[width, height]` with parts of what `load_next` returns. Also returns the
/// clockwise quarter turns by which it is rotated.
pub(crate) fn build_mosaic<R: Rng>(
    [width, height]: [u32; 2],
    augment: Augment,
    rng: &mut R,
    mut load_next: impl FnMut(&mut R) -> Result<LabelledImage>,
) -> Result<(LabelledImage, u8)> {
    let (mut canvas, mut boxes) = (RgbImage::new(width, height), Vec::new());
    let row_ends = match rng.random_bool(SINGLE_ROW_PROBABILITY) {
        true => vec![0, height],
        false => vec![0, rng.random_range(height / 3..=height * 2 / 3), height],
    };
    for &[top, bottom] in row_ends.array_windows().filter(|[top, bottom]| top < bottom) {
        let mut left = 0;
        while left < width {
            let (mut piece, piece_boxes) =
                cut_piece(load_next(rng)?, [width - left, bottom - top], augment, rng);
            distort_pixels(&mut piece, augment, rng);
            paste(&mut canvas, &piece, [left, top]);
            let shift =
                |corners: Corners| std::array::from_fn(|i| corners[i] + [left, top][i % 2] as f32);
            boxes.extend(piece_boxes.into_iter().map(|truth| map_boxes(truth, shift)));
            left += piece.width();
        }
    }
    let is_turned = rng.random_bool(QUARTER_TURN_PROBABILITY);
    let quarter_turns = if is_turned { rng.random_range(1..4) } else { 0 };
    let max_tilt = if rng.random_bool(TILT_PROBABILITY) { f32::from(augment.turn) } else { 0.0 };
    let degrees = 90.0 * f32::from(quarter_turns) + max_tilt * rng.random_range(-1.0..1.0);
    let mosaic = (canvas, boxes);
    let mosaic =
        if degrees == 0.0 { mosaic } else { rotation::rotate_labelled_image(mosaic, degrees) };
    Ok((mosaic, quarter_turns))
}

/// A scale factor of at least `fit`, at which an image is `row_height` high.
fn choose_zoom(
    fit: f32,
    row_height: f32,
    focus: Option<&GroundTruthBox>,
    rng: &mut impl Rng,
) -> f32 {
    let zoom = match (focus, rng.random::<f32>()) {
        // A portrait, if the face has the pixels for it.
        (
            Some(GroundTruthBox { subject: Subject::Face, corners: [_, top, _, bottom], .. }),
            ..0.15,
        ) => (row_height * rng.random_range(0.15..0.9) / (bottom - top)).min(2.5),
        (_, ..0.45) => fit,
        // About the image's own resolution, which keeps small faces large enough to learn from.
        (_, ..0.75) => rng.random_range(0.6..1.3),
        _ => (fit * 2f32.powf(rng.random_range(0.0..1.0))).min(1.8),
    };
    zoom.max(fit)
}

/// A part of `image` that is as high as `max_size`, and no wider.
fn cut_piece(
    (image, boxes): LabelledImage,
    max_size: [u32; 2],
    augment: Augment,
    rng: &mut impl Rng,
) -> LabelledImage {
    let sides = [image.width() as f32, image.height() as f32];
    let counted: Vec<_> = boxes.iter().filter(|truth| !truth.ignore).collect();
    let focus =
        counted.get(rng.random_range(0..counted.len().max(1))).filter(|_| rng.random_bool(0.8));
    let zoom = choose_zoom(max_size[1] as f32 / sides[1], max_size[1] as f32, focus.copied(), rng);
    let scale = [zoom * rng.random_range(0.85..1.18), zoom];
    let width = ((sides[0] * scale[0]) as u32).max(MIN_PIECE_WIDTH / 2);
    let size =
        [if width + MIN_PIECE_WIDTH > max_size[0] { max_size[0] } else { width }, max_size[1]];
    let [(x0, x1), (y0, y1)] = [0, 1].map(|axis| {
        let span =
            (size[axis] as f32 / scale[axis]).clamp(2f32.min(sides[axis]), sides[axis]).round();
        let start = match focus {
            Some(truth) => {
                truth.corners[axis].midpoint(truth.corners[axis + 2])
                    - span * rng.random_range(0.25..0.75)
            }
            None => (sides[axis] - span) * rng.random::<f32>(),
        };
        let start = start.clamp(0.0, sides[axis] - span).floor();
        (start, start + span)
    });
    let window = [x0, y0, x1, y1];
    let crop = PixelBox::new(window).and_then(|region| region.crop(&image)).unwrap_or(image);
    let mut piece = resize(&crop, size[0], size[1], Filter::Bilinear);
    let is_mirrored = augment.flip && rng.random();
    if is_mirrored {
        passant_imaging::mirror(&mut piece);
    }
    let map_to_piece = |corners: Corners| {
        let [x0, y0, x1, y1] = std::array::from_fn(|i| {
            (corners[i] - window[i % 2]) * size[i % 2] as f32 / (window[i % 2 + 2] - window[i % 2])
        });
        if is_mirrored {
            [size[0] as f32 - x1, y0, size[0] as f32 - x0, y1]
        } else {
            [x0, y0, x1, y1]
        }
    };
    let ignore_if_small = |truth: GroundTruthBox| {
        let is_small = truth.corners[3] - truth.corners[1] < MIN_HEIGHTS[truth.subject as usize];
        GroundTruthBox { ignore: truth.ignore || is_small, ..truth }
    };
    let visible = boxes.into_iter().filter_map(|truth| clip_box(truth, window));
    (piece, visible.map(|truth| ignore_if_small(map_boxes(truth, map_to_piece))).collect())
}

/// The part of `truth` inside `window`. It is ignored if that is too little to recognise.
fn clip_box(truth: GroundTruthBox, window: Corners) -> Option<GroundTruthBox> {
    let corners =
        Some(intersection(truth.corners, window)).filter(|&visible| area(visible) > 0.0)?;
    let fraction = compute_overlap_fraction(truth.corners, window);
    let is_recognisable = match truth.subject {
        Subject::Person => fraction > 0.25 || compute_overlap_fraction(window, truth.corners) > 0.3,
        Subject::Face => fraction > 0.6,
    };
    Some(GroundTruthBox { corners, ignore: truth.ignore || !is_recognisable, ..truth })
}

/// Changes the light, and blurs or desaturates some pieces.
fn distort_pixels(piece: &mut RgbImage, augment: Augment, rng: &mut impl Rng) {
    augment.relight(piece, rng);
    if rng.random::<f32>() < augment.degrade {
        // Any stronger, and the small people would be labelled but invisible.
        let ((width, height), factors) =
            (piece.dimensions(), [(); 2].map(|()| rng.random_range(1..=3)));
        let small = resize(
            piece,
            width.div_ceil(factors[0]),
            height.div_ceil(factors[1]),
            Filter::Bilinear,
        );
        *piece = resize(&small, width, height, Filter::Bilinear);
    }
    if rng.random::<f32>() < augment.grey {
        piece.pixels_mut().for_each(|pixel| *pixel = convert_to_grey(*pixel));
    }
}

#[cfg(test)]
mod tests {
    use passant_imaging::Rgb;
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    #[test]
    fn boxes_and_heads_follow_their_pixels_through_any_mosaic() {
        let load_next = |rng: &mut ChaCha8Rng| {
            let [width, height] = [(); 2].map(|()| rng.random_range(40..300));
            let [corners, head] = [[0.1, 0.2, 0.5, 0.9], [0.15, 0.2, 0.3, 0.5]].map(|fractions| {
                std::array::from_fn(|i| fractions[i] * [width, height][i % 2] as f32)
            });
            let mut image = RgbImage::new(width, height);
            PixelBox::new(corners).unwrap().fill(&mut image, Rgb([255, 0, 0]));
            PixelBox::new(head).unwrap().fill(&mut image, Rgb([255; 3]));
            let truth = GroundTruthBox::new(Subject::ALL[width as usize % 2], corners);
            Ok((image, vec![GroundTruthBox { head: Some(head), ..truth }]))
        };
        let (rng, mut turn_counts) = (&mut ChaCha8Rng::seed_from_u64(0), [0; 4]);
        for _ in 0..100 {
            let augment = Augment { flip: true, ..Augment::default() };
            let ((canvas, boxes), turns) = build_mosaic([128; 2], augment, rng, load_next).unwrap();
            turn_counts[usize::from(turns)] += 1;
            let is_wrong = |&(x, y, pixel): &(u32, u32, &Rgb<u8>)| {
                let (x, y) = (x as f32 + 0.5, y as f32 + 0.5);
                let contains = |c: Corners| x > c[0] && x < c[2] && y > c[1] && y < c[3];
                let body = boxes.iter().find(|truth| contains(truth.corners));
                (pixel[0] > 127) != body.is_some()
                    || (pixel[1] > 127) != body.and_then(|truth| truth.head).is_some_and(contains)
            };
            assert!(canvas.enumerate_pixels().filter(is_wrong).count() < 128 * 128 / 16);
        }
        assert!(turn_counts.iter().all(|&count| count > 0), "{turn_counts:?}");
    }
}
