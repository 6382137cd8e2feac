//! The first ten layers of SigLIP's ViT-B/16 image encoder. The last two carry less information
//! about clothing.

use tch::{Kind, Tensor};

use super::{Block, Stage};
use crate::{Activation, Fusion, Init, LayerNorm, Linear, Mode, Scope, Shared};

pub(super) const CHANNELS: [i64; 5] = [WIDTH; 5];
const WIDTH: i64 = 768;
const HEAD_WIDTH: i64 = 64;
const PATCH_SIZE: i64 = 16;
/// The side length of the patch grid in pretraining.
const GRID_SIZE: i64 = 14;
const LAYERS_IN_STAGE: usize = 2;
const INIT: Init = Init::Normal(0.02);

pub(super) fn build_stage(root: &Scope, index: usize) -> Stage {
    let (root, mut stage) = (root.at("vision_model"), Stage::new());
    if index == 0 {
        stage.push(Box::new(PatchEmbedding::new(&root.at("embeddings"))));
    }
    for layer in index * LAYERS_IN_STAGE..(index + 1) * LAYERS_IN_STAGE {
        stage.push(Box::new(EncoderLayer::new(&root.at("encoder.layers").at(layer))));
    }
    if index + 1 == CHANNELS.len() {
        stage.push(Box::new(build_layer_norm(&root.at("post_layernorm"))));
    }
    stage
}

fn build_layer_norm(scope: &Scope) -> LayerNorm {
    LayerNorm::new(scope, WIDTH).with_epsilon(1e-6)
}

/// Applies `function` to a feature map, viewed as `[batch, tokens, channels]`.
fn apply_to_tokens(map: &Tensor, function: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    function(&map.flatten(2, 3).transpose(1, 2)).transpose(1, 2).unflatten(2, &map.size()[2..])
}

impl Block for LayerNorm {
    fn forward(&self, x: &Tensor, _: Mode) -> Tensor {
        apply_to_tokens(x, |tokens| self.forward(tokens))
    }
}

#[derive(Debug)]
struct PatchEmbedding {
    weight: Shared,
    bias: Shared,
    positions: Shared,
}

impl PatchEmbedding {
    fn new(scope: &Scope) -> Self {
        let weight = |name, shape: &[i64]| scope.weight(name, shape, INIT).into();
        Self {
            weight: weight("patch_embedding.weight", &[WIDTH, 3, PATCH_SIZE, PATCH_SIZE]),
            bias: weight("patch_embedding.bias", &[WIDTH]),
            positions: weight("position_embedding.weight", &[GRID_SIZE * GRID_SIZE, WIDTH]),
        }
    }
}

impl Block for PatchEmbedding {
    fn forward(&self, x: &Tensor, _: Mode) -> Tensor {
        let map =
            x.conv2d(&self.weight, Some(&*self.bias), PATCH_SIZE, 0, 1, 1).to_kind(Kind::Float);
        let positions = self.positions.view([1, GRID_SIZE, GRID_SIZE, WIDTH]).permute([0, 3, 1, 2]);
        // Each patch takes its nearest position embedding, because interpolation degrades the
        // features.
        let [rows, columns] = [2, 3].map(|dim| {
            let side = map.size()[dim];
            let nearest: Vec<_> = (0..side).map(|i| (2 * i + 1) * GRID_SIZE / (2 * side)).collect();
            Tensor::from_slice(&nearest).to_device(x.device())
        });
        map + positions.index_select(2, &rows).index_select(3, &columns)
    }
}

#[derive(Debug)]
struct EncoderLayer {
    norms: [LayerNorm; 2],
    /// Query, key, value and output.
    attention: [Linear; 4],
    fc1: Linear,
    fc2: Linear,
}

impl EncoderLayer {
    fn new(scope: &Scope) -> Self {
        let linear =
            |name: &str, inputs, outputs| Linear::new(&scope.at(name), inputs, outputs, INIT);
        Self {
            norms: ["layer_norm1", "layer_norm2"].map(|name| build_layer_norm(&scope.at(name))),
            attention: ["q", "k", "v", "out"]
                .map(|part| linear(&format!("self_attn.{part}_proj"), WIDTH, WIDTH)),
            fc1: linear("mlp.fc1", WIDTH, 4 * WIDTH),
            fc2: linear("mlp.fc2", 4 * WIDTH, WIDTH),
        }
    }
}

impl Block for EncoderLayer {
    fn forward(&self, x: &Tensor, _: Mode) -> Tensor {
        apply_to_tokens(x, |residual| {
            let [query, key, value, output] = &self.attention;
            let tokens = self.norms[0].forward(residual);
            let [query, key, value] = [query, key, value].map(|layer| layer.forward(&tokens));
            let attended =
                passant_ops::multi_head_attention(&query, &key, &value, HEAD_WIDTH, None);
            let residual = output.forward_fused(
                &attended.expect("the projections have matching shapes"),
                Fusion::with_residual(residual),
            );
            // SigLIP has GELU's tanh form, which is within 0.0005 of this one.
            let hidden =
                self.fc1.forward_fused(&self.norms[1].forward(&residual), Activation::Gelu.into());
            self.fc2.forward_fused(&hidden, Fusion::with_residual(&residual))
        })
    }
}
