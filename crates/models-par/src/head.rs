//! From a feature map to one logit for each attribute. The first dimension of every tensor here is
//! the attribute, so that fine-tuning can copy the rows of single attributes.

use passant_nn::{BatchNorm, Init, Linear, Mode, Scope, Shared};
use tch::Tensor;

fn global_average_pool(features: &Tensor) -> Tensor {
    passant_ops::global_pool(features).expect("features are 4-d floats").flatten(1, 3)
}

/// A level's head: each attribute has its own attention across the channels.
#[derive(Debug)]
pub(crate) struct AttentionHead {
    attention: Shared,
    weight: Shared,
    bias: Shared,
}

impl AttentionHead {
    pub fn new(scope: &Scope, channels: i64, attributes: i64) -> Self {
        Self {
            attention: scope.weight("attention", &[attributes, 1, 3], Init::FanIn).into(),
            weight: scope.weight("weight", &[attributes, channels], Init::FanIn).into(),
            bias: scope.weight("bias", &[attributes], Init::Constant(0.0)).into(),
        }
    }

    /// `[batch, channels, h, w]` to `[batch, attributes]`.
    pub fn forward(&self, features: &Tensor) -> Tensor {
        let pooled = global_average_pool(features).unsqueeze(1);
        let gain = pooled.conv1d(&self.attention, None::<Tensor>, 1, 1, 1, 1).sigmoid() + 1.0;
        // A matmul, because OpenVINO 2026.5 miscomputes a sum followed by a bias for batches.
        (gain * &*self.weight).matmul(&pooled.transpose(1, 2)).squeeze_dim(2) + &*self.bias
    }
}

/// The fifth branch, on the backbone's last stage.
#[derive(Debug)]
pub(crate) struct LinearHead {
    linear: Linear,
    norm: BatchNorm,
}

impl LinearHead {
    pub fn new(scope: &Scope, channels: i64, attributes: i64) -> Self {
        Self {
            linear: Linear::without_bias(&scope.at("linear"), channels, attributes, Init::FanIn),
            norm: BatchNorm::new(&scope.at("norm"), attributes),
        }
    }

    /// `[batch, channels, h, w]` to `[batch, attributes]`.
    pub fn forward(&self, features: &Tensor, mode: Mode) -> Tensor {
        self.norm.forward(&self.linear.forward(&global_average_pool(features)), mode)
    }
}
