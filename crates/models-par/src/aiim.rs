//! The attribute information interaction module (section 2.4): a gate made by strip pooling.

use passant_nn::{Activation, Conv, ConvNorm, ConvShape, Fusion, Mode, Scope};
use tch::Tensor;

#[derive(Debug)]
pub(crate) struct Aiim {
    rows: ConvNorm,
    columns: ConvNorm,
    gate: Conv,
}

impl Aiim {
    pub fn new(scope: &Scope, channels: i64) -> Self {
        let strip = |name, kernel| {
            let shape = ConvShape::rectangular(channels, channels, kernel);
            ConvNorm::new(&scope.at(name), shape, Activation::Identity)
        };
        Self {
            rows: strip("rows", [3, 1]),
            columns: strip("columns", [1, 3]),
            gate: Conv::new(
                &scope.at("gate"),
                ConvShape::new(channels, channels, 1).with_int8_allowed(true),
            ),
        }
    }

    /// Keeps the shape `[batch, channels, h, w]`.
    pub fn forward(&self, features: &Tensor, mode: Mode) -> Tensor {
        let strips = passant_ops::strip_pool(features).expect("features are 4-d floats");
        let mut context =
            self.rows.forward(&strips.rows, mode) + self.columns.forward(&strips.columns, mode);
        let fusion = Fusion { multiplier: Some(features), ..Activation::Sigmoid.into() };
        self.gate.forward_fused(&context.relu_(), fusion)
    }
}
