//! Which cells may predict which ground-truth box. This is geometry alone: the loss chooses among
//! them by what they predict.

use std::ops::Range;

use passant_metrics::{Corners, GroundTruthBox, Subject, area};

use crate::network::LEVELS;

/// A box has candidate cells within this many cells of its centre, on at most two grids.
const RADIUS: f32 = 2.49;
pub(crate) const MAX_CANDIDATE_CELLS: usize = 2 * 5 * 5;
/// A box that is smaller than a cell still reaches this far, so that it has a candidate.
const MIN_RADIUS: f32 = 0.8;

/// The number of cells of all grids, for an input of `size`.
pub(crate) fn count_cells(size: [u32; 2]) -> usize {
    let count = |(_, stride): (usize, u32)| size[0].div_ceil(stride) * size[1].div_ceil(stride);
    LEVELS.map(count).iter().sum::<u32>() as usize
}

/// The cells of grid `level` whose centres are inside `corners` and within `radius` cells of its centre.
fn list_cells(
    corners: Corners,
    level: usize,
    radius: f32,
    size: [u32; 2],
) -> impl Iterator<Item = usize> {
    let get_grid = |level: usize| size.map(|side| side.div_ceil(LEVELS[level].1) as usize);
    let first_cell: usize = (0..level).map(|finer| get_grid(finer).iter().product::<usize>()).sum();
    let grid = get_grid(level);
    let [columns, rows]: [Range<usize>; 2] = [0, 1].map(|axis| {
        let [low, high] = [axis, axis + 2].map(|i| corners[i] / LEVELS[level].1 as f32);
        let (centre, radius) = (low.midpoint(high), ((high - low) / 2.0).clamp(MIN_RADIUS, radius));
        (centre - radius - 0.5).ceil() as usize..((centre + radius + 0.5) as usize).min(grid[axis])
    });
    rows.flat_map(move |y| columns.clone().map(move |x| first_cell + y * grid[0] + x))
}

/// The cells near the centre of `corners`, on each grid that suits its size.
pub(crate) fn list_candidate_cells(
    corners: Corners,
    size: [u32; 2],
) -> impl Iterator<Item = usize> {
    let suits_size = move |&level: &usize| {
        let side_in_cells = area(corners).sqrt() / LEVELS[level].1 as f32;
        (level == 0 || side_in_cells > 2.0) && (level + 1 == LEVELS.len() || side_in_cells < 8.0)
    };
    let levels = (0..LEVELS.len()).filter(suits_size);
    levels.flat_map(move |level| list_cells(corners, level, RADIUS, size))
}

/// For each subject of each cell: 0 if it is inside an ignored box of that subject, otherwise 1.
pub(crate) fn compute_negative_weights(boxes: &[GroundTruthBox], size: [u32; 2]) -> Vec<u8> {
    let mut weights = vec![1; count_cells(size) * Subject::ALL.len()];
    for ignored in boxes.iter().filter(|truth| truth.ignore) {
        let inside = |level| list_cells(ignored.corners, level, f32::INFINITY, size);
        for cell in (0..LEVELS.len()).flat_map(inside) {
            weights[cell * Subject::ALL.len() + ignored.subject as usize] = 0;
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_box_that_covers_one_cell_has_only_that_cell() {
        let cells: Vec<_> = list_candidate_cells([16.0, 8.0, 24.0, 16.0], [64, 32]).collect();
        assert_eq!(cells, [8 + 2]);
    }

    #[test]
    fn an_ignored_region_affects_only_its_own_subject() {
        let region = GroundTruthBox::new(Subject::Face, [0.0, 0.0, 1e6, 1e6]);
        let weights =
            compute_negative_weights(&[GroundTruthBox { ignore: true, ..region }], [64; 2]);
        assert_eq!(weights, [1, 0].repeat(64 + 16 + 4));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn every_box_has_a_bounded_nonzero_number_of_cells(
            start in [0f32..200.0, 0f32..200.0],
            sides in [0.5f32..184.0, 0.5f32..184.0],
        ) {
            let corners = [start[0], start[1], start[0] + sides[0], start[1] + sides[1]];
            let cells: Vec<_> = list_candidate_cells(corners, [384; 2]).collect();
            prop_assert!((1..=MAX_CANDIDATE_CELLS).contains(&cells.len()));
            prop_assert!(cells.iter().all(|&cell| cell < count_cells([384; 2])));
        }
    }
}
