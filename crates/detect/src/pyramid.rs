//! The scales and tiles in which the network sees an image, so that a person of any size appears
//! in at least one of them at a size that it was trained on.

use passant_metrics::{Corners, intersection};

use crate::Candidate;

/// The sides of a view are multiples of the coarsest stride.
pub(crate) const SIZE_MULTIPLE: u32 = 32;
/// The largest ratio between consecutive scales.
const MAX_SCALE_STEP: f32 = 2.7;
/// Near the training size, a box may cover only the part of a person that the network can take in.
/// All scales but the coarsest report boxes up to this fraction of that size.
const MAX_BOX_FRACTION: f32 = 0.8;
/// Larger scales are cut into tiles, which bounds memory. A box that both tiles cut is large enough
/// for the next coarser scale.
const TILE_SIDE: u32 = 1024;
const TILE_OVERLAP: u32 = 128;

/// The default finest scale for an image of `size`: every pixel up to 1280 x 960 or a shorter side of
/// 720, and never less than every second pixel.
pub(crate) fn choose_finest_scale(size: [u32; 2]) -> f32 {
    let [width, height] = size.map(|side| side as f32);
    (1280.0 * 960.0 / (width * height)).sqrt().max(720.0 / width.min(height)).clamp(0.5, 1.0)
}

/// The scale factors from the one at which the image has the `training_side` up to `finest`, in
/// equal steps. A panorama starts where its shorter side is a third of `training_side`.
pub(crate) fn list_scales(size: [u32; 2], training_side: u32, finest: f32) -> Vec<f32> {
    let [shorter, longer] = [size[0].min(size[1]), size[0].max(size[1])].map(|side| side as f32);
    let whole = training_side as f32 / longer;
    let coarsest = (training_side as f32 / 3.0 / shorter).min(finest).max(whole);
    let ratio = finest / coarsest;
    let step_count =
        if ratio < 1.25 { 0 } else { (ratio.ln() / MAX_SCALE_STEP.ln()).ceil() as u32 };
    let get_scale = |step| coarsest * ratio.powf(step as f32 / step_count.max(1) as f32);
    (0..=step_count).map(get_scale).collect()
}

/// The longest side in image pixels of a box that a finer `scale` reports.
pub(crate) fn get_max_box_side(training_side: u32, scale: f32) -> f32 {
    MAX_BOX_FRACTION * training_side as f32 / scale
}

/// A region of an image, stretched to a network input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct View {
    /// In whole pixels of the image.
    pub region: Corners,
    pub size: [u32; 2],
}

/// The tiles that cover the part of `region` inside an image of `image_size`, at about `scale`.
pub(crate) fn list_tiles(region: Corners, scale: f32, image_size: [u32; 2]) -> Vec<View> {
    let region = intersection(region, [0.0, 0.0, image_size[0] as f32, image_size[1] as f32]);
    let [columns, rows] = [0, 1].map(|axis| {
        let (start, end) = (region[axis].floor(), region[axis + 2].ceil());
        let side =
            ((end - start) * scale / SIZE_MULTIPLE as f32).round().max(2.0) as u32 * SIZE_MULTIPLE;
        let count = side.saturating_sub(TILE_OVERLAP).div_ceil(TILE_SIDE - TILE_OVERLAP).max(1);
        let length =
            (side + (count - 1) * TILE_OVERLAP).div_ceil(count).next_multiple_of(SIZE_MULTIPLE);
        let to_image = |position: u64| {
            start + (position as f64 * f64::from(end - start) / f64::from(side)).round() as f32
        };
        let get_span = |index: u32| {
            let offset = u64::from(side - length) * u64::from(index) / u64::from(count - 1).max(1);
            (to_image(offset), to_image(offset + u64::from(length)), length)
        };
        (0..count).map(get_span).filter(|(start, end, _)| start < end).collect::<Vec<_>>()
    });
    let list_row = |(y0, y1, height)| {
        let build =
            move |&(x0, x1, width)| View { region: [x0, y0, x1, y1], size: [width, height] };
        columns.iter().map(build)
    };
    rows.into_iter().flat_map(list_row).collect()
}

impl View {
    /// Moves `candidate` from this view into the image, unless an inner edge of the view cuts it.
    pub fn map_to_image(&self, candidate: Candidate, image_size: [u32; 2]) -> Option<Candidate> {
        const EDGE_MARGIN: f32 = 4.0;
        let (region, size) = (self.region, self.size.map(|side| side as f32));
        let corners = intersection(candidate.corners, [0.0, 0.0, size[0], size[1]]);
        let is_unusable = (0..2).any(|axis| {
            let has_inner_edge = [region[axis] > 0.0, region[axis + 2] < image_size[axis] as f32];
            corners[axis + 2] - corners[axis] < 2.0
                || (has_inner_edge[0] && corners[axis] < EDGE_MARGIN)
                || (has_inner_edge[1] && corners[axis + 2] > size[axis] - EDGE_MARGIN)
        });
        let map_corners = |corners: Corners| {
            std::array::from_fn(|i| {
                let axis = i % 2;
                region[axis] + corners[i] * (region[axis + 2] - region[axis]) / size[axis]
            })
        };
        (!is_unusable).then(|| Candidate { corners, ..candidate }.map_boxes(map_corners))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_panorama_is_searched_at_its_full_height() {
        let size = [25_600, 428];
        let scales = list_scales(size, 384, choose_finest_scale(size));
        assert_eq!(
            [scales[0], scales[scales.len() - 1]].map(|scale| (scale * 428.0).round()),
            [128.0, 428.0]
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn tiles_cover_every_scale_and_overlap(size in [1u32..16_000, 1u32..16_000]) {
            for scale in list_scales(size, 384, choose_finest_scale(size)) {
                let tiles = list_tiles([0.0, 0.0, 1e6, 1e6], scale, size);
                for axis in 0..2 {
                    let get_span = |tile: &View| (tile.region[axis] as u32, tile.region[axis + 2] as u32);
                    let mut spans: Vec<_> = tiles.iter().map(get_span).collect();
                    spans.sort();
                    prop_assert_eq!((spans[0].0, spans[spans.len() - 1].1), (0, size[axis]));
                    prop_assert!(tiles.iter().all(|tile| tile.size[axis] <= TILE_SIDE));
                    let has_overlap = |a: &(u32, u32), b: &(u32, u32)| {
                        a == b || (a.1 as f32 - b.0 as f32) * scale >= TILE_OVERLAP as f32 / 2.0
                    };
                    prop_assert!(spans.is_sorted_by(has_overlap));
                }
            }
        }
    }
}
