//! The bipartite merge of one image, which compares only the tokens of A1 with those of A2.

use super::matrix::{MatrixView, MatrixViewMut};
use super::simd::Simd;
use crate::Role;

/// The per-token inputs of one image.
pub struct MergeInput<'a> {
    pub tokens: MatrixView<'a>,
    pub scores: &'a [f32],
    pub gate: &'a [f32],
    /// The indices of the live spots, in order.
    pub spots: Vec<usize>,
}

/// Writes the merged tokens to `out`, and the roles of the spots to `roles`.
pub fn merge_tokens<S: Simd>(
    s: S,
    input: MergeInput,
    eta: f32,
    mut out: MatrixViewMut,
    roles: &mut [i64],
) {
    let MergeInput { tokens, scores, gate, spots } = input;
    s.run(
        #[inline(always)]
        move || {
            for index in 0..tokens.row_count() {
                s.copy(out.row(index), tokens.row(index));
            }
            let mut inverse_norms = vec![0.0; tokens.row_count()];
            for &spot in &spots {
                let norm = s.dot(tokens.row(spot), tokens.row(spot)).sqrt();
                (inverse_norms[spot], roles[spot]) =
                    (norm.max(1e-12).recip(), Role::Residual as i64);
            }
            for &a1_index in spots.iter().step_by(2) {
                let mut best = None::<(f32, usize)>;
                for &a2_index in spots.iter().skip(1).step_by(2) {
                    let product = s.dot(tokens.row(a1_index), tokens.row(a2_index));
                    let cosine = product * inverse_norms[a1_index] * inverse_norms[a2_index];
                    let similarity = cosine - eta * (scores[a1_index] - scores[a2_index]).abs();
                    if best.is_none_or(|(max_similarity, _)| similarity > max_similarity) {
                        best = Some((similarity, a2_index));
                    }
                }
                let Some((_, partner)) = best else { break };
                (roles[a1_index], roles[partner]) = (Role::Merged as i64, Role::Dropped as i64);
                let pairs = out.row(a1_index).iter_mut().zip(tokens.row(partner));
                pairs.for_each(|(value, partner_value)| {
                    *value += gate[a1_index] / 2.0 * (partner_value - *value)
                });
            }
        },
    );
}
