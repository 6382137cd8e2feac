//! Depthwise convolution, computed for one vector of channels and a run of adjacent pixels at a
//! time. Grouped convolutions whose groups fit in a vector use the same kernel, with one lane
//! permutation of the input for each channel of a group.
#![allow(unsafe_code)]

use super::compute_chunk_size;
use super::conv::{ConvArguments, ConvShape};
use super::epilogue::InlineActivation;
use super::matrix::{MatrixView, MatrixViewMut};
use super::scratch::AlignedBuffer;
use super::simd::Simd;

/// The largest supported kernel height and width.
const MAX_KERNEL_SIZE: usize = 9;

/// The weights as `[vectors of channels, kernel height, group size, kernel width, lanes]`.
pub struct Depthwise(AlignedBuffer);

impl Depthwise {
    pub fn supports_shape<S: Simd>(_: S, shape: &ConvShape) -> bool {
        let ConvShape { in_channels, out_channels, kernel, stride, dilation, groups } = *shape;
        in_channels == out_channels
            && in_channels >= S::LANES
            && (groups == in_channels
                || (groups > 1 && kernel[0] == 3 && S::LANES.is_multiple_of(in_channels / groups)))
            && dilation == 1
            && kernel[0] == kernel[1]
            && matches!((kernel[1], stride), (3 | 5 | 7, 1 | 2) | (9, 1))
    }

    pub fn new<S: Simd>(_: S, shape: &ConvShape, weights: MatrixView) -> Self {
        let (kernel_size, channels, group_size) =
            (shape.kernel[0], shape.in_channels, shape.in_channels / shape.groups);
        let get_weight_vector = |index: usize| {
            let (kernel_x, lane_xor, kernel_y) = (
                index % kernel_size,
                index / kernel_size % group_size,
                index / kernel_size / group_size % kernel_size,
            );
            let first_channel =
                (index / weights.column_count() * S::LANES).min(channels - S::LANES);
            let get_weight_index = move |channel: usize| {
                (kernel_y * kernel_size + kernel_x) * group_size + (channel ^ lane_xor) % group_size
            };
            (first_channel..first_channel + S::LANES)
                .map(move |channel| weights.row(channel)[get_weight_index(channel)])
        };
        let (vector_count, mut packed) =
            (channels.div_ceil(S::LANES) * weights.column_count(), AlignedBuffer::default());
        packed.resize(vector_count * S::LANES);
        packed
            .iter_mut()
            .zip((0..vector_count).flat_map(get_weight_vector))
            .for_each(|(dst, value)| *dst = value);
        Self(packed)
    }

    pub fn run<S: Simd>(&self, s: S, mut args: ConvArguments, out: MatrixViewMut) {
        let ([height, width], activation) =
            (args.output_size, args.epilogue.take_inline_activation());
        let mac_count = 2 * height * width * self.0.len();
        passant_sys::run_parallel(
            out.split_rows(width * compute_chunk_size(height, 1, mac_count)),
            |(pixel_range, mut out)| {
                let get_input_row = |y| args.sources[0].get_row_chunk(y, args.size[1]);
                for (index, y) in (pixel_range.start / width..pixel_range.end / width).enumerate() {
                    self.compute_row(
                        s,
                        &args,
                        &get_input_row,
                        y,
                        activation,
                        out.slice_rows(index * width..(index + 1) * width),
                    );
                }
                args.epilogue.slice_rows(pixel_range).apply(s, out);
            },
        );
    }

    /// Computes output row `y`. `get_input_row` returns the pixels of an input row.
    pub(super) fn compute_row<'a, S: Simd>(
        &self,
        s: S,
        args: &ConvArguments,
        get_input_row: &dyn Fn(usize) -> MatrixView<'a>,
        y: usize,
        activation: InlineActivation,
        out: MatrixViewMut,
    ) {
        let (kernel_size, stride, mut input_rows) =
            (args.shape.kernel[1], args.shape.stride, [None; MAX_KERNEL_SIZE]);
        for (kernel_y, row) in input_rows.iter_mut().enumerate().take(kernel_size) {
            *row = Some((y * stride + kernel_y).wrapping_sub(kernel_size / 2))
                .filter(|&y| y < args.size[0])
                .map(get_input_row);
        }
        let is_grouped = args.shape.groups < args.shape.in_channels;
        macro_rules! select_kernel {
            ($(($kernel_size:literal, $stride:literal)),*) => {
                match (kernel_size, stride) {
                    (_, 1) if is_grouped && S::LANES > 8 => Self::run_microkernel::<S, 3, 1, 12, true>,
                    (_, 1) if is_grouped => Self::run_microkernel::<S, 3, 1, 8, true>,
                    _ if is_grouped => Self::run_microkernel::<S, 3, 2, 6, true>,
                    $(($kernel_size, $stride) if args.output_size[1] <= 4 => Self::run_microkernel::<S, $kernel_size, $stride, 4, false>,
                    ($kernel_size, $stride) => Self::run_microkernel::<S, $kernel_size, $stride, 8, false>,)*
                    _ => unreachable!("`supports_shape` accepts only these shapes"),
                }
            };
        }
        select_kernel!((3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2), (9, 1))(
            self,
            s,
            args,
            &input_rows,
            activation,
            out,
        );
    }

    /// Computes `P` output pixels at a time, so that each loaded input is reused from a register.
    fn run_microkernel<
        S: Simd,
        const K: usize,
        const STRIDE: usize,
        const P: usize,
        const GROUPED: bool,
    >(
        &self,
        s: S,
        args: &ConvArguments,
        input_rows: &[Option<MatrixView>; MAX_KERNEL_SIZE],
        activation: InlineActivation,
        mut out: MatrixViewMut,
    ) {
        let (width, padding, channels, out_width) =
            (args.size[1], K / 2, out.view().column_count(), out.view().row_count());
        assert!(
            input_rows
                .iter()
                .flatten()
                .all(|row| (row.row_count(), row.column_count()) == (width, channels))
        );
        let group_size = if GROUPED { args.shape.in_channels / args.shape.groups } else { 1 };
        assert!(
            channels >= S::LANES
                && self.0.len() == group_size * K * K * channels.next_multiple_of(S::LANES)
                && args.bias.len() >= channels
        );
        let (weights, bias) = (self.0.as_ptr(), args.bias.as_ptr());
        let (out_stride, dst) = (out.view().row_stride(), out.as_mut_ptr());
        s.run(
            #[inline(always)]
            // SAFETY: `mask` bounds reads to the input rows, `out_width` bounds writes to the
            // output row, and the vector at `channel` ends within `channels`.
            move || unsafe {
                for first_x in (0..out_width).step_by(P) {
                    let span = (P - 1) * STRIDE + K;
                    let valid_range = padding.saturating_sub(first_x * STRIDE)
                        ..span.min(width + padding - first_x * STRIDE);
                    let mask = (1u32 << valid_range.end) - (1 << valid_range.start);
                    for channel in (0..channels).step_by(S::LANES) {
                        let weights = weights.add(channel * group_size * K * K);
                        // A partial last vector is shifted back, and recomputes some channels.
                        let channel = channel.min(channels - S::LANES);
                        let mut sums = [s.read(bias.add(channel)); P];
                        for weight_row in 0..K * group_size {
                            let Some(row) = input_rows[weight_row >> group_size.trailing_zeros()]
                            else {
                                continue;
                            };
                            let (pixel_stride, pixel) =
                                (row.row_stride(), (first_x * STRIDE).wrapping_sub(padding));
                            let src = row
                                .as_ptr()
                                .wrapping_add(pixel.wrapping_mul(pixel_stride))
                                .wrapping_add(channel);
                            let mut taps = [sums[0]; K];
                            for kernel_x in 0..K {
                                taps[kernel_x] =
                                    s.read(weights.add((weight_row * K + kernel_x) * S::LANES));
                            }
                            macro_rules! unroll_columns {
                                ($($x:literal)*) => {$(
                                    if $x < span && mask & (1 << $x) != 0 {
                                        let value = s.read(src.wrapping_add($x * pixel_stride));
                                        let value = if GROUPED {
                                            s.permute_lanes(value, weight_row & (group_size - 1))
                                        } else {
                                            value
                                        };
                                        for p in 0..P {
                                            if let Some(&tap) = taps.get(usize::wrapping_sub($x, p * STRIDE)) {
                                                sums[p] = s.fma(value, tap, sums[p]);
                                            }
                                        }
                                    }
                                )*};
                            }
                            // Unrolled manually, because the compiler does not unroll this far.
                            unroll_columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
                        }
                        activation.apply(s, &mut sums);
                        for p in 0..P {
                            if first_x + p < out_width {
                                s.write(dst.add((first_x + p) * out_stride + channel), sums[p]);
                            }
                        }
                    }
                }
            },
        );
    }
}
