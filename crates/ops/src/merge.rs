//! The G_i*-aware bipartite merge: SCGNet's equation 15 and the steps after it.

use passant_sys::Precision;
use tch::{Kind, Tensor};

use crate::Spots;
use crate::engine::Engine;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::{self, dispatch};
use crate::masked::{flatten_mask, promote_to_f32};
use crate::validation::{Argument, OpError};

/// How the spots are partitioned into the sets A1 and A2. If their count is odd, A1 has one more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// Alternately, in token order, so that results are deterministic.
    #[default]
    Alternating,
    /// Alternately, in a random order from libtorch's generator.
    Random,
}

/// Settings of [`bipartite_merge`].
#[derive(Clone, Copy, Debug)]
pub struct MergeOptions {
    /// The weight of the score difference in a pair's similarity. The paper uses 0.3.
    pub eta: f64,
    /// See [`Split`].
    pub split: Split,
}

impl Default for MergeOptions {
    fn default() -> Self {
        Self { eta: 0.3, split: Split::Alternating }
    }
}

/// The outcome of the merge for one token. Discriminants follow the paper's output order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A token of A1, replaced by the mean of itself and its partner.
    Merged = 0,
    /// A spot that is in no pair.
    Residual = 1,
    /// Not a spot.
    Stable = 2,
    /// Merged into a token of A1, or not live in the input.
    Dropped = 3,
}

/// The tokens after a merge. Token counts differ between images, so dropped tokens keep their
/// index.
#[derive(Debug)]
pub struct Merged {
    /// `[batch, tokens, width]`. The values of dropped tokens are unspecified.
    pub tokens: Tensor,
    /// The [`Role`] of each token, as an integer: `[batch, tokens]`.
    pub roles: Tensor,
}

impl Merged {
    /// `[batch, tokens]`, false for dropped tokens.
    pub fn live(&self) -> Tensor {
        self.roles.ne(Role::Dropped as i64)
    }

    /// Sorts each image's tokens into the paper's order (merged, residual, stable), and truncates
    /// the token dimension to the largest live count. Images with fewer live tokens are padded with
    /// dropped tokens.
    pub fn compact(&self) -> Self {
        let live_counts = self.live().sum_dim_intlist(1, false, Kind::Int64);
        let max_count =
            if live_counts.numel() == 0 { 0 } else { live_counts.max().int64_value(&[]) };
        let order = self.roles.argsort_stable(true, 1, false).narrow(1, 0, max_count);
        Self {
            tokens: gather_tokens(&self.tokens, &order),
            roles: self.roles.gather(1, &order, false),
        }
    }
}

/// Merges the `spots` among `tokens`, `[batch, tokens, width]`, with `scores` of `[batch, tokens]`.
///
/// Each token of A1 is paired with the token of A2 that has the highest
/// `cosine - eta * |difference in score|`, the first on a tie, and is replaced by their mean.
/// Several tokens may have the same partner. Partners are dropped.
///
/// ```
/// use passant_ops::{MergeOptions, bipartite_merge, select_spots};
/// use tch::Tensor;
///
/// let tokens = Tensor::from_slice(&[5f32, 2., 6., 7., 4.]).view([1, 5, 1]);
/// let scores = Tensor::from_slice(&[0f32, 3., 0., 0., 3.]).view([1, 5]);
/// let spots = select_spots(&scores, &Tensor::from(1.0f32), None)?;
/// let merged = bipartite_merge(&tokens, &scores, &spots, MergeOptions::default())?.compact();
/// assert_eq!(Vec::<f32>::try_from(merged.tokens.view(-1))?, [3., 5., 6., 7.]);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn bipartite_merge(
    tokens: &Tensor,
    scores: &Tensor,
    spots: &Spots,
    options: MergeOptions,
) -> Result<Merged, OpError> {
    let [batch, token_count, _] =
        Argument("tokens", tokens).check_float_dims("[batch, tokens, width]")?;
    Argument("scores", scores).check_shape(&[batch, token_count])?.check_same_device(tokens)?;
    Argument("spots.gate", &spots.gate)
        .check_shape(&[batch, token_count])?
        .check_same_device(tokens)?;
    Argument("spots.hot", &spots.hot).check_mask(tokens)?;
    Argument("spots.cold", &spots.cold).check_mask(tokens)?;
    Argument("spots.live", &spots.live).check_mask(tokens)?;
    if !options.eta.is_finite() {
        return Err(OpError::Value { argument: "eta", expected: "a finite number" });
    }
    if options.split == Split::Alternating
        && let Some(engine) = Engine::select([tokens, scores, &spots.gate])
    {
        return Ok(merge_with_kernel(engine, tokens, scores, spots, options.eta as f32));
    }

    let is_spot = spots.hot.logical_or(&spots.cold).logical_and(&spots.live);
    let in_set_a1 = partition_spots(&is_spot, options.split);
    let in_set_a2 = is_spot.logical_xor(&in_set_a1);
    let partners = compute_similarity(tokens, scores, options.eta)
        .masked_fill(&in_set_a2.logical_not().unsqueeze(1), f64::NEG_INFINITY)
        .argmax(2, false);
    let is_merged = in_set_a1.logical_and(&in_set_a2.any_dim(1, true));
    let partner_counts =
        partners.zeros_like().scatter_add(1, &partners, &is_merged.to_kind(Kind::Int64));

    let difference = (gather_tokens(tokens, &partners) - tokens)
        .masked_fill(&is_merged.logical_not().unsqueeze(2), 0);
    let roles = partners
        .full_like(Role::Stable as i64)
        .masked_fill(&is_spot, Role::Residual as i64)
        .masked_fill(&is_merged, Role::Merged as i64)
        .masked_fill(
            &partner_counts.gt(0).logical_or(&spots.live.logical_not()),
            Role::Dropped as i64,
        );
    let blend_weight = (&spots.gate / 2.0).unsqueeze(2).to_kind(tokens.kind());
    Ok(Merged { tokens: tokens + blend_weight * difference, roles })
}

fn merge_with_kernel(
    engine: Engine,
    tokens: &Tensor,
    scores: &Tensor,
    spots: &Spots,
    eta: f32,
) -> Merged {
    let (sizes, total_count) = (tokens.size(), scores.numel());
    let matrices = [tokens, scores, &spots.gate].map(TensorMatrix::from_last_dim);
    let [tokens, scores, gate] = matrices.each_ref().map(TensorMatrix::view);
    let [hot, cold, live] =
        [&spots.hot, &spots.cold, &spots.live].map(|m| flatten_mask(Some(m), total_count));
    let get_initial_role = |&live: &bool| if live { Role::Stable } else { Role::Dropped } as i64;
    let (mut roles, token_count): (Vec<_>, _) =
        (live.iter().map(get_initial_role).collect(), scores.column_count());
    let merged = TensorMatrix::create_tensor(&sizes, 2, |out| {
        let images =
            out.split_rows(token_count).into_iter().zip(roles.chunks_mut(token_count)).enumerate();
        passant_sys::run_parallel(images.collect(), |(index, ((token_range, out), roles))| {
            let spots = token_range.clone().filter(|&i| live[i] && (hot[i] || cold[i]));
            let input = kernels::merge::MergeInput {
                tokens: tokens.slice_rows(token_range.clone()),
                scores: scores.row(index),
                gate: gate.row(index),
                spots: spots.map(|i| i - token_range.start).collect(),
            };
            dispatch!(engine.instructions, s => kernels::merge::merge_tokens(s, input, eta, out, roles));
        });
    });
    Merged { tokens: merged, roles: Tensor::from_slice(&roles).view(&sizes[..2]) }
}

/// Returns the mask of the set A1.
fn partition_spots(is_spot: &Tensor, split: Split) -> Tensor {
    let select_alternate =
        |is_spot: &Tensor| is_spot.cumsum(1, Kind::Int64).remainder(2).eq(1).logical_and(is_spot);
    match split {
        Split::Alternating => select_alternate(is_spot),
        Split::Random => {
            let order = is_spot.to_kind(Kind::Float).rand_like().argsort(1, false);
            is_spot.scatter(1, &order, &select_alternate(&is_spot.gather(1, &order, false)))
        }
    }
}

/// Computes equation 15 for every pair: `[batch, tokens, tokens]`. It is only used for ranking, so
/// it is detached from autograd.
fn compute_similarity(tokens: &Tensor, scores: &Tensor, eta: f64) -> Tensor {
    let (tokens, scores) = (promote_to_f32(&tokens.detach()), promote_to_f32(&scores.detach()));
    let unit_tokens = &tokens / tokens.norm_scalaropt_dim(2, -1, true).clamp_min(1e-12);
    let cosine = Precision::F32
        .apply(unit_tokens.device(), || unit_tokens.matmul(&unit_tokens.transpose(1, 2)));
    cosine - (scores.unsqueeze(2) - scores.unsqueeze(1)).abs() * eta
}

/// Gathers each image's tokens at its row of `indices`, `[batch, n]`.
fn gather_tokens(tokens: &Tensor, indices: &Tensor) -> Tensor {
    tokens.gather(1, &indices.unsqueeze(2).expand([-1, -1, tokens.size()[2]], false), false)
}
