//! The gradient of a layer's weights: a sum of outer products, one for each pixel and tap.

use super::compute_chunk_size;
use super::conv::ConvShape;
use super::matrix::{MatrixView, MatrixViewMut, split_range};
use super::packing::PackedMatrix;
use super::simd::Simd;

/// The number of pixels that are packed at a time.
const PIXEL_BLOCK_SIZE: usize = 256;

/// `input` and `grad_output` hold images of `[height, width]`. The result has one row for each
/// output channel: `[kernel height, kernel width, in_channels]`. The convolution must be dense and
/// preserve the spatial size.
pub fn compute_weight_gradient<S: Simd>(
    s: S,
    (shape, [height, width]): (&ConvShape, [usize; 2]),
    [input, grad_output]: [MatrixView; 2],
    use_int16: bool,
) -> Vec<f32> {
    let (ConvShape { in_channels, out_channels, kernel, dilation, .. }, padding) =
        (*shape, shape.padding());
    let (pixel_count, weight_count) =
        (input.row_count(), out_channels * shape.tap_count() * in_channels);
    let use_int16 = use_int16 && PackedMatrix::is_int16_faster(in_channels, out_channels);
    let sums = passant_sys::map_parallel(
        split_range(0..pixel_count, compute_chunk_size(pixel_count, 2, pixel_count * weight_count)),
        |pixel_range| {
            let (mut grad_weight, mut packed) =
                (vec![0.0; weight_count], <[PackedMatrix; 2]>::default());
            let mut sums = MatrixViewMut::new(&mut grad_weight, weight_count / out_channels);
            for tap in 0..shape.tap_count() {
                let tap_position = [tap / kernel[1], tap % kernel[1]];
                let [offset_y, offset_x] =
                    [0, 1].map(|i| (tap_position[i] * dilation).wrapping_sub(padding[i]));
                let is_inside = |pixel: &usize| {
                    [offset_y, offset_x] == [0, 0]
                        || (offset_y.wrapping_add(pixel / width % height) < height
                            && offset_x.wrapping_add(pixel % width) < width)
                };
                let pixels: Vec<_> = pixel_range.clone().filter(is_inside).collect();
                let shift = offset_y.wrapping_mul(width).wrapping_add(offset_x);
                for pixels in pixels.chunks(PIXEL_BLOCK_SIZE) {
                    let mut out = sums.slice_columns(tap * in_channels..(tap + 1) * in_channels);
                    s.run(
                        #[inline(always)]
                        || {
                            for (packed, (rows, shift)) in
                                packed.iter_mut().zip([(grad_output, 0), (input, shift)])
                            {
                                let get_row = |i: usize| rows.row(pixels[i].wrapping_add(shift));
                                match use_int16 {
                                    true => packed.quantise_rows(s, pixels.len(), get_row),
                                    false => packed.pack_rows(s, pixels.len(), get_row),
                                }
                            }
                        },
                    );
                    match (use_int16, S::LANES) {
                        (true, 8) => accumulate_product::<S, true, 4>(s, &packed, out.reborrow()),
                        (true, _) => accumulate_product::<S, true, 8>(s, &packed, out.reborrow()),
                        (false, 8) => accumulate_product::<S, false, 4>(s, &packed, out.reborrow()),
                        (false, _) => accumulate_product::<S, false, 8>(s, &packed, out.reborrow()),
                    }
                }
            }
            grad_weight
        },
    );
    sum_partials(sums)
}

/// Returns the element-wise sum of the threads' partial sums.
pub fn sum_partials(partial_sums: Vec<Vec<f32>>) -> Vec<f32> {
    let add = |mut total: Vec<f32>, partial: Vec<f32>| {
        total.iter_mut().zip(partial).for_each(|(sum, value)| *sum += value);
        total
    };
    partial_sums.into_iter().reduce(add).unwrap_or_default()
}

/// `out += transpose(left) * right`, in tiles of `R` rows.
fn accumulate_product<S: Simd, const USE_INT16: bool, const R: usize>(
    s: S,
    operands: &[PackedMatrix; 2],
    mut out: MatrixViewMut,
) {
    s.run(
        #[inline(always)]
        move || {
            for column in (0..operands[1].column_count).step_by(2 * S::LANES) {
                for row in (0..operands[0].column_count).step_by(R) {
                    match operands[1].column_count - column > S::LANES {
                        true => accumulate_tile::<S, USE_INT16, R, 2>(
                            s, operands, row, column, &mut out,
                        ),
                        false => accumulate_tile::<S, USE_INT16, R, 1>(
                            s, operands, row, column, &mut out,
                        ),
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn accumulate_tile<S: Simd, const USE_INT16: bool, const R: usize, const V: usize>(
    s: S,
    [left, right]: &[PackedMatrix; 2],
    row: usize,
    column: usize,
    out: &mut MatrixViewMut,
) {
    let (lanes, word_count) =
        (S::LANES, if USE_INT16 { left.depth.div_ceil(2) } else { left.depth });
    let panel_start = row - row % (2 * lanes);
    let width = (left.column_count.next_multiple_of(lanes) - panel_start).min(2 * lanes);
    let left_values =
        MatrixView::new(&left.words[panel_start * word_count..][..word_count * width], width)
            .slice_columns(row - panel_start..row - panel_start + R);
    let right_values =
        right.words[column * word_count..][..word_count * V * lanes].chunks_exact(V * lanes);
    let mut sums = [[s.splat(0.0); V]; R];
    for (word, right_values) in right_values.enumerate() {
        let left_values = &left_values.row(word)[..R];
        for r in 0..R {
            for v in 0..V {
                let (a, b) = (s.splat(left_values[r]), s.load(&right_values[v * lanes..]));
                sums[r][v] =
                    if USE_INT16 { s.dot_i16(a, b, sums[r][v]) } else { s.fma(a, b, sums[r][v]) };
            }
        }
    }
    for r in 0..R {
        for v in 0..V {
            if row + r < left.column_count {
                let (offset, mut sum) = (column + v * lanes, sums[r][v]);
                if USE_INT16 {
                    sum = s.convert_to_f32(sum)
                        * s.splat(left.scales[row + r])
                        * s.load(&right.scales[offset..]);
                }
                let dst = &mut out.row(row + r)[offset..];
                s.store(dst, s.load(dst) + sum);
            }
        }
    }
}
