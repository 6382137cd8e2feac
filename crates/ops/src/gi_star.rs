//! The Getis-Ord G_i* statistic: SCGNet's equation 12.

use passant_sys::Precision;
use tch::Tensor;

use crate::engine::Engine;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::{self, dispatch};
use crate::masked::{
    MaskedStatistics, check_live_mask, find_true_indices, flatten_mask, get_live_mask,
    promote_to_f32,
};
use crate::validation::{Argument, OpError};

/// Scores how far each token's neighbourhood lies above or below the mean, in standard deviations.
///
/// `values` is `[batch, tokens]`. `weights` is `[batch, tokens, tokens]`, or `[tokens, tokens]` for
/// the whole batch; row `i` is the neighbourhood of token `i`, itself included. Tokens that are
/// false in `live`, `[batch, tokens]`, are ignored. The result is `[batch, tokens]`, in f32 or f64.
///
/// Equal values, a uniform row of weights or a single token would give 0/0, so their score is 0.
///
/// ```
/// use tch::{Device, Kind, Tensor};
///
/// let values = Tensor::from_slice(&[1f32, 1., 3., 3.]).view([1, 4]);
/// let identity = Tensor::eye(4, (Kind::Float, Device::Cpu));
/// let scores = passant_ops::gi_star(&values, &identity, None)?;
/// assert!((scores.double_value(&[0, 3]) - 1.0).abs() < 1e-6);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn gi_star(
    values: &Tensor,
    weights: &Tensor,
    live: Option<&Tensor>,
) -> Result<Tensor, OpError> {
    let [batch, token_count] = Argument("values", values).check_float_dims("[batch, tokens]")?;
    let shape = [batch, token_count, token_count];
    Argument("weights", weights)
        .check_shape(&shape[usize::from(weights.dim() == 2)..])?
        .check_same_device(values)?;
    check_live_mask(live, values)?;
    if let Some(engine) = Engine::select([values, weights]) {
        let matrices = [values, weights].map(TensorMatrix::from_last_dim);
        let [values, weights] = matrices.each_ref().map(TensorMatrix::view);
        return Ok(score_each_image(batch, token_count, live, |index, live, scores| {
            let image_weights =
                weights.get_row_chunk(index % (weights.row_count() / scores.len()), scores.len());
            dispatch!(engine.instructions, s => kernels::gi_star::compute_scores(s, values.row(index), image_weights, live, scores));
        }));
    }
    let live = get_live_mask(live, values);
    let values = promote_to_f32(values);
    Ok(compute_scores_with_libtorch(&values, &weights.to_kind(values.kind()), &live))
}

/// [`gi_star`] of the norms of `tokens`, `[batch, tokens, width]`, under the attention weights
/// `softmax(x_i . x_j / sqrt(width))`. The result is `[batch, tokens]`.
///
/// ```
/// let tokens = tch::Tensor::from_slice(&[1f32, 0., 0., 1., 9., 0., 8., 0.]).view([1, 4, 2]);
/// let scores = passant_ops::attention_gi_star(&tokens, None)?;
/// assert!(scores.double_value(&[0, 2]) > 1.0);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn attention_gi_star(tokens: &Tensor, live: Option<&Tensor>) -> Result<Tensor, OpError> {
    let [batch, token_count, width] =
        Argument("tokens", tokens).check_float_dims("[batch, tokens, width]")?;
    check_live_mask(live, tokens)?;
    if let Some(engine) = Engine::select([tokens]) {
        let matrix = TensorMatrix::from_last_dim(tokens);
        let all_tokens = matrix.view();
        return Ok(score_each_image(batch, token_count, live, |index, live, scores| {
            let image_tokens = all_tokens.get_row_chunk(index, scores.len());
            dispatch!(engine.instructions, s => kernels::gi_star::compute_attention_scores(s, image_tokens, live, scores));
        }));
    }
    let live = get_live_mask(live, tokens);
    let masked = live.logical_not();
    let tokens = promote_to_f32(tokens).masked_fill(&masked.unsqueeze(2), 0.0);
    let products = Precision::F32.apply(tokens.device(), || tokens.matmul(&tokens.transpose(1, 2)));
    // The mask value is finite, so that an image with no live tokens produces no NaN.
    let logits = (products / (width as f64).sqrt()).masked_fill(&masked.unsqueeze(1), -1e30);
    Ok(compute_scores_with_libtorch(
        &tokens.norm_scalaropt_dim(2, -1, false),
        &logits.softmax(-1, None),
        &live,
    ))
}

/// Returns `[batch, token_count]` scores, initialised to 0 and then written by `score_image`, which
/// receives the image index and the indices of its live tokens.
fn score_each_image(
    batch: i64,
    token_count: i64,
    live: Option<&Tensor>,
    score_image: impl Fn(usize, &[usize], &mut [f32]) + Sync,
) -> Tensor {
    let live = flatten_mask(live, (batch * token_count) as usize);
    TensorMatrix::create_tensor(&[batch, token_count], 1, |out| {
        kernels::for_each_image(out, 1, |index, mut out| {
            let scores = out.row(0);
            scores.fill(0.0);
            score_image(
                index,
                &find_true_indices(&live[index * scores.len()..][..scores.len()]),
                scores,
            );
        });
    })
}

/// Equation 12 with both factors centred, to avoid catastrophic cancellation in f32:
/// `N sum(w^2) - sum(w)^2` is `N^2` times the variance of the weights.
fn compute_scores_with_libtorch(values: &Tensor, weights: &Tensor, live: &Tensor) -> Tensor {
    let live_columns = live.unsqueeze(1);
    let value_stats = MaskedStatistics::compute(&values.unsqueeze(1), &live_columns);
    let weight_stats = MaskedStatistics::compute(weights, &live_columns);
    let numerator = (&weight_stats.centred * &value_stats.centred).sum_dim_intlist(-1, true, None);
    let denominator = &value_stats.sigma * &weight_stats.sigma * &value_stats.count
        / (&value_stats.count - 1.0).clamp_min(1.0).sqrt();
    let is_undefined = value_stats
        .is_constant
        .logical_or(&weight_stats.is_constant)
        .squeeze_dim(2)
        .logical_or(&live.logical_not());
    (numerator / denominator).squeeze_dim(2).masked_fill(&is_undefined, 0.0)
}
