//! The multi-scale information encoding module (section 2.2): a DenseASPP block.

use passant_nn::Activation::Relu;
use passant_nn::{ConvNorm, ConvShape, Fusion, Mode, Scope};
use tch::Tensor;

use crate::RmfaConfig;

#[derive(Debug)]
pub(crate) struct Msem {
    /// A 1x1 convolution and a dilated one.
    layers: Vec<(ConvNorm, ConvNorm)>,
    compress: ConvNorm,
    dropout: f64,
}

impl Msem {
    pub fn new(scope: &Scope, inputs: i64, config: &RmfaConfig) -> Self {
        let RmfaConfig { width, reduced, growth, dropout, .. } = *config;
        let mut channels = inputs;
        let mut layers = Vec::new();
        for (index, &dilation) in config.dilations.iter().enumerate() {
            let layer = |name, shape| ConvNorm::new(&scope.at(index).at(name), shape, Relu);
            layers.push((
                layer("reduce", ConvShape::new(channels, reduced, 1).with_int8_allowed(true)),
                layer("atrous", ConvShape::atrous(reduced, growth, dilation)),
            ));
            channels += growth;
        }
        let compress =
            ConvNorm::new(&scope.at("compress"), ConvShape::new(channels, width, 3), Relu);
        Self { layers, compress, dropout }
    }

    /// Only a 1x1 convolution: the deepest level, and the ablation.
    pub fn pointwise(scope: &Scope, inputs: i64, width: i64) -> Self {
        let compress = ConvNorm::new(&scope.at("compress"), ConvShape::new(inputs, width, 1), Relu);
        Self { layers: Vec::new(), compress, dropout: 0.0 }
    }

    /// `[batch, inputs, h, w]` to `[batch, width, h, w]`.
    pub fn forward(&self, features: &Tensor, mode: Mode) -> Tensor {
        let forward_concatenated = |layer: &ConvNorm, dense: &[Tensor]| {
            layer.forward_fused(&dense.iter().collect::<Vec<_>>(), Fusion::default(), mode)
        };
        let mut dense = vec![features.shallow_clone()];
        for (reduce, atrous) in &self.layers {
            let added = atrous.forward(&forward_concatenated(reduce, &dense), mode);
            dense.push(added.feature_dropout(self.dropout, mode == Mode::Train));
        }
        forward_concatenated(&self.compress, &dense)
    }
}
