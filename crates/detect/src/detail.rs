//! Detection of images that have more pixels than detail, such as enlarged photos. Their finest
//! scales would cost time and add only false positives.

use passant_imaging::RgbImage;

const BLOCK_SIDE: usize = 32;
/// The ratio of a block's second differences at lags 1 and 2 from which it has fine detail. On
/// validation photos enlarged 2.5 times, no block exceeds 0.14; 95% of photos in their own size do.
const MIN_ENERGY_RATIO: f32 = 0.15;
/// Added to the mean energy at lag 2, so that noise in a flat block does not count as detail.
const NOISE_ENERGY: f32 = 100.0;
/// The fraction of its side that holds all the detail of an image without fine detail.
pub(crate) const COARSE_DETAIL_FRACTION: f32 = 0.4;

/// Whether any block of `image` has detail at the scale of single pixels.
pub(crate) fn has_fine_detail(image: &RgbImage) -> bool {
    let (pixels, width) = (image.as_raw().as_chunks::<3>().0, image.width() as usize);
    let get_green = |index: usize| i32::from(pixels[index][1]);
    let is_detailed = |left: usize, top: usize| {
        let [fine, coarse] = [1, 2].map(|lag| {
            let compute_energy = |index: usize| {
                let compute_difference =
                    |step| 2 * get_green(index) - get_green(index - step) - get_green(index + step);
                compute_difference(lag).pow(2) + compute_difference(lag * width).pow(2)
            };
            let rows = (top..top + BLOCK_SIDE).map(|y| y * width + left);
            let indices = rows.flat_map(|start| start..start + BLOCK_SIDE);
            indices.map(compute_energy).sum::<i32>() as f32 / BLOCK_SIDE.pow(2) as f32
        });
        fine > MIN_ENERGY_RATIO * (coarse + NOISE_ENERGY)
    };
    let list_starts =
        |side: u32| (2..(side as usize).saturating_sub(BLOCK_SIDE + 1)).step_by(BLOCK_SIDE);
    list_starts(image.height())
        .any(|top| list_starts(image.width()).any(|left| is_detailed(left, top)))
}

#[cfg(test)]
mod tests {
    use passant_imaging::{Filter, Rgb, paste, resize};

    use super::*;

    #[test]
    fn an_enlarged_image_has_no_fine_detail_until_a_small_sharp_part_is_added() {
        let stripes = RgbImage::from_fn(64, 64, |x, _| Rgb([(x / 5 % 2 * 200) as u8; 3]));
        let mut enlarged = resize(&stripes, 256, 256, Filter::Bicubic);
        assert!(!has_fine_detail(&enlarged));
        paste(&mut enlarged, &stripes, [190, 190]);
        assert!(has_fine_detail(&enlarged));
        assert!(!has_fine_detail(&RgbImage::new(3, 3)));
    }
}
