//! Multi-head attention (equations 9 to 11).

use passant_nn::{Fusion, Linear, Scope};
use tch::Tensor;

use crate::TOKEN_INIT;

#[derive(Debug)]
pub(crate) struct Attention {
    query: Linear,
    /// A bias here would shift all of a query's logits equally, and so have no effect.
    key: Linear,
    value: Linear,
    project: Linear,
    head_width: i64,
}

impl Attention {
    pub fn new(scope: &Scope, width: i64, head_width: i64) -> Self {
        let linear = |name| Linear::new(&scope.at(name), width, width, TOKEN_INIT);
        let key = Linear::without_bias(&scope.at("key"), width, width, TOKEN_INIT);
        Self {
            query: linear("query"),
            key,
            value: linear("value"),
            project: linear("project"),
            head_width,
        }
    }

    /// Attention of `queries`, `[batch, n, width]`, over `context`, `[batch, m, width]`, excluding
    /// the tokens that are false in `live`, `[batch, m]`. The result is added to `residual`, which
    /// has the shape of `queries`.
    pub fn forward(
        &self,
        residual: &Tensor,
        queries: &Tensor,
        context: &Tensor,
        live: Option<&Tensor>,
    ) -> Tensor {
        let (keys, values) = (self.key.forward(context), self.value.forward(context));
        let attended = passant_ops::multi_head_attention(
            &self.query.forward(queries),
            &keys,
            &values,
            self.head_width,
            live,
        );
        self.project.forward_fused(
            &attended.expect("the projections have matching shapes"),
            Fusion::with_residual(residual),
        )
    }

    /// The self-attention that each of `tokens` receives, averaged over heads and queries:
    /// `[batch, tokens]`.
    pub fn compute_received_attention(&self, tokens: &Tensor, live: Option<&Tensor>) -> Tensor {
        let keys = self.project_heads(&self.key, tokens).transpose(2, 3);
        let mut logits =
            self.project_heads(&self.query, tokens).matmul(&keys) / (self.head_width as f64).sqrt();
        if let Some(live) = live {
            logits = logits
                .masked_fill(&live.logical_not().unsqueeze(1).unsqueeze(1), f64::NEG_INFINITY);
        }
        logits.softmax(-1, None).mean_dim([1, 2].as_slice(), false, None)
    }

    /// `[batch, tokens, width]` to `[batch, heads, tokens, head_width]`.
    fn project_heads(&self, layer: &Linear, tokens: &Tensor) -> Tensor {
        layer.forward(tokens).unflatten(2, [-1, self.head_width]).transpose(1, 2)
    }
}
