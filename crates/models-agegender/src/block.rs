//! A transformer block, with the spatial correlation-based combination and analysis module (SCCA,
//! equations 12 to 15) between its attention and its feed-forward layer.

use passant_nn::{Activation, Fusion, Init, LayerNorm, Linear, Mode, Scope, Shared};
use passant_ops::{
    MergeOptions, OpError, Split, Spots, attention_gi_star, bipartite_merge, select_spots,
};
use tch::Tensor;

use crate::attention::Attention;
use crate::{ScgnetConfig, Stem, TOKEN_INIT};

/// The input and output of a block.
pub(crate) struct Tokens {
    /// `[batch, tokens, width]`.
    pub values: Tensor,
    /// The mask of tokens that have not been merged, `[batch, tokens]`; `None` before the first
    /// SCCA.
    pub live: Option<Tensor>,
    /// The spots that the last block selected, if it has SCCA.
    pub spots: Option<Spots>,
}

#[derive(Debug)]
pub(crate) struct Block {
    attention_norm: LayerNorm,
    attention: Attention,
    scca: Option<Scca>,
    mlp_norm: LayerNorm,
    expand: Linear,
    contract: Linear,
}

impl Block {
    pub fn new(scope: &Scope, width: i64, config: &ScgnetConfig, has_scca: bool) -> Self {
        let hidden = width * config.expansion;
        // With a convolutional stem there are too few tokens for int8 to save much time.
        let build_mlp_layer = |name, inputs, outputs| {
            Linear::new(&scope.at(name), inputs, outputs, TOKEN_INIT)
                .with_int8_allowed(config.stem == Stem::Patches)
        };
        let lambda = || scope.at("scca").weight("lambda", &[1], Init::Constant(1.0));
        Self {
            attention_norm: LayerNorm::new(&scope.at("attention_norm"), width),
            attention: Attention::new(&scope.at("attention"), width, config.head_width),
            scca: has_scca.then(|| Scca { lambda: lambda().into(), eta: config.eta }),
            mlp_norm: LayerNorm::new(&scope.at("feed_norm"), width),
            expand: build_mlp_layer("expand", width, hidden),
            contract: build_mlp_layer("contract", hidden, width),
        }
    }

    pub fn forward(&self, input: &Tokens, mode: Mode) -> Tokens {
        let live = input.live.as_ref();
        let normed = self.attention_norm.forward(&input.values);
        let values = self.attention.forward(&input.values, &normed, &normed, live);
        let mut tokens = match &self.scca {
            Some(scca) => scca.forward(&values, live, mode).expect("tokens are 3-d floats"),
            None => Tokens { values, live: live.map(Tensor::shallow_clone), spots: None },
        };
        let hidden = self
            .expand
            .forward_fused(&self.mlp_norm.forward(&tokens.values), Activation::Gelu.into());
        tokens.values = self.contract.forward_fused(&hidden, Fusion::with_residual(&tokens.values));
        tokens
    }

    /// The attention that each token receives in this block: `[batch, tokens]`.
    pub fn compute_received_attention(&self, input: &Tokens) -> Tensor {
        self.attention.compute_received_attention(
            &self.attention_norm.forward(&input.values),
            input.live.as_ref(),
        )
    }
}

#[derive(Debug)]
struct Scca {
    lambda: Shared,
    eta: f64,
}

impl Scca {
    fn forward(
        &self,
        values: &Tensor,
        live: Option<&Tensor>,
        mode: Mode,
    ) -> Result<Tokens, OpError> {
        // Only lambda needs the straight-through estimator; the tokens have an exact gradient.
        let scores = attention_gi_star(&values.detach(), live)?;
        let spots = select_spots(&scores, &self.lambda, live)?;
        let split = if mode == Mode::Train { Split::Random } else { Split::Alternating };
        let merged =
            bipartite_merge(values, &scores, &spots, MergeOptions { eta: self.eta, split })?;
        Ok(Tokens { live: Some(merged.live()), values: merged.tokens, spots: Some(spots) })
    }
}
