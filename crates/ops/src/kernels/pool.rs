//! Means over whole rows and columns of an image.

use super::compute_chunk_size;
use super::matrix::{MatrixView, MatrixViewMut};
use super::simd::{MAX_LANES, Simd};

#[inline(always)]
fn add_scaled(sums: &mut [f32], values: &[f32], factor: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = value.mul_add(factor, *sum));
}

/// Writes the per-channel mean of `pixels` to `out`.
pub fn compute_mean<S: Simd>(s: S, pixels: MatrixView, out: &mut [f32]) {
    let scale = (pixels.row_count() as f32).recip();
    out.fill(0.0);
    s.run(
        #[inline(always)]
        || {
            for index in 0..pixels.row_count() {
                add_scaled(out, pixels.row(index), scale);
            }
        },
    );
}

/// Computes the row means and column means of a channels-last image in one pass.
pub fn pool_strips_nhwc<S: Simd>(
    s: S,
    pixels: MatrixView,
    rows: MatrixViewMut,
    columns: MatrixViewMut,
) {
    let (height, width) = (rows.view().row_count(), columns.view().row_count());
    let chunk_size = compute_chunk_size(
        pixels.column_count(),
        MAX_LANES,
        8 * pixels.row_count() * pixels.column_count(),
    );
    let chunks = rows.split_columns(chunk_size).into_iter().zip(columns.split_columns(chunk_size));
    passant_sys::run_parallel(chunks.collect(), |((channel_range, mut rows), (_, mut columns))| {
        let pixels = pixels.slice_columns(channel_range);
        columns.fill_zeros();
        s.run(
            #[inline(always)]
            move || {
                let (inverse_width, inverse_height) =
                    (s.splat(1.0 / width as f32), s.splat(1.0 / height as f32));
                for y in 0..height {
                    let row = rows.row(y);
                    row.fill(0.0);
                    for x in 0..width {
                        let (pixel, column) = (pixels.row(y * width + x), columns.row(x));
                        let sums = row.chunks_mut(S::LANES).zip(column.chunks_mut(S::LANES));
                        for ((row, column), values) in sums.zip(pixel.chunks(S::LANES)) {
                            let values = s.load(values);
                            s.store(row, s.fma(values, inverse_width, s.load(row)));
                            s.store(column, s.fma(values, inverse_height, s.load(column)));
                        }
                    }
                }
            },
        );
    });
}

/// Like [`pool_strips_nhwc`], for contiguous single-channel planes. `input_rows` holds the pixel
/// rows of all planes, and both outputs have one row for each plane.
pub fn pool_strips_nchw<S: Simd>(
    s: S,
    input_rows: MatrixView,
    rows: MatrixViewMut,
    columns: MatrixViewMut,
) {
    let (height, width) = (rows.view().column_count(), input_rows.column_count());
    let chunk_size =
        compute_chunk_size(rows.view().row_count(), 1, 8 * input_rows.row_count() * width);
    let chunks = rows.split_rows(chunk_size).into_iter().zip(columns.split_rows(chunk_size));
    passant_sys::run_parallel(chunks.collect(), |((plane_range, mut rows), (_, mut columns))| {
        s.run(
            #[inline(always)]
            move || {
                for (index, plane) in plane_range.enumerate() {
                    let (plane, rows, columns) = (
                        input_rows.get_row_chunk(plane, height),
                        rows.row(index),
                        columns.row(index),
                    );
                    columns.fill(0.0);
                    let (full_chunks, remainder) = rows.as_chunks_mut::<4>();
                    for (y, means) in full_chunks.iter_mut().enumerate() {
                        accumulate_rows(s, plane.get_row_chunk(y, 4), means, columns, height);
                    }
                    for (y, mean) in (4 * full_chunks.len()..).zip(remainder) {
                        accumulate_rows(
                            s,
                            plane.get_row_chunk(y, 1),
                            std::array::from_mut(mean),
                            columns,
                            height,
                        );
                    }
                }
            },
        );
    });
}

/// Writes the `means` of `N` input rows, and adds the rows divided by `height` to `columns`.
#[inline(always)]
fn accumulate_rows<S: Simd, const N: usize>(
    s: S,
    input_rows: MatrixView,
    means: &mut [f32; N],
    columns: &mut [f32],
    height: usize,
) {
    let (width, inverse_height, mut sums) =
        (input_rows.column_count(), s.splat((height as f32).recip()), [s.splat(0.0); N]);
    let (columns, mut offset) = (&mut columns[..width], 0);
    macro_rules! accumulate {
        ($end:expr) => {
            let mut column_sum = s.splat(0.0);
            for y in 0..N {
                let values = s.load(&input_rows.row(y)[offset..$end]);
                (sums[y], column_sum) = (sums[y] + values, column_sum + values);
            }
            let column = &mut columns[offset..$end];
            s.store(column, s.fma(column_sum, inverse_height, s.load(column)));
        };
    }
    while offset + S::LANES <= width {
        accumulate!(offset + S::LANES);
        offset += S::LANES;
    }
    if offset < width {
        accumulate!(width);
    }
    for y in 0..N {
        means[y] = s.sum(sums[y]) * (width as f32).recip();
    }
}
