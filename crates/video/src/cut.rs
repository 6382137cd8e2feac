//! Detection of cuts between shots, across which no track may continue.
//!
//! Consecutive frames are compared as thumbnails. They belong to different shots if no translation
//! aligns them, their colours differ, and their structure differs. The first two tests pass over
//! camera motion and the third passes over a change of lighting.

use std::ops::Range;

use passant_imaging::RgbImage;

const COLUMN_COUNT: usize = 32;
const ROW_COUNT: usize = 18;
/// A cell is the mean of this many pixels along each axis.
const SAMPLES_PER_CELL: usize = 4;
/// Rows and columns at the border that stay below this value are letterbox bars.
const MAX_BAR_VALUE: f32 = 20.0;
/// A cell has changed if a channel differs by half the frame's standard deviation, clamped to this.
const TOLERANCE_RANGE: (f32, f32) = (8.0, 24.0);
/// A cut changes this fraction of the cells, whatever the preceding frames did.
const MIN_CHANGED_FRACTION: f32 = 0.5;
/// Within a shot, an increase of the changed fraction by this much is also a cut.
const MIN_CHANGE_INCREASE: f32 = 0.38;
/// The least histogram distance at a cut, relative to the tolerance.
const MIN_HISTOGRAM_DISTANCE: f32 = 0.55;
/// Frames whose values correlate more than this show one scene.
const MAX_CORRELATION: f32 = 0.9;

type Cell = [f32; 3];
/// Rows of cells.
type Thumbnail = Vec<Vec<Cell>>;

/// Compares each frame of one video with the previous one.
#[derive(Default)]
pub struct SceneCutDetector {
    previous: Option<((u32, u32), Thumbnail)>,
    /// The changed fraction at the latest frame that was not a cut.
    baseline_change: Option<f32>,
}

impl SceneCutDetector {
    /// Whether `image` starts a new shot. A change of size does; the first frame does not.
    pub fn is_cut(&mut self, image: &RgbImage) -> bool {
        let (size, current) = (image.dimensions(), create_thumbnail(image));
        let Some((previous_size, previous)) = self.previous.replace((size, current.clone())) else {
            return false;
        };
        let [a, b] = crop_bars([previous, current]);
        let values = [&a, &b].map(centre_values);
        let deviations =
            values.each_ref().map(|values| compute_mean_product(values, values).sqrt());
        let tolerance =
            (0.5 * deviations[0].max(deviations[1])).clamp(TOLERANCE_RANGE.0, TOLERANCE_RANGE.1);
        let change = compute_changed_fraction(&a, &b, tolerance);
        let is_sudden =
            self.baseline_change.is_some_and(|base| change > base + MIN_CHANGE_INCREASE);
        let correlation =
            compute_mean_product(&values[0], &values[1]) / (deviations[0] * deviations[1]).max(1.0);
        let is_cut = size != previous_size
            || (change > MIN_CHANGED_FRACTION || is_sudden)
                && correlation < MAX_CORRELATION
                && compute_histogram_distance(&a, &b) > MIN_HISTOGRAM_DISTANCE * tolerance;
        if !is_cut {
            self.baseline_change = Some(change);
        }
        is_cut
    }
}

fn create_thumbnail(image: &RgbImage) -> Thumbnail {
    let get_coordinate = |cell: usize, sample: usize, cell_count: usize, side: u32| {
        let index = cell * SAMPLES_PER_CELL + sample;
        ((2 * index + 1) * side as usize / (2 * cell_count * SAMPLES_PER_CELL)) as u32
    };
    let average_cell = |row, column| {
        let mut sum = [0.0; 3];
        for sample in 0..SAMPLES_PER_CELL.pow(2) {
            let x = get_coordinate(column, sample % SAMPLES_PER_CELL, COLUMN_COUNT, image.width());
            let y = get_coordinate(row, sample / SAMPLES_PER_CELL, ROW_COUNT, image.height());
            let pixel = image.get_pixel_checked(x, y).map_or([0; 3], |pixel| pixel.0);
            (0..3).for_each(|channel| sum[channel] += f32::from(pixel[channel]));
        }
        sum.map(|total| total / SAMPLES_PER_CELL.pow(2) as f32)
    };
    (0..ROW_COUNT).map(|row| (0..COLUMN_COUNT).map(|x| average_cell(row, x)).collect()).collect()
}

/// Removes the symmetric black bars that both thumbnails have, which never change at a cut.
fn crop_bars(thumbnails: [Thumbnail; 2]) -> [Thumbnail; 2] {
    let is_black = |row: usize, column: usize| {
        thumbnails.iter().flat_map(|rows| rows[row][column]).all(|value| value < MAX_BAR_VALUE)
    };
    let find_content = |count: usize, is_bar: &dyn Fn(usize) -> bool| {
        let bar = (0..count * 3 / 8).take_while(|&i| is_bar(i) && is_bar(count - 1 - i)).count();
        bar..count - bar
    };
    let rows = find_content(ROW_COUNT, &|row| (0..COLUMN_COUNT).all(|x| is_black(row, x)));
    let columns = find_content(COLUMN_COUNT, &|column| (0..ROW_COUNT).all(|y| is_black(y, column)));
    thumbnails
        .map(|all| all[rows.clone()].iter().map(|row| row[columns.clone()].to_vec()).collect())
}

fn compute_luma(cell: &Cell) -> f32 {
    cell.iter().sum::<f32>() / 3.0
}

/// All channel values, less their common mean.
fn centre_values(thumbnail: &Thumbnail) -> Vec<f32> {
    let values = thumbnail.concat().into_flattened();
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    values.iter().map(|value| value - mean).collect()
}

fn compute_mean_product(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() / a.len() as f32
}

/// The fraction of cells that differ by more than `tolerance` under the best translation, of up to
/// a third of the width and an eighth of the height.
fn compute_changed_fraction(a: &Thumbnail, b: &Thumbnail, tolerance: f32) -> f32 {
    let (width, height) = (a[0].len(), a.len());
    // The indices that still have a counterpart after a translation by `offset`.
    let get_overlap = |length: usize, offset: isize| -> Range<usize> {
        offset.max(0) as usize..length.saturating_add_signed(offset.min(0))
    };
    let compare = |(dx, dy): (isize, isize)| {
        let rows = a[get_overlap(height, dy)].iter().zip(&b[get_overlap(height, -dy)]);
        let cells = rows
            .flat_map(|(a, b)| a[get_overlap(width, dx)].iter().zip(&b[get_overlap(width, -dx)]));
        let changed = cells.filter(|(a, b)| (0..3).any(|i| (a[i] - b[i]).abs() > tolerance));
        changed.count() as f32
            / (get_overlap(width, dx).len() * get_overlap(height, dy).len()) as f32
    };
    let unshifted = compare((0, 0));
    if unshifted < MIN_CHANGE_INCREASE {
        return unshifted;
    }
    let (max_dx, max_dy) = (width as isize / 3, height as isize / 8);
    let offsets = (-max_dy..=max_dy).flat_map(|dy| (-max_dx..=max_dx).map(move |dx| (dx, dy)));
    offsets.map(compare).fold(unshifted, f32::min)
}

/// The Wasserstein distance between the histograms of luma, or of chroma if that is larger,
/// averaged over three horizontal bands. Horizontal motion hardly changes it.
fn compute_histogram_distance(a: &Thumbnail, b: &Thumbnail) -> f32 {
    let compare = |get_value: fn(&Cell) -> f32| {
        let sort_bands = |thumbnail: &Thumbnail| {
            let mut values: Vec<_> = thumbnail.iter().flatten().map(get_value).collect();
            let band_length = values.len().div_ceil(3);
            values.chunks_mut(band_length).for_each(|band| band.sort_by(f32::total_cmp));
            values
        };
        let (a, b) = (sort_bands(a), sort_bands(b));
        a.iter().zip(&b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.len() as f32
    };
    let chroma = compare(|[red, green, _]| red - green) + compare(|[_, green, blue]| blue - green);
    compare(compute_luma).max(chroma)
}

#[cfg(test)]
mod tests {
    use passant_imaging::Rgb;

    use super::*;

    /// A view at `offset` of a scene of coloured blocks. The `seed` also selects its palette.
    fn render_scene(seed: u32, offset: u32) -> RgbImage {
        RgbImage::from_fn(128, 72, |x, y| {
            let block = (x + offset) / 16 * 31 + y / 12 * 17 + seed * 101;
            let hash = block.wrapping_mul(block + 7).wrapping_mul(2_654_435_761).to_be_bytes();
            Rgb([0, 1, 2].map(|i| hash[i] / 2 + 30 + 60 * (seed >> i & 1) as u8))
        })
    }

    fn find_cuts(frames: impl IntoIterator<Item = RgbImage>) -> Vec<usize> {
        let mut detector = SceneCutDetector::default();
        let frames = frames.into_iter().enumerate();
        frames.filter(|(_, frame)| detector.is_cut(frame)).map(|(index, _)| index).collect()
    }

    #[test]
    fn a_cut_right_after_a_cut_is_detected() {
        assert_eq!(
            find_cuts([0, 0, 1, 2, 3, 3, 4].map(|seed| render_scene(seed, 0))),
            [2, 3, 4, 6]
        );
    }

    #[test]
    fn a_cut_between_pillarboxed_shots_is_detected() {
        let add_bars = |seed| {
            let scene = render_scene(seed, 0);
            RgbImage::from_fn(128, 72, |x, y| {
                if x.abs_diff(64) < 20 { scene[(x, y)] } else { Rgb([0; 3]) }
            })
        };
        assert_eq!(find_cuts([1, 2, 2, 4].map(add_bars)), [1, 3]);
    }

    #[test]
    fn a_sudden_fast_pan_is_not_a_cut() {
        assert_eq!(find_cuts([0, 0, 30, 61, 90, 90].map(|offset| render_scene(1, offset))), [0; 0]);
    }

    #[test]
    fn a_flash_is_not_a_cut() {
        let mut bright = render_scene(0, 0);
        bright.iter_mut().for_each(|value| *value += 80);
        assert_eq!(find_cuts([render_scene(0, 0), bright, render_scene(0, 0)]), [0; 0]);
    }

    #[test]
    fn a_change_of_size_is_a_cut_even_for_empty_images() {
        assert_eq!(
            find_cuts([(0, 0), (0, 0), (1, 1), (1, 1)].map(|(w, h)| RgbImage::new(w, h))),
            [2]
        );
    }
}
