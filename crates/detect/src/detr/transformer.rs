//! DETR's encoder and decoder. Parameter names are those of the published checkpoint.

use passant_nn::{Activation, Fusion, Init, LayerNorm, Linear, Scope, Shared};
use tch::{Device, Tensor};

pub(super) const WIDTH: i64 = 256;
const HEAD_WIDTH: i64 = 32;
const HIDDEN: i64 = 2048;
const DEPTH: usize = 6;
const QUERIES: i64 = 100;

pub(super) fn linear(scope: &Scope, inputs: i64, outputs: i64) -> Linear {
    Linear::new(scope, inputs, outputs, Init::FanIn)
}

/// Attention, a residual connection and a norm.
struct Attention {
    /// Queries, keys, values and output.
    projections: [Linear; 4],
    norm: LayerNorm,
}

impl Attention {
    fn new(layer: &Scope, name: &str) -> Self {
        let project = |part| linear(&layer.at(name).at(format!("{part}_proj")), WIDTH, WIDTH);
        Self {
            projections: ["q", "k", "v", "out"].map(project),
            norm: LayerNorm::new(&layer.at(format!("{name}_layer_norm")), WIDTH),
        }
    }

    /// Each side is tokens and their positions, which steer the attention but are not passed on.
    fn forward(&self, [x, at]: [&Tensor; 2], [context, context_at]: [&Tensor; 2]) -> Tensor {
        let [query, key, value, out] = &self.projections;
        let (queries, keys) = (query.forward(&(x + at)), key.forward(&(context + context_at)));
        let mixed = passant_ops::multi_head_attention(
            &queries,
            &keys,
            &value.forward(context),
            HEAD_WIDTH,
            None,
        );
        self.norm.forward(
            &out.forward_fused(&mixed.expect("the projections fit"), Fusion::with_residual(x)),
        )
    }
}

struct Layer {
    own: Attention,
    /// Only the decoder's layers have it.
    cross: Option<Attention>,
    expand: Linear,
    contract: Linear,
    norm: LayerNorm,
}

impl Layer {
    fn new(scope: &Scope, decodes: bool) -> Self {
        Self {
            own: Attention::new(scope, "self_attn"),
            cross: decodes.then(|| Attention::new(scope, "encoder_attn")),
            expand: linear(&scope.at("fc1"), WIDTH, HIDDEN),
            contract: linear(&scope.at("fc2"), HIDDEN, WIDTH),
            norm: LayerNorm::new(&scope.at("final_layer_norm"), WIDTH),
        }
    }

    fn forward(&self, x: &Tensor, at: &Tensor, memory: [&Tensor; 2]) -> Tensor {
        let mut x = self.own.forward([x, at], [x, at]);
        if let Some(cross) = &self.cross {
            x = cross.forward([&x, at], memory);
        }
        let hidden = self.expand.forward_fused(&x, Activation::Relu.into());
        self.norm.forward(&self.contract.forward_fused(&hidden, Fusion::with_residual(&x)))
    }
}

pub(super) struct Transformer {
    encoder: Vec<Layer>,
    decoder: Vec<Layer>,
    queries: Shared,
    norm: LayerNorm,
}

impl Transformer {
    pub fn new(scope: &Scope) -> Self {
        let layers = |name, decodes| {
            (0..DEPTH).map(|i| Layer::new(&scope.at(name).at("layers").at(i), decodes)).collect()
        };
        let queries = scope.at("query_position_embeddings");
        Self {
            encoder: layers("encoder", false),
            decoder: layers("decoder", true),
            queries: queries.weight("weight", &[QUERIES, WIDTH], Init::Normal(1.0)).into(),
            norm: LayerNorm::new(&scope.at("decoder.layernorm"), WIDTH),
        }
    }

    /// From one map, `[1, 256, h, w]`, to one token for each query: `[1, 100, 256]`.
    pub fn forward(&self, map: &Tensor) -> Tensor {
        let (_, _, height, width) = map.size4().expect("a map is 4-d");
        let at = positions(height, width, map.device());
        let tokens = map.flatten(2, 3).transpose(1, 2);
        let memory = self.encoder.iter().fold(tokens, |x, layer| layer.forward(&x, &at, [&x, &at]));
        let queries = self.queries.unsqueeze(0);
        let decode = |x, layer: &Layer| layer.forward(&x, &queries, [&memory, &at]);
        self.norm.forward(&self.decoder.iter().fold(queries.zeros_like(), decode))
    }
}

/// Sines and cosines of each cell's row, then of its column: `[1, height * width, 256]`.
fn positions(height: i64, width: i64, device: Device) -> Tensor {
    let waves = |index: i64, side: i64| {
        let turn = (index + 1) as f32 / side as f32 * std::f32::consts::TAU;
        (0..WIDTH / 4).flat_map(move |pair| {
            let angle = turn / 10_000f32.powf(pair as f32 / (WIDTH / 4) as f32);
            [angle.sin(), angle.cos()]
        })
    };
    let cell = |index| waves(index / width, height).chain(waves(index % width, width));
    let values: Vec<_> = (0..height * width).flat_map(cell).collect();
    Tensor::from_slice(&values).view([1, -1, WIDTH]).to_device(device)
}
