//! Backbones. Parameter names match their published checkpoints.

mod mobilenet;
mod resnet;
mod siglip;

use passant_datasets::Source;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::{Hub, Mode, ModelError, Parameters, Scope, read_safetensors};

/// The backbone architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackboneKind {
    /// ResNeXt-50 32x4d (Xie et al., 2017): four stages, at strides 4, 8, 16 and 32.
    ResNeXt50,
    /// ResNet-50 (He et al., 2016), with the same four stages.
    ResNet50,
    /// MobileNetV3-Large (Howard et al., 2019): seven stages, at strides 2, 4, 8, 16, 16, 32, 32.
    MobileNetV3,
    /// SigLIP's ViT-B/16 (Zhai et al., 2023): five stages of two layers, all at stride 16. It is
    /// large and slow, and meant for teachers. Its input mean and std are 0.5.
    Siglip,
    /// SigLIP 2's ViT-B/16 (Tschannen et al., 2025): the same architecture, with other weights.
    Siglip2,
}

impl BackboneKind {
    /// The output channels of each stage.
    pub fn channels(self) -> &'static [i64] {
        match self {
            Self::ResNeXt50 | Self::ResNet50 => &resnet::CHANNELS,
            Self::MobileNetV3 => &[16, 24, 40, 80, 112, 160, 960],
            Self::Siglip | Self::Siglip2 => &siglip::CHANNELS,
        }
    }

    /// The hub repository of the pretrained weights, the SHA-256 of its `model.safetensors`, and
    /// their training data.
    fn get_checkpoint(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::ResNeXt50 => (
                "timm/resnext50_32x4d.a1h_in1k",
                "b952952a7b3e856b16ebf82fb44d2aa8c502e73ec678976c9e3b970fcd530bd5",
                "ImageNet",
            ),
            Self::ResNet50 => (
                "timm/resnet50.a1_in1k",
                "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
                "ImageNet",
            ),
            Self::MobileNetV3 => (
                "timm/mobilenetv3_large_100.ra_in1k",
                "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
                "ImageNet",
            ),
            Self::Siglip => (
                "google/siglip-base-patch16-224",
                "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
                "WebLI",
            ),
            Self::Siglip2 => (
                "google/siglip2-base-patch16-224",
                "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
                "WebLI",
            ),
        }
    }

    /// Fills the `parameters` under `backbone.` with pretrained weights, which are downloaded once.
    /// Returns their source.
    pub fn load_pretrained(self, parameters: &Parameters, hub: &Hub) -> Result<Source, ModelError> {
        let (repository, sha256, data) = self.get_checkpoint();
        let (stored, _) = read_safetensors(&hub.fetch_weights(repository, sha256)?)?;
        if matches!(self, Self::ResNeXt50 | Self::ResNet50) {
            resnet::rescale_weights(&stored);
        }
        crate::copy_tensors(&parameters.tensors(), &stored, |name| name.strip_prefix("backbone."))?;
        Ok(Source { name: repository.into(), terms: format!("Apache-2.0; pretrained on {data}") })
    }
}

trait Block: std::fmt::Debug + Send + Sync {
    fn forward(&self, x: &Tensor, mode: Mode) -> Tensor;
}

type Stage = Vec<Box<dyn Block>>;

impl Block for crate::ConvNorm {
    fn forward(&self, x: &Tensor, mode: Mode) -> Tensor {
        self.forward(x, mode)
    }
}

/// The first stages of a backbone.
#[derive(Debug)]
pub struct Backbone {
    stages: Vec<Stage>,
}

impl Backbone {
    /// Builds the first `stages` stages, or all if there are fewer.
    pub fn new(scope: &Scope, kind: BackboneKind, stages: usize) -> Self {
        let stage = |index| match kind {
            BackboneKind::ResNeXt50 => resnet::build_stage(scope, index, 32),
            BackboneKind::ResNet50 => resnet::build_stage(scope, index, 1),
            BackboneKind::MobileNetV3 => mobilenet::build_stage(scope, index),
            BackboneKind::Siglip | BackboneKind::Siglip2 => siglip::build_stage(scope, index),
        };
        Self { stages: (0..stages.min(kind.channels().len())).map(stage).collect() }
    }

    /// Turns `[batch, 3, height, width]` into each stage's `[batch, channels, h, w]`.
    pub fn forward(&self, images: &Tensor, mode: Mode) -> Vec<Tensor> {
        let mut x = images.shallow_clone();
        let run_stage = |stage: &Stage| {
            stage.iter().for_each(|block| x = block.forward(&x, mode));
            x.shallow_clone()
        };
        self.stages.iter().map(run_stage).collect()
    }
}
