//! Local feature guided fusion (equation 8), which halves the grid, and its three replacements.

use passant_nn::{Conv, ConvShape, LayerNorm, Linear, Scope};
use tch::Tensor;

use crate::attention::Attention;
use crate::{Downsample, ScgnetConfig, TOKEN_INIT};

#[derive(Debug)]
pub(crate) enum DownsampleLayer {
    Lfgf(Box<Lfgf>),
    Conv(Conv),
    Pool(i64),
}

impl DownsampleLayer {
    pub fn new(scope: &Scope, width: i64, config: &ScgnetConfig) -> Self {
        match config.downsample {
            Downsample::Lfgf => Self::Lfgf(Box::new(Lfgf::new(scope, width, config.head_width))),
            Downsample::Conv2 => {
                Self::Conv(Conv::new(scope, ConvShape::new(width, width, 2).stride(2)))
            }
            Downsample::Pool3 => Self::Pool(3),
            Downsample::Pool7 => Self::Pool(7),
        }
    }

    /// `[batch, h, w, width]` to `[batch, ceil(h / 2), ceil(w / 2), width]`.
    pub fn forward(&self, grid: &Tensor) -> Tensor {
        let sizes = grid.size();
        let padded = grid.constant_pad_nd([0, 0, 0, sizes[2] % 2, 0, sizes[1] % 2]);
        match self {
            Self::Lfgf(lfgf) => lfgf.forward(&padded),
            Self::Conv(conv) => apply_channels_first(&padded, |map| conv.forward(map)),
            Self::Pool(side) => apply_channels_first(grid, |map| {
                map.avg_pool2d(*side, 2, side / 2, false, false, None)
            }),
        }
    }
}

/// Applies a layer that takes `[batch, channels, h, w]` to `[batch, h, w, channels]`.
fn apply_channels_first(grid: &Tensor, layer: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    layer(&grid.permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}

#[derive(Debug)]
pub(crate) struct Lfgf {
    linear: Linear,
    guide: Conv,
    norm: LayerNorm,
    attention: Attention,
}

impl Lfgf {
    fn new(scope: &Scope, width: i64, head_width: i64) -> Self {
        Self {
            linear: Linear::new(&scope.at("linear"), width, width, TOKEN_INIT),
            guide: Conv::new(&scope.at("guide"), ConvShape::depthwise(width, 7).stride(2)),
            norm: LayerNorm::new(&scope.at("norm"), width),
            attention: Attention::new(&scope.at("attention"), width, head_width),
        }
    }

    /// Each guide token attends over itself and its own 2 x 2 window.
    fn forward(&self, grid: &Tensor) -> Tensor {
        let guides =
            apply_channels_first(&self.linear.forward(grid), |map| self.guide.forward(map));
        let (_, height, width, channels) = guides.size4().expect("a grid is 4-d");
        let windows =
            grid.reshape([-1, 2, width, 2, channels]).transpose(1, 2).reshape([-1, 4, channels]);
        let guides = guides.reshape([-1, 1, channels]);
        let group = self.norm.forward(&Tensor::cat(&[&guides, &windows], 1));
        let attended = self.attention.forward(&guides, &group.narrow(1, 0, 1), &group, None);
        attended.reshape([-1, height, width, channels])
    }
}
