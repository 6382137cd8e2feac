//! A dilated convolution as one pointwise product for each tap, over only the pixels at which that
//! tap falls inside the image.

use std::ops::Range;

use super::compute_chunk_size;
use super::conv::{ConvArguments, ConvShape};
use super::epilogue::Epilogue;
use super::gemm::{AccumulatorInit, RightOperand, gemm};
use super::matrix::{MatrixView, MatrixViewMut, split_range};
use super::packing::PackedMatrix;
use super::simd::Simd;

/// The number of pixels in a band of rows, whose partial sums stay cached between taps.
const BAND_PIXEL_COUNT: usize = 96;

pub struct PerTap(Vec<PackedMatrix>);

/// For each tap, yields the output rows and columns for which it reads inside the image, and its
/// offset in input pixels.
fn list_tap_regions(
    shape: &ConvShape,
    size: [usize; 2],
) -> impl Iterator<Item = ([Range<usize>; 2], isize)> {
    let (ConvShape { kernel, dilation, .. }, padding) = (*shape, shape.padding());
    (0..shape.tap_count()).map(move |tap| {
        let tap_position = [tap / kernel[1], tap % kernel[1]];
        let shift = [0, 1].map(|i| (tap_position[i] * dilation) as isize - padding[i] as isize);
        let get_valid_range = |i: usize| {
            (-shift[i]).max(0) as usize..size[i].saturating_sub(shift[i].max(0) as usize)
        };
        ([get_valid_range(0), get_valid_range(1)], shift[0] * size[1] as isize + shift[1])
    })
}

impl PerTap {
    pub fn new<S: Simd>(s: S, shape: &ConvShape, weights: MatrixView, use_int16: bool) -> Self {
        let use_int16 =
            use_int16 && PackedMatrix::is_int16_faster(shape.in_channels, shape.out_channels);
        let taps = split_range(0..weights.column_count(), shape.in_channels);
        Self(
            taps.map(|tap| PackedMatrix::from_weights(s, weights.slice_columns(tap), use_int16))
                .collect(),
        )
    }

    /// Returns the number of pixels that all taps process, and the number of GEMM calls.
    pub fn count_pixels_and_gemms(shape: &ConvShape, size: [usize; 2]) -> (usize, usize) {
        list_tap_regions(shape, size).fold(
            (0, 0),
            |(pixel_count, gemm_count), ([rows, columns], _)| {
                let tap_gemm_count = match columns.len() {
                    0 => 0,
                    column_count if column_count == size[1] => {
                        (rows.len() * column_count).div_ceil(BAND_PIXEL_COUNT)
                    }
                    _ => rows.len(),
                };
                (pixel_count + rows.len() * columns.len(), gemm_count + tap_gemm_count)
            },
        )
    }

    pub fn run<S: Simd>(&self, s: S, args: ConvArguments, out: MatrixViewMut) {
        let ([height, width], shape) = (args.size, args.shape);
        let mac_count = Self::count_pixels_and_gemms(shape, args.size).0
            * shape.in_channels
            * shape.out_channels;
        let chunks = out.split_rows(width * compute_chunk_size(height, 1, mac_count));
        passant_sys::run_parallel(chunks, |(pixel_range, out)| {
            for (band, out) in out.split_rows(width * BAND_PIXEL_COUNT.div_ceil(width)) {
                self.compute_band(
                    s,
                    args,
                    pixel_range.start + band.start..pixel_range.start + band.end,
                    out,
                );
            }
        });
    }

    fn compute_band<S: Simd>(
        &self,
        s: S,
        args: ConvArguments,
        pixels: Range<usize>,
        mut out: MatrixViewMut,
    ) {
        let width = args.size[1];
        (0..pixels.len())
            .for_each(|i| out.row(i).copy_from_slice(&args.bias[..args.shape.out_channels]));
        for (weights, ([rows, columns], offset)) in
            self.0.iter().zip(list_tap_regions(args.shape, args.size))
        {
            let rows = rows.start.max(pixels.start / width)..rows.end.min(pixels.end / width);
            let rows_per_gemm = if columns.len() == width { rows.len() } else { 1 };
            for rows in split_range(rows, rows_per_gemm).filter(|_| !columns.is_empty()) {
                let (start, end) =
                    (rows.start * width + columns.start, (rows.end - 1) * width + columns.end);
                let left = args.sources[0]
                    .slice_rows(start.wrapping_add_signed(offset)..end.wrapping_add_signed(offset));
                let out = out.slice_rows(start - pixels.start..end - pixels.start);
                gemm(
                    s,
                    left,
                    RightOperand::new(weights, AccumulatorInit::Output),
                    Epilogue::default(),
                    out,
                );
            }
        }
        args.epilogue.slice_rows(pixels).apply(s, out);
    }
}
