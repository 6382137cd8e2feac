//! ResNet-50, and ResNeXt-50 32x4d, whose 3x3 convolutions are twice as wide and in groups.

use tch::Tensor;

use super::{Block, Stage};
use crate::Activation::{Identity, Relu};
use crate::norm::EPSILON;
use crate::{ConvNorm, ConvShape, Fusion, Mode, Scope, Tensors};

pub(super) const CHANNELS: [i64; 4] = [256, 512, 1024, 2048];
const DEPTHS: [usize; 4] = [3, 4, 6, 3];
const STEM_CHANNELS: i64 = 64;

pub(super) fn build_stage(scope: &Scope, index: usize, groups: i64) -> Stage {
    let mut stage = Stage::new();
    let (mut inputs, mut stride) = match index {
        0 => {
            let shape = ConvShape::new(3, STEM_CHANNELS, 7).stride(2);
            stage.push(Box::new(Stem(ConvNorm::named(scope, ["conv1", "bn1"], shape, Relu))));
            (STEM_CHANNELS, 1)
        }
        _ => (CHANNELS[index - 1], 2),
    };
    for block in 0..DEPTHS[index] {
        let scope = scope.at(format!("layer{}.{block}", index + 1));
        stage.push(Box::new(Bottleneck::new(&scope, inputs, CHANNELS[index], stride, groups)));
        (inputs, stride) = (CHANNELS[index], 1);
    }
    stage
}

/// Rescales every convolution of a checkpoint to the RMS that the usual SGD learning rates assume,
/// together with its norm's statistics, so that the outputs are unchanged. timm's weights are 5 to
/// 11 times larger, which divides the effective learning rate by the square of that factor.
pub(super) fn rescale_weights(tensors: &Tensors) {
    const TARGET_RMS: f64 = 0.02;
    for (name, weight) in tensors.iter().filter(|(_, weight)| weight.dim() == 4) {
        let factor = TARGET_RMS / weight.square().mean(None).sqrt().double_value(&[]);
        let norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1");
        let [gain, mean, variance] = ["weight", "running_mean", "running_var"]
            .map(|suffix| &tensors[&norm.replace("weight", suffix)]);
        let scaled = variance * factor.powi(2);
        // The norm's epsilon is not rescaled, so its gain compensates.
        let correction = ((&scaled + EPSILON) / (variance + EPSILON)).sqrt() / factor;
        for (tensor, new_value) in [
            (weight, weight * factor),
            (mean, mean * factor),
            (gain, gain * correction),
            (variance, scaled),
        ] {
            tensor.shallow_clone().copy_(&new_value);
        }
    }
}

#[derive(Debug)]
struct Stem(ConvNorm);

impl Block for Stem {
    fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        self.0.forward(x, mode).max_pool2d(3, 2, 1, 1, false)
    }
}

#[derive(Debug)]
struct Bottleneck {
    reduce: ConvNorm,
    grouped: ConvNorm,
    expand: ConvNorm,
    shortcut: Option<ConvNorm>,
}

impl Bottleneck {
    fn new(scope: &Scope, inputs: i64, outputs: i64, stride: i64, groups: i64) -> Self {
        let width = outputs / if groups == 1 { 4 } else { 2 };
        let grouped = ConvShape::new(width, width, 3).stride(stride).groups(groups);
        // None of these allows int8: with the pretrained weights, it changes RMFA's mA by 0.4.
        let shortcut = ConvShape::new(inputs, outputs, 1).stride(stride);
        Self {
            reduce: ConvNorm::named(
                scope,
                ["conv1", "bn1"],
                ConvShape::new(inputs, width, 1),
                Relu,
            ),
            grouped: ConvNorm::named(scope, ["conv2", "bn2"], grouped, Relu),
            expand: ConvNorm::new_residual_output(
                scope,
                ["conv3", "bn3"],
                ConvShape::new(width, outputs, 1),
            ),
            shortcut: (inputs != outputs)
                .then(|| ConvNorm::named(&scope.at("downsample"), ["0", "1"], shortcut, Identity)),
        }
    }
}

impl Block for Bottleneck {
    fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        let y = self.grouped.forward(&self.reduce.forward(x, mode), mode);
        let shortcut = self.shortcut.as_ref().map(|layer| layer.forward(x, mode));
        self.expand.forward_fused(
            &[&y],
            Fusion::with_residual(shortcut.as_ref().unwrap_or(x)),
            mode,
        )
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;
    use crate::{Backbone, BackboneKind, Parameters};

    #[test]
    fn rescaling_changes_the_weights_but_not_the_outputs() {
        let build = |scope: &Scope| Backbone::new(scope, BackboneKind::ResNeXt50, 1);
        let (backbone, parameters) = Parameters::build(None, Device::Cpu, build).unwrap();
        let (tensors, x) =
            (parameters.tensors(), Tensor::randn([2, 3, 32, 32], tch::kind::FLOAT_CPU));
        backbone.forward(&(&x + 3.0), Mode::Train);
        let output = || tch::no_grad(|| backbone.forward(&x, Mode::Eval).remove(0));
        let before = output();
        rescale_weights(&tensors);
        assert!(((output() - &before).norm() / before.norm()).double_value(&[]) < 1e-5);
        let weight_std = tensors["layer1.0.downsample.0.weight"].std(false).double_value(&[]);
        assert!((weight_std - 0.02).abs() < 1e-4, "{weight_std}");
    }
}
