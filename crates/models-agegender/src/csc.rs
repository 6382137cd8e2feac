//! Cross-scale combination (equations 1 to 7), which widens the channels between stages.

use passant_nn::{Conv, ConvShape, Init, LayerNorm, Linear, Scope, Shared};
use tch::{Kind, Tensor};

use crate::TOKEN_INIT;

const KERNELS: [i64; 4] = [3, 5, 7, 9];
const BRANCH_COUNT: i64 = KERNELS.len() as i64;

/// All of CSC before its norm and last linear layer.
#[derive(Debug)]
struct CrossScale {
    branches: Vec<Conv>,
    /// One 4 x 4 projection across the branches for each channel of a branch:
    /// `[4, 4, channels / 4]`.
    projections: Shared,
}

#[derive(Debug)]
pub(crate) struct Csc {
    cross_scale: Option<CrossScale>,
    norm: LayerNorm,
    output_projection: Linear,
}

impl Csc {
    /// Without `has_cross_scale`, only the norm and the linear layer remain, as in the ablation.
    pub fn new(scope: &Scope, inputs: i64, outputs: i64, has_cross_scale: bool) -> Self {
        let build_branch = |kernel| {
            Conv::without_bias(
                &scope.at("pieces").at(kernel),
                ConvShape::depthwise(inputs / BRANCH_COUNT, kernel),
            )
        };
        let cross_scale = has_cross_scale.then(|| CrossScale {
            branches: KERNELS.map(build_branch).into(),
            projections: scope
                .weight(
                    "projections",
                    &[BRANCH_COUNT, BRANCH_COUNT, inputs / BRANCH_COUNT],
                    Init::Normal(0.5),
                )
                .into(),
        });
        Self {
            cross_scale,
            norm: LayerNorm::new(&scope.at("norm"), inputs),
            output_projection: Linear::new(&scope.at("widen"), inputs, outputs, TOKEN_INIT),
        }
    }

    /// `[batch, h, w, inputs]` to `[batch, h, w, outputs]`.
    pub fn forward(&self, grid: &Tensor) -> Tensor {
        let mixed = self.cross_scale.as_ref().map(|layer| layer.forward(grid));
        self.output_projection.forward(&self.norm.forward(mixed.as_ref().unwrap_or(grid)))
    }
}

impl CrossScale {
    fn forward(&self, grid: &Tensor) -> Tensor {
        let inputs = grid.permute([0, 3, 1, 2]).chunk(BRANCH_COUNT, 1);
        let branches: Vec<_> =
            self.branches.iter().zip(&inputs).map(|(conv, x)| conv.forward(x)).collect();
        let refined =
            refine_features(&Tensor::cat(&branches, 1)).permute([0, 2, 3, 1]).contiguous();
        let products = refined.unflatten(3, [1, BRANCH_COUNT, -1]) * &*self.projections;
        products.sum_dim_intlist(4, false, None).flatten(3, 4)
    }
}

/// Equations 5 to 7 on each channel of `[batch, channels, h, w]`. The softmax sums to 1 over the
/// positions, so without the last factor activations would shrink by the map's area.
fn refine_features(features: &Tensor) -> Tensor {
    let flat = features.flatten(2, 3).to_kind(Kind::Float);
    let log_probabilities = flat.log_softmax(2, None);
    let probabilities = log_probabilities.exp();
    let entropy = -(&probabilities * log_probabilities);
    let contribution = &entropy / entropy.sum_dim_intlist(2, true, None).clamp_min(1e-6);
    let area = flat.size()[2];
    (flat * probabilities * (1.0f64 - contribution).relu() * area)
        .unflatten(2, &features.size()[2..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refining_follows_equations_5_to_7() {
        // The softmax of these is 1/4 and 3/4.
        let values = [1.0, 1.0 + 3f64.ln()];
        let entropy = [0.25f64, 0.75].map(|q| -q * q.ln());
        let refined = refine_features(&Tensor::from_slice(&values).view([1, 1, 1, 2]));
        for (i, q) in [0.25, 0.75].into_iter().enumerate() {
            let expected = values[i] * q * (1.0 - entropy[i] / (entropy[0] + entropy[1])) * 2.0;
            assert!((refined.double_value(&[0, 0, 0, i as i64]) - expected).abs() < 1e-5);
        }
    }

    #[test]
    fn a_saturated_softmax_gives_a_finite_gradient() {
        let features =
            Tensor::from_slice(&[1e4f32, 0., -1e4, 0.]).view([1, 1, 2, 2]).set_requires_grad(true);
        refine_features(&features).sum(None).backward();
        assert!(features.grad().sum(None).double_value(&[]).is_finite());
    }
}
