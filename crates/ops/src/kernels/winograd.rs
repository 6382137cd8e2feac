//! Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 multiplications instead of 144 for a tile of 4
//! x 4 outputs. The interpolation points are 0, +-2/3, +-3/2 and infinity, which halve the rounding
//! error of the usual 0, +-1, +-2. A dilated convolution uses tiles whose pixels are `dilation`
//! apart.

use super::compute_chunk_size;
use super::conv::{ConvArguments, ConvShape};
use super::epilogue::{Epilogue, InlineActivation};
use super::gemm::{AccumulatorInit, RightOperand, TILE_ROWS, gemm_prequantised};
use super::matrix::{MatrixView, MatrixViewMut};
use super::packing::{PackedMatrix, get_quantised_width, quantise};
use super::scratch::ScratchBuffer;
use super::simd::{MAX_LANES, Simd};

const A: f32 = 2.0 / 3.0;
const B: f32 = 3.0 / 2.0;
const POSITION_COUNT: usize = 36;

/// One weight matrix for each of the 36 positions in a transformed tile.
pub struct Winograd(Vec<PackedMatrix>);

/// Yields the top-left output pixel of each tile.
pub fn list_tiles(
    [height, width]: [usize; 2],
    dilation: usize,
) -> impl Iterator<Item = [usize; 2]> {
    let list_starts = move |length| {
        (0..length).filter(move |position: &usize| (position / dilation).is_multiple_of(4))
    };
    list_starts(height).flat_map(move |y| list_starts(width).map(move |x| [y, x]))
}

/// Evaluates the kernel's polynomial at each interpolation point, divided by the product of that
/// point's distances from the others.
#[inline(always)]
fn transform_weights<S: Simd>(s: S, [g0, g1, g2]: [S::V; 3]) -> [S::V; 6] {
    let mut transformed = [g0, g0, g0, g0, g0, g2];
    for (index, point, other_point) in [(1, A, B), (3, B, A)] {
        let scale = s.splat(0.5 / (point * point * (point * point - other_point * other_point)));
        let (even, odd) = (s.fma(g2, s.splat(point * point), g0), g1 * s.splat(point));
        (transformed[index], transformed[index + 1]) = ((even + odd) * scale, (even - odd) * scale);
    }
    transformed
}

#[inline(always)]
fn transform_input<S: Simd>(s: S, d: [S::V; 6]) -> [S::V; 6] {
    let coefficient = s.splat(-(A * A + B * B));
    let mut transformed = [s.fma(d[2], coefficient, d[0] + d[4]); 6];
    transformed[5] = s.fma(d[3], coefficient, d[1] + d[5]);
    for (index, point, other_point) in [(1, A, B), (3, B, A)] {
        let square = s.splat(-other_point * other_point);
        let (even, odd) = (s.fma(d[2], square, d[4]), s.fma(d[1], square, d[3]));
        (transformed[index], transformed[index + 1]) =
            (s.fma(odd, s.splat(point), even), s.fma(odd, s.splat(-point), even));
    }
    transformed
}

#[inline(always)]
fn transform_output<S: Simd>(s: S, m: [S::V; 6]) -> [S::V; 4] {
    let (even, odd) = ([m[1] + m[2], m[3] + m[4]], [m[1] - m[2], m[3] - m[4]]);
    [
        m[0] + even[0] + even[1],
        s.fma(odd[0], s.splat(A), odd[1] * s.splat(B)),
        s.fma(even[0], s.splat(A * A), even[1] * s.splat(B * B)),
        s.fma(odd[0], s.splat(A * A * A), s.fma(odd[1], s.splat(B * B * B), m[5])),
    ]
}

/// Applies `$transform` to the columns of an `$in_size` x `$in_size` tile, and then to its rows.
macro_rules! transform_2d {
    ($s:ident, $transform:ident: $in_size:literal => $out_size:literal, |$position:ident| $load:expr, |$y:ident, $row:ident| $store:expr) => {
        let mut intermediate = [[$s.splat(0.0); $in_size]; $out_size];
        for x in 0..$in_size {
            let mut column = [$s.splat(0.0); $in_size];
            for y in 0..$in_size {
                let $position = y * $in_size + x;
                column[y] = $load;
            }
            let column = $transform($s, column);
            for y in 0..$out_size {
                intermediate[y][x] = column[y];
            }
        }
        for $y in 0..$out_size {
            let $row = &mut $transform($s, intermediate[$y]);
            $store;
        }
    };
}

impl Winograd {
    pub fn new<S: Simd>(s: S, shape: &ConvShape, weights: MatrixView, use_int16: bool) -> Self {
        let ConvShape { in_channels, out_channels, .. } = *shape;
        let width = in_channels.next_multiple_of(MAX_LANES);
        let mut transformed = vec![0.0; out_channels * POSITION_COUNT * width];
        s.run(
            #[inline(always)]
            || {
                for (output, dst) in transformed.chunks_mut(POSITION_COUNT * width).enumerate() {
                    let taps = MatrixView::new(weights.row(output), in_channels);
                    for channel in (0..in_channels).step_by(S::LANES) {
                        transform_2d!(s, transform_weights: 3 => 6, |tap| s.load(&taps.row(tap)[channel..]), |y, row| {
                            for x in 0..6 {
                                s.store(&mut dst[(6 * y + x) * width + channel..], row[x]);
                            }
                        });
                    }
                }
            },
        );
        let use_int16 = use_int16 && PackedMatrix::is_int16_faster(in_channels, out_channels);
        let get_position_weights = |position: usize| {
            MatrixView::new(&transformed, POSITION_COUNT * width)
                .slice_columns(position * width..position * width + in_channels)
        };
        Self(passant_sys::map_parallel(0..POSITION_COUNT, |position| {
            PackedMatrix::from_weights(s, get_position_weights(position), use_int16)
        }))
    }

    pub fn run<S: Simd>(&self, s: S, mut args: ConvArguments, mut out: MatrixViewMut) {
        let ConvShape { in_channels, out_channels, dilation, .. } = *args.shape;
        let use_int16 = self.0[0].is_quantised();
        let left_width = if use_int16 { get_quantised_width(in_channels) } else { in_channels };
        // A tile's positions are consecutive in one row. One extra cache line per row prevents all
        // tiles from mapping to the same cache set.
        let (left_stride, sum_stride) = (
            if use_int16 { left_width } else { get_f32_stride(in_channels) },
            get_f32_stride(out_channels),
        );
        let [left_row_stride, sum_row_stride] =
            [left_stride, sum_stride].map(|stride| POSITION_COUNT * stride + MAX_LANES);
        let tiles: Vec<_> = list_tiles(args.size, dilation).collect();
        let max_block_size = if in_channels * out_channels > 4096 {
            16 * TILE_ROWS
        } else {
            3 * TILE_ROWS * passant_sys::get_thread_count()
        };
        let block_size =
            tiles.len().div_ceil(tiles.len().div_ceil(max_block_size)).next_multiple_of(TILE_ROWS);
        let (mut transformed_inputs, mut sums) = (
            ScratchBuffer::new(block_size * left_row_stride),
            ScratchBuffer::new(block_size * sum_row_stride),
        );
        let activation = args.epilogue.take_inline_activation();
        for tiles in tiles.chunks(block_size) {
            let mac_count = tiles.len() * POSITION_COUNT * in_channels * out_channels;
            let mut transformed_inputs = MatrixViewMut::new(
                &mut transformed_inputs.0[..tiles.len() * left_row_stride],
                left_row_stride,
            );
            passant_sys::run_parallel(
                transformed_inputs.reborrow().split_rows(compute_chunk_size(
                    tiles.len(),
                    1,
                    mac_count,
                )),
                |(tile_range, dst)| {
                    transform_input_tiles(s, args, &tiles[tile_range], dst, use_int16);
                },
            );
            let mut sums =
                MatrixViewMut::new(&mut sums.0[..tiles.len() * sum_row_stride], sum_row_stride);
            let mut position_sums = sums.slice_columns(0..POSITION_COUNT * sum_stride);
            let chunks = position_sums
                .reborrow()
                .split_columns(sum_stride * compute_chunk_size(POSITION_COUNT, 1, mac_count));
            passant_sys::run_parallel(chunks, |(column_range, mut sums)| {
                for (index, position) in
                    (column_range.start / sum_stride..column_range.end / sum_stride).enumerate()
                {
                    let left = transformed_inputs
                        .view()
                        .slice_columns(position * left_stride..position * left_stride + left_width);
                    let out =
                        sums.slice_columns(index * sum_stride..index * sum_stride + out_channels);
                    let right = RightOperand::new(&self.0[position], AccumulatorInit::Zero);
                    gemm_prequantised(s, left, right, Epilogue::default(), out);
                }
            });
            let chunks = out.reborrow().split_columns(compute_chunk_size(
                out_channels,
                MAX_LANES,
                mac_count,
            ));
            passant_sys::run_parallel(chunks, |(column_range, out)| {
                transform_output_tiles(
                    s,
                    args,
                    tiles,
                    position_sums.view(),
                    column_range.start,
                    activation,
                    out,
                );
            });
        }
        if !args.epilogue.is_empty() {
            let pixel_count = out.view().row_count();
            let chunks =
                out.split_rows(compute_chunk_size(pixel_count, 1, 8 * pixel_count * out_channels));
            passant_sys::run_parallel(chunks, |(pixel_range, out)| {
                args.epilogue.slice_rows(pixel_range).apply(s, out)
            });
        }
    }
}

/// Writes each tile's transformed input into a row of `dst`.
fn transform_input_tiles<S: Simd>(
    s: S,
    args: ConvArguments,
    tiles: &[[usize; 2]],
    mut dst: MatrixViewMut,
    use_int16: bool,
) {
    let ConvShape { in_channels, dilation, .. } = *args.shape;
    let ([height, width], stride) = (args.size, get_f32_stride(in_channels));
    let mut f32_buffer = ScratchBuffer::new(if use_int16 { POSITION_COUNT * stride } else { 0 });
    let zeros = vec![0.0; in_channels];
    s.run(
        #[inline(always)]
        move || {
            for (index, tile) in tiles.iter().enumerate() {
                let transformed = if use_int16 { &mut f32_buffer.0 } else { dst.row(index) };
                let (mut transformed, mut source_offset) =
                    (MatrixViewMut::new(&mut transformed[..POSITION_COUNT * stride], stride), 0);
                for source in args.sources {
                    let mut patch = [&zeros[..source.column_count()]; POSITION_COUNT];
                    for (position, pixel) in patch.iter_mut().enumerate() {
                        let y = (tile[0] + position / 6 * dilation).wrapping_sub(dilation);
                        let x = (tile[1] + position % 6 * dilation).wrapping_sub(dilation);
                        if y < height && x < width {
                            *pixel = source.row(y * width + x);
                        }
                    }
                    for channel in (0..source.column_count()).step_by(S::LANES) {
                        // A partial vector overruns into the next source's columns or the padding.
                        let mut lanes = transformed.slice_columns(
                            source_offset + channel..source_offset + channel + S::LANES,
                        );
                        let mut lanes = lanes.slice_rows(0..POSITION_COUNT);
                        transform_2d!(s, transform_input: 6 => 6, |position| s.load(&patch[position][channel..]), |y, row| {
                            for x in 0..6 {
                                s.store(lanes.row(6 * y + x), row[x]);
                            }
                        });
                    }
                    source_offset += source.column_count();
                }
                if use_int16 {
                    let quantised =
                        MatrixViewMut::new(dst.row(index), get_quantised_width(in_channels));
                    quantise(
                        s,
                        MatrixView::new(&f32_buffer.0, stride).slice_columns(0..in_channels),
                        quantised,
                    );
                }
            }
        },
    );
}

/// Returns the stride between a tile's positions in f32.
fn get_f32_stride(channels: usize) -> usize {
    channels.next_multiple_of(MAX_LANES) + MAX_LANES
}

/// Transforms each row of `sums` into the output pixels of its tile, for the channels of `out`,
/// which start at `first_channel`.
fn transform_output_tiles<S: Simd>(
    s: S,
    args: ConvArguments,
    tiles: &[[usize; 2]],
    sums: MatrixView,
    first_channel: usize,
    activation: InlineActivation,
    mut out: MatrixViewMut,
) {
    let ([height, width], dilation) = (args.size, args.shape.dilation);
    s.run(
        #[inline(always)]
        move || {
            for (index, tile) in tiles.iter().enumerate() {
                let sums = MatrixView::new(sums.row(index), sums.column_count() / POSITION_COUNT)
                    .slice_rows(0..POSITION_COUNT);
                for channel in (0..out.view().column_count()).step_by(S::LANES) {
                    let lanes = sums
                        .slice_columns(first_channel + channel..first_channel + channel + S::LANES);
                    let bias = s.load(&args.bias[first_channel + channel..]);
                    transform_2d!(s, transform_output: 6 => 4, |position| s.load(lanes.row(position)), |tile_y, row| {
                        for sum in row.iter_mut() {
                            *sum = *sum + bias;
                        }
                        activation.apply(s, row);
                        for tile_x in 0..4 {
                            let (y, x) = (tile[0] + tile_y * dilation, tile[1] + tile_x * dilation);
                            if y < height && x < width {
                                s.store(&mut out.row(y * width + x)[channel..], row[tile_x]);
                            }
                        }
                    });
                }
            }
        },
    );
}
