//! Any convolution as a matrix product (im2col): the input patches are gathered into rows, one
//! block at a time.

use std::ops::Range;

use super::compute_chunk_size;
use super::conv::{ConvArguments, ConvShape};
use super::gemm::{AccumulatorInit, RightOperand, TILE_ROWS, gemm};
use super::int8;
use super::matrix::{MatrixView, MatrixViewMut, split_range};
use super::packing::PackedMatrix;
use super::scratch::ScratchBuffer;
use super::simd::Simd;

/// One weight matrix for each bundle of groups. Groups narrower than a vector are bundled into a
/// block-diagonal matrix.
pub struct Im2col(Vec<PackedMatrix>);

impl Im2col {
    pub fn new<S: Simd>(s: S, shape: &ConvShape, weights: MatrixView, use_int16: bool) -> Self {
        let (group_inputs, group_outputs) =
            (shape.in_channels / shape.groups, shape.out_channels / shape.groups);
        let fills_vector = |bundle_size: &usize| {
            shape.groups.is_multiple_of(*bundle_size) && bundle_size * group_outputs >= S::LANES
        };
        let bundle_size = (1..shape.groups).find(fills_vector).unwrap_or(shape.groups);
        let depth = shape.tap_count() * bundle_size * group_inputs;
        let use_int16 =
            use_int16 && PackedMatrix::is_int16_faster(depth, bundle_size * group_outputs);
        let pack_bundle = |index| {
            let bundle_weights = weights.get_row_chunk(index, bundle_size * group_outputs);
            if bundle_size == 1 {
                return PackedMatrix::from_weights(s, bundle_weights, use_int16);
            }
            let mut block_diagonal = vec![0.0; bundle_size * group_outputs * depth];
            for (output, row) in block_diagonal.chunks_mut(depth).enumerate() {
                for (dst, tap) in row
                    .chunks_mut(bundle_size * group_inputs)
                    .zip(bundle_weights.row(output).chunks(group_inputs))
                {
                    dst[output / group_outputs * group_inputs..][..group_inputs]
                        .copy_from_slice(tap);
                }
            }
            PackedMatrix::from_weights(s, MatrixView::new(&block_diagonal, depth), use_int16)
        };
        Self((0..shape.groups / bundle_size).map(pack_bundle).collect())
    }

    /// Packs the weights in int8, if the layer is an ungrouped 1x1 convolution for which int8 is
    /// faster.
    pub fn try_new_int8<S: Simd>(s: S, shape: &ConvShape, weights: MatrixView) -> Option<Self> {
        let is_faster = (shape.tap_count(), shape.groups) == (1, 1)
            && int8::is_int8_faster::<S>(shape.in_channels, shape.out_channels);
        is_faster.then(|| Self(vec![int8::pack_weights(s, weights)]))
    }

    pub fn run<S: Simd>(&self, s: S, args: ConvArguments, out: MatrixViewMut) {
        let (pixel_count, out_channels, bundle_outputs) =
            (out.view().row_count(), out.view().column_count(), self.0[0].column_count);
        // A product with few rows is bound by the memory bandwidth of reading its weights.
        let mac_count = (pixel_count + 3) * out_channels * self.0[0].depth;
        // Splitting the larger operand minimises the data that each thread reads.
        if pixel_count >= out_channels || (self.0.len() > 1 && pixel_count >= 4 * TILE_ROWS) {
            let chunks = out.split_rows(compute_chunk_size(pixel_count, 2, mac_count));
            passant_sys::run_parallel(chunks, |(rows, out)| {
                self.compute_block(s, args, rows, 0..out_channels, out)
            });
        } else {
            let alignment = if self.0.len() > 1 { bundle_outputs } else { 2 * S::LANES };
            let chunks = out.split_columns(compute_chunk_size(out_channels, alignment, mac_count));
            passant_sys::run_parallel(chunks, |(columns, out)| {
                self.compute_block(s, args, 0..pixel_count, columns, out)
            });
        }
    }

    /// Computes the given `rows` and `columns` of the output on the current thread.
    pub(super) fn compute_block<S: Simd>(
        &self,
        s: S,
        args: ConvArguments,
        rows: Range<usize>,
        columns: Range<usize>,
        mut out: MatrixViewMut,
    ) {
        let (depth, bundle_outputs) = (self.0[0].depth, self.0[0].column_count);
        let bundle_inputs = args.shape.in_channels / self.0.len();
        let is_input_direct =
            args.shape.is_pointwise() && args.sources.len() == 1 && args.gate.is_none();
        // A block fits in the L1 cache, unless the weights exceed the L2 cache. In that case the
        // block is long enough to amortise loading them from memory.
        let exceeds_l2_cache = depth * columns.len() > 64 << 10;
        let block_size = if exceeds_l2_cache {
            16 * TILE_ROWS
        } else {
            (3072 / depth / TILE_ROWS).clamp(4, 16) * TILE_ROWS
        };
        let block_size =
            rows.len().div_ceil(rows.len().div_ceil(block_size)).next_multiple_of(TILE_ROWS);
        let mut gathered = ScratchBuffer::new(if is_input_direct { 0 } else { block_size * depth });
        for pixels in split_range(rows.clone(), block_size) {
            let mut out = out.slice_rows(pixels.start - rows.start..pixels.end - rows.start);
            for column_range in split_range(columns.clone(), bundle_outputs) {
                let (bundle, first_column) =
                    (column_range.start / bundle_outputs, column_range.start % bundle_outputs);
                let channels = bundle * bundle_inputs..(bundle + 1) * bundle_inputs;
                let left = if is_input_direct {
                    args.sources[0].slice_rows(pixels.clone()).slice_columns(channels)
                } else {
                    let dst = &mut gathered.0[..pixels.len() * depth];
                    if self.0.len() > 1 {
                        let sources = &[args.sources[0].slice_columns(channels)];
                        gather_patches(
                            s,
                            ConvArguments { sources, ..args },
                            pixels.start,
                            dst,
                            bundle_inputs,
                        );
                    } else {
                        gather_patches(s, args, pixels.start, dst, bundle_inputs);
                    }
                    MatrixView::new(dst, depth)
                };
                let init = AccumulatorInit::Bias(&args.bias[bundle * bundle_outputs..]);
                let right = RightOperand { matrix: &self.0[bundle], first_column, init };
                let epilogue =
                    args.epilogue.slice_rows(pixels.clone()).slice_columns(column_range.clone());
                let out = out.slice_columns(
                    column_range.start - columns.start..column_range.end - columns.start,
                );
                gemm(s, left, right, epilogue, out);
            }
        }
    }
}

/// Fills `dst` with one input patch per row, for the output pixels from `first_pixel`.
fn gather_patches<S: Simd>(
    s: S,
    args: ConvArguments,
    first_pixel: usize,
    dst: &mut [f32],
    channels: usize,
) {
    let ConvShape { kernel, stride, dilation, .. } = *args.shape;
    let ([pad_top, pad_left], source) = (args.shape.padding(), args.sources[0]);
    if args.shape.is_pointwise() {
        return concat_sources(s, args, first_pixel, MatrixViewMut::new(dst, channels));
    }
    let ([height, width], out_width) = (args.size, args.output_size[1]);
    let are_taps_contiguous =
        dilation == 1 && source.row_stride() == channels && source.column_count() == channels;
    // The output columns for which each tap reads the image and not the padding.
    let get_valid_range = |tap: usize| {
        pad_left.saturating_sub(tap * dilation).div_ceil(stride)
            ..(width + pad_left).saturating_sub(tap * dilation).div_ceil(stride)
    };
    let valid_ranges: Vec<_> = (0..kernel[1]).map(get_valid_range).collect();
    let interior = if are_taps_contiguous {
        valid_ranges[0].start..valid_ranges[kernel[1] - 1].end
    } else {
        0..0
    };
    let clamp_range = |bounds: &Range<usize>, range: &Range<usize>| {
        let start = range.start.clamp(bounds.start, bounds.end);
        start..range.end.clamp(start, bounds.end)
    };
    let kernel_row_length = kernel[1] * channels;
    let mut dst = MatrixViewMut::new(dst, kernel[0] * kernel_row_length);
    s.run(
        #[inline(always)]
        move || {
            let (mut row, mut column, mut filled_rows) =
                (first_pixel / out_width, first_pixel % out_width, 0);
            while filled_rows < dst.view().row_count() {
                let x_range = column..out_width.min(column + dst.view().row_count() - filled_rows);
                let (interior, to_dst_row) =
                    (clamp_range(&x_range, &interior), |x: usize| x - column + filled_rows);
                for kernel_y in 0..kernel[0] {
                    let y = (row * stride + kernel_y * dilation).wrapping_sub(pad_top);
                    let mut dst = dst.slice_columns(
                        kernel_y * kernel_row_length..(kernel_y + 1) * kernel_row_length,
                    );
                    if y >= height {
                        dst.slice_rows(to_dst_row(x_range.start)..to_dst_row(x_range.end))
                            .fill_zeros();
                        continue;
                    }
                    let get_pixel_index = |x: usize, tap: usize| {
                        (y * width + x * stride + tap * dilation).wrapping_sub(pad_left)
                    };
                    if !interior.is_empty() {
                        let windows = source.windows(
                            get_pixel_index(interior.start, 0),
                            interior.len(),
                            stride,
                            kernel[1],
                        );
                        dst.slice_rows(to_dst_row(interior.start)..to_dst_row(interior.end))
                            .copy_from(s, 0, windows);
                    }
                    for edge in [x_range.start..interior.start, interior.end..x_range.end] {
                        for tap in 0..if edge.is_empty() { 0 } else { kernel[1] } {
                            let mut dst = dst.slice_columns(tap * channels..(tap + 1) * channels);
                            let (valid_range, mut channel_offset) =
                                (clamp_range(&edge, &valid_ranges[tap]), 0);
                            dst.slice_rows(to_dst_row(edge.start)..to_dst_row(valid_range.start))
                                .fill_zeros();
                            dst.slice_rows(to_dst_row(valid_range.end)..to_dst_row(edge.end))
                                .fill_zeros();
                            for source in args.sources {
                                let src = source.windows(
                                    get_pixel_index(valid_range.start, tap),
                                    valid_range.len(),
                                    stride,
                                    1,
                                );
                                dst.slice_rows(
                                    to_dst_row(valid_range.start)..to_dst_row(valid_range.end),
                                )
                                .copy_from(s, channel_offset, src);
                                channel_offset += source.column_count();
                            }
                        }
                    }
                }
                (row, column, filled_rows) = (row + 1, 0, filled_rows + x_range.len());
            }
        },
    );
}

/// Fills `dst` with the pixels of `args.sources` from `first_pixel`, concatenated along the
/// channels and multiplied by `args.gate`.
fn concat_sources<S: Simd>(s: S, args: ConvArguments, first_pixel: usize, mut dst: MatrixViewMut) {
    s.run(
        #[inline(always)]
        move || {
            let (pixel_count, mut offset) = (dst.view().row_count(), 0);
            for source in args.sources {
                let (src, channel_range) = (
                    source.slice_rows(first_pixel..first_pixel + pixel_count),
                    offset..offset + source.column_count(),
                );
                offset = channel_range.end;
                let Some(gate) = args.gate else {
                    dst.copy_from(s, channel_range.start, src);
                    continue;
                };
                let (gate, mut dst) =
                    (&gate[channel_range.clone()], dst.slice_columns(channel_range));
                for index in 0..pixel_count {
                    let (src, dst) =
                        (&src.row(index)[..gate.len()], &mut dst.row(index)[..gate.len()]);
                    for offset in (0..gate.len()).step_by(S::LANES) {
                        s.store(
                            &mut dst[offset..],
                            s.load(&src[offset..]) * s.load(&gate[offset..]),
                        );
                    }
                }
            }
        },
    );
}
