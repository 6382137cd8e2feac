//! Convolution shapes and algorithm selection.

use super::depthwise::Depthwise;
use super::epilogue::Epilogue;
use super::im2col::Im2col;
use super::matrix::{MatrixView, MatrixViewMut};
use super::per_tap::PerTap;
use super::simd::Simd;
use super::winograd::{self, Winograd};

/// Sizes are `[height, width]`. The padding is half of the dilated kernel size, rounded down.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape {
    pub in_channels: usize,
    pub out_channels: usize,
    pub kernel: [usize; 2],
    pub stride: usize,
    pub dilation: usize,
    pub groups: usize,
}

impl ConvShape {
    #[inline(always)]
    pub fn padding(&self) -> [usize; 2] {
        [(self.kernel[0] - 1) / 2 * self.dilation, (self.kernel[1] - 1) / 2 * self.dilation]
    }

    pub fn tap_count(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    pub fn is_pointwise(&self) -> bool {
        self.kernel == [1, 1] && self.stride == 1
    }

    /// Returns `None` if the kernel is larger than the padded input.
    pub fn compute_output_size(&self, size: [usize; 2]) -> Option<[usize; 2]> {
        let compute_size = |i: usize| {
            let dilated_size = (self.kernel[i] - 1) * self.dilation + 1;
            Some((size[i] + 2 * self.padding()[i]).checked_sub(dilated_size)? / self.stride + 1)
        };
        Some([compute_size(0)?, compute_size(1)?])
    }
}

/// The arguments of a convolution for one image.
#[derive(Clone, Copy)]
pub struct ConvArguments<'a> {
    pub shape: &'a ConvShape,
    /// The input is the channel-wise concatenation of these matrices.
    pub sources: &'a [MatrixView<'a>],
    pub size: [usize; 2],
    pub output_size: [usize; 2],
    /// A scale for each input channel.
    pub gate: Option<&'a [f32]>,
    /// One value for each output channel, followed by one vector of padding.
    pub bias: &'a [f32],
    pub epilogue: Epilogue<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvAlgorithm {
    Im2col,
    Depthwise,
    PerTap,
    Winograd,
}

impl ConvAlgorithm {
    pub const COUNT: usize = 4;

    /// Selects the cheapest algorithm for an image of `size`. Costs are in multiply-adds, and data
    /// movement is modelled as extra rows or columns that take the same time.
    pub fn select<S: Simd>(
        s: S,
        shape: &ConvShape,
        size: [usize; 2],
        is_single_input: bool,
    ) -> Self {
        let ConvShape { in_channels, out_channels, kernel, stride, dilation, groups } = *shape;
        if is_single_input && Depthwise::supports_shape(s, shape) {
            return Self::Depthwise;
        }
        let preserves_size = stride == 1 && kernel.iter().all(|size| size % 2 == 1);
        if groups > 1 || !preserves_size || shape.is_pointwise() {
            return Self::Im2col;
        }
        let im2col_cost =
            size[0] * size[1] * shape.tap_count() * (in_channels + 4) * (out_channels + 8);
        let per_tap_cost = (is_single_input && dilation > 1).then(|| {
            let (pixel_count, gemm_count) = PerTap::count_pixels_and_gemms(shape, size);
            pixel_count * (in_channels + 12) * (out_channels + 4)
                + gemm_count * (3000 + in_channels * out_channels)
        });
        let winograd_cost = (kernel == [3, 3]).then(|| {
            let tile_count = winograd::list_tiles(size, dilation).count() + 3;
            36 * (tile_count * (in_channels * out_channels + 70 * in_channels + 50 * out_channels)
                + 6000)
        });
        let costs = [
            (Some(im2col_cost), Self::Im2col),
            (per_tap_cost, Self::PerTap),
            (winograd_cost, Self::Winograd),
        ];
        let candidates = costs.into_iter().filter(|(cost, _)| cost.is_some());
        candidates.min_by_key(|(cost, _)| *cost).map_or(Self::Im2col, |(_, algorithm)| algorithm)
    }
}

/// Weights in the layout of one algorithm, for one instruction set.
pub enum PackedWeights {
    Im2col(Im2col),
    Depthwise(Depthwise),
    PerTap(PerTap),
    Winograd(Winograd),
}

impl PackedWeights {
    /// `weights` has one row for each output channel:
    /// `[kernel height, kernel width, in_channels / groups]`.
    pub fn new<S: Simd>(
        s: S,
        algorithm: ConvAlgorithm,
        shape: &ConvShape,
        weights: MatrixView,
        use_int16: bool,
    ) -> Self {
        match algorithm {
            ConvAlgorithm::Im2col => Self::Im2col(Im2col::new(s, shape, weights, use_int16)),
            ConvAlgorithm::Depthwise => Self::Depthwise(Depthwise::new(s, shape, weights)),
            ConvAlgorithm::PerTap => Self::PerTap(PerTap::new(s, shape, weights, use_int16)),
            ConvAlgorithm::Winograd => Self::Winograd(Winograd::new(s, shape, weights, use_int16)),
        }
    }

    pub fn run<S: Simd>(&self, s: S, args: ConvArguments, out: MatrixViewMut) {
        match self {
            Self::Im2col(weights) => weights.run(s, args, out),
            Self::Depthwise(weights) => weights.run(s, args, out),
            Self::PerTap(weights) => weights.run(s, args, out),
            Self::Winograd(weights) => weights.run(s, args, out),
        }
    }
}
