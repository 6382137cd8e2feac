//! Hot and cold spots: SCGNet's equations 13 and 14.

use tch::Tensor;

use crate::engine::Engine;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::{self, dispatch};
use crate::masked::{
    MaskedStatistics, check_live_mask, find_true_indices, flatten_mask, get_live_mask,
    promote_to_f32,
};
use crate::validation::{Argument, OpError};

/// The temperature of the straight-through sigmoid, in standard deviations of the scores.
const SIGMOID_TEMPERATURE: f64 = 0.25;

/// The tokens whose score is an outlier. Every field is `[batch, tokens]`.
#[derive(Debug)]
pub struct Spots {
    /// True above the upper threshold.
    pub hot: Tensor,
    /// True below the lower threshold.
    pub cold: Tensor,
    /// True for the tokens that were not masked out.
    pub live: Tensor,
    /// Exactly 1 at a spot and 0 elsewhere, but with the gradient of a sigmoid around the
    /// threshold. A hard threshold alone would give lambda no gradient.
    pub gate: Tensor,
}

/// Selects the `scores`, `[batch, tokens]`, that are more than `lambda` standard deviations from
/// their image's mean. `lambda` has one element. Tokens that are false in `live` are ignored.
///
/// ```
/// use tch::Tensor;
///
/// let scores = Tensor::from_slice(&[3f32, 0., 0., 0., -3.]).view([1, 5]);
/// let spots = passant_ops::select_spots(&scores, &Tensor::from(1.0f32), None)?;
/// assert_eq!(Vec::<bool>::try_from(spots.hot.view(-1))?, [true, false, false, false, false]);
/// assert_eq!(Vec::<bool>::try_from(spots.cold.view(-1))?, [false, false, false, false, true]);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn select_spots(
    scores: &Tensor,
    lambda: &Tensor,
    live: Option<&Tensor>,
) -> Result<Spots, OpError> {
    Argument("scores", scores).check_float_dims::<2>("[batch, tokens]")?;
    if lambda.numel() != 1 {
        return Err(Argument("lambda", lambda).create_shape_error("[] or [1]"));
    }
    check_live_mask(live, scores)?;
    if let Some(engine) = Engine::select([scores, lambda]) {
        return Ok(select_with_kernel(
            engine,
            scores,
            lambda.double_value(&vec![0; lambda.dim()]) as f32,
            live,
        ));
    }
    let live = get_live_mask(live, scores);
    let stats = MaskedStatistics::compute(&promote_to_f32(scores), &live);
    let z_score = &stats.centred / &stats.sigma;
    let margin = z_score.abs() - lambda.to_device(scores.device()).reshape([1]);
    let is_spot = margin.gt(0.0).logical_and(&live).logical_and(&stats.is_constant.logical_not());
    let soft_gate = (margin / SIGMOID_TEMPERATURE).sigmoid();
    Ok(Spots {
        hot: is_spot.logical_and(&z_score.ge(0.0)),
        cold: is_spot.logical_and(&z_score.lt(0.0)),
        gate: is_spot.to_kind(soft_gate.kind()) + (&soft_gate - soft_gate.detach()),
        live,
    })
}

fn select_with_kernel(
    engine: Engine,
    scores: &Tensor,
    lambda: f32,
    live: Option<&Tensor>,
) -> Spots {
    let (matrix, sizes) = (TensorMatrix::from_last_dim(scores), scores.size());
    let (scores, live) = (matrix.view(), flatten_mask(live, scores.numel()));
    // The z-score of each spot, and `None` for other tokens.
    let mut z_scores = vec![None; live.len()];
    for (index, z_scores) in z_scores.chunks_mut(scores.column_count()).enumerate() {
        let live = find_true_indices(&live[index * z_scores.len()..][..z_scores.len()]);
        let mut centred: Vec<_> = live.iter().map(|&token| scores.row(index)[token]).collect();
        if let Some(sigma) =
            dispatch!(engine.instructions, s => kernels::gi_star::centre_values(s, &mut centred))
        {
            for (token, value) in live.into_iter().zip(centred) {
                z_scores[token] = Some(value / sigma).filter(|z_score| z_score.abs() > lambda);
            }
        }
    }
    let create_mask = |values: &[bool]| Tensor::from_slice(values).view(&sizes[..]);
    let select_by_sign = |predicate: fn(f32) -> bool| {
        create_mask(&z_scores.iter().map(|d| d.is_some_and(predicate)).collect::<Vec<_>>())
    };
    let gate: Vec<f32> = z_scores.iter().map(|spot| spot.is_some().into()).collect();
    Spots {
        hot: select_by_sign(|z_score| z_score >= 0.0),
        cold: select_by_sign(|z_score| z_score < 0.0),
        live: create_mask(&live),
        gate: Tensor::from_slice(&gate).view(&sizes[..]),
    }
}
