//! G_i* in one pass over each token's weights. Tokens that are not live are never read.

use super::attention::compute_softmax_numerators;
use super::epilogue::Epilogue;
use super::gemm::{AccumulatorInit, RightOperand, gemm};
use super::matrix::{MatrixView, MatrixViewMut};
use super::packing::PackedMatrix;
use super::scratch::ScratchBuffer;
use super::simd::Simd;
use crate::masked::CONSTANT_TOLERANCE;

/// Subtracts the mean of `values`, and returns their standard deviation unless they are all equal.
#[inline(always)]
pub fn centre_values<S: Simd>(s: S, values: &mut [f32]) -> Option<f32> {
    let (count, mut sum) = (values.len().max(1) as f32, s.splat(0.0));
    for chunk in values.chunks(S::LANES) {
        sum = sum + s.load(chunk);
    }
    let mean = s.sum(sum) / count;
    values.iter_mut().for_each(|value| *value -= mean);
    let variance = s.dot(values, values) / count;
    let is_constant = variance <= (mean * CONSTANT_TOLERANCE as f32).powi(2);
    (!is_constant).then(|| variance.sqrt())
}

/// The centred values of the live tokens, and a buffer for one token's weights.
struct Scorer {
    centred: Vec<f32>,
    /// The factor of the denominator that is independent of the weights; `None` if all values are
    /// equal.
    scale: Option<f32>,
    weights: Vec<f32>,
}

impl Scorer {
    #[inline(always)]
    fn new<S: Simd>(s: S, mut centred: Vec<f32>) -> Self {
        let count = centred.len() as f32;
        let scale = centre_values(s, &mut centred)
            .map(|sigma| sigma * count / (count - 1.0).max(1.0).sqrt());
        Self { weights: centred.clone(), centred, scale }
    }

    /// Returns the score for `self.weights`. It is invariant to the scale of the weights.
    #[inline(always)]
    fn compute_score<S: Simd>(&mut self, s: S) -> f32 {
        match (self.scale, centre_values(s, &mut self.weights)) {
            (Some(scale), Some(sigma)) => s.dot(&self.weights, &self.centred) / (scale * sigma),
            _ => 0.0,
        }
    }
}

/// Scores one image's tokens at the indices `live`. The other elements of `scores` are unchanged.
pub fn compute_scores<S: Simd>(
    s: S,
    values: &[f32],
    weights: MatrixView,
    live: &[usize],
    scores: &mut [f32],
) {
    s.run(
        #[inline(always)]
        || {
            let mut scorer = Scorer::new(s, live.iter().map(|&i| values[i]).collect());
            for &token in live {
                let row = weights.row(token);
                if live.len() == row.len() {
                    s.copy(&mut scorer.weights, row);
                } else {
                    scorer.weights.iter_mut().zip(live).for_each(|(dst, &i)| *dst = row[i]);
                }
                scores[token] = scorer.compute_score(s);
            }
        },
    );
}

/// Like [`compute_scores`], with the token norms as values and self-attention as weights.
pub fn compute_attention_scores<S: Simd>(
    s: S,
    tokens: MatrixView,
    live: &[usize],
    scores: &mut [f32],
) {
    let (live_count, row_stride) = (live.len(), live.len().next_multiple_of(S::LANES));
    let mut products = ScratchBuffer::new(live_count * row_stride);
    s.run(
        #[inline(always)]
        || {
            let products = &mut *products.0;
            // For many narrow tokens, GEMM is faster although it computes each pair twice.
            if live_count == tokens.row_count() && 2 * live_count > tokens.column_count() {
                let (packed, mut out) = (
                    PackedMatrix::from_weights(s, tokens, false),
                    MatrixViewMut::new(products, row_stride),
                );
                gemm(
                    s,
                    tokens,
                    RightOperand::new(&packed, AccumulatorInit::Zero),
                    Epilogue::default(),
                    out.slice_columns(0..live_count),
                );
            } else {
                compute_gram_matrix(s, tokens, live, products, row_stride);
            }
            let mut scorer = Scorer::new(
                s,
                (0..live_count).map(|i| products[i * row_stride + i].sqrt()).collect(),
            );
            for (index, &token) in live.iter().enumerate() {
                let weights = &mut products[index * row_stride..][..row_stride];
                compute_softmax_numerators(
                    s,
                    weights,
                    live_count,
                    (tokens.column_count() as f32).sqrt().recip(),
                );
                s.copy(&mut scorer.weights, &weights[..live_count]);
                scores[token] = scorer.compute_score(s);
            }
        },
    );
}

/// Computes the dot product of every pair of live tokens once, in 3 x 3 blocks.
#[inline(always)]
fn compute_gram_matrix<S: Simd>(
    s: S,
    tokens: MatrixView,
    live: &[usize],
    products: &mut [f32],
    row_stride: usize,
) {
    let (width, get_three_indices) = (tokens.column_count(), |first_left: usize| {
        [0, 1, 2].map(|i| (first_left + i).min(live.len() - 1))
    });
    for first_left in (0..live.len()).step_by(3) {
        for first_right in (first_left..live.len()).step_by(3) {
            let (left_indices, right_indices) =
                (get_three_indices(first_left), get_three_indices(first_right));
            let (a, b) = (
                left_indices.map(|i| &tokens.row(live[i])[..width]),
                right_indices.map(|i| &tokens.row(live[i])[..width]),
            );
            let (mut sums, mut offset) = ([[s.splat(0.0); 3]; 3], 0);
            macro_rules! accumulate {
                ($end:expr) => {
                    for i in 0..3 {
                        for j in 0..3 {
                            sums[i][j] = s.fma(
                                s.load(&a[i][offset..$end]),
                                s.load(&b[j][offset..$end]),
                                sums[i][j],
                            );
                        }
                    }
                };
            }
            while offset + S::LANES <= width {
                accumulate!(offset + S::LANES);
                offset += S::LANES;
            }
            if offset < width {
                accumulate!(width);
            }
            for i in 0..3 {
                for j in 0..3 {
                    let product = s.sum(sums[i][j]);
                    products[left_indices[i] * row_stride + right_indices[j]] = product;
                    products[right_indices[j] * row_stride + left_indices[i]] = product;
                }
            }
        }
    }
}
