//! The gradients of a depthwise convolution.

use super::conv::ConvShape;
use super::matrix::{MatrixView, MatrixViewMut};
use super::simd::Simd;

/// The backward pass, for one image, of a layer that [`super::depthwise::Depthwise`] supports.
#[derive(Clone, Copy)]
pub struct DepthwiseBackward<'a> {
    pub shape: &'a ConvShape,
    pub size: [usize; 2],
    pub input: MatrixView<'a>,
    /// The gradient of the layer's output.
    pub grad_output: MatrixView<'a>,
    /// A row for each tap.
    pub weights: MatrixView<'a>,
}

impl DepthwiseBackward<'_> {
    /// Accumulates into `grad_weight`, which has the layout of `weights`, and writes the input
    /// gradient to `out` if it is `Some`.
    pub fn run<S: Simd>(self, s: S, grad_weight: MatrixViewMut, out: Option<MatrixViewMut>) {
        let kernel = match self.shape.kernel[0] {
            3 => Self::run_with_kernel_size::<S, 3>,
            5 => Self::run_with_kernel_size::<S, 5>,
            7 => Self::run_with_kernel_size::<S, 7>,
            _ => Self::run_with_kernel_size::<S, 9>,
        };
        kernel(self, s, grad_weight, out);
    }

    fn run_with_kernel_size<S: Simd, const K: usize>(
        self,
        s: S,
        mut grad_weight: MatrixViewMut,
        mut out: Option<MatrixViewMut>,
    ) {
        let ([height, width], ConvShape { stride, in_channels, .. }) = (self.size, *self.shape);
        let out_width = width.div_ceil(stride);
        out.iter_mut().for_each(MatrixViewMut::fill_zeros);
        s.run(
            #[inline(always)]
            move || {
                for (out_y, kernel_y) in (0..height.div_ceil(stride))
                    .flat_map(|out_y| (0..K).map(move |kernel_y| (out_y, kernel_y)))
                {
                    let y = (out_y * stride + kernel_y).wrapping_sub(K / 2);
                    if y >= height {
                        continue;
                    }
                    let (grad_output, input) = (
                        self.grad_output.get_row_chunk(out_y, out_width),
                        self.input.get_row_chunk(y, width),
                    );
                    // Full vectors have a separate loop, which needs no length checks.
                    macro_rules! accumulate_channels {
                        ($channels:expr) => {
                            let (grad_output, input) = (
                                grad_output.slice_columns($channels),
                                input.slice_columns($channels),
                            );
                            let mut taps = [s.splat(0.0); K];
                            for x in 0..out_width {
                                let value = s.load(grad_output.row(x));
                                for k in 0..K {
                                    let input_x = (x * stride + k).wrapping_sub(K / 2);
                                    if input_x < input.row_count() {
                                        taps[k] = s.fma(value, s.load(input.row(input_x)), taps[k]);
                                    }
                                }
                            }
                            for k in 0..K {
                                let sum = &mut grad_weight.row(kernel_y * K + k)[$channels];
                                s.store(sum, s.load(sum) + taps[k]);
                            }
                            if let Some(out) = &mut out {
                                let mut out = out.slice_rows(y * width..(y + 1) * width);
                                let mut out = out.slice_columns($channels);
                                for k in 0..K {
                                    let weight =
                                        s.load(&self.weights.row(kernel_y * K + k)[$channels]);
                                    for x in 0..out_width {
                                        let input_x = (x * stride + k).wrapping_sub(K / 2);
                                        if input_x < width {
                                            let dst = out.row(input_x);
                                            let value = s.load(grad_output.row(x));
                                            s.store(dst, s.fma(value, weight, s.load(dst)));
                                        }
                                    }
                                }
                            }
                        };
                    }
                    let tail_start = in_channels - in_channels % S::LANES;
                    for channel in (0..tail_start).step_by(S::LANES) {
                        accumulate_channels!(channel..channel + S::LANES);
                    }
                    if tail_start < in_channels {
                        accumulate_channels!(tail_start..in_channels);
                    }
                }
            },
        );
    }
}
