//! Attention, computed per block of queries so that the attention weights stay in the cache.

use super::compute_chunk_size;
use super::epilogue::Epilogue;
use super::gemm::{AccumulatorInit, RightOperand, TILE_ROWS, gemm};
use super::matrix::{MatrixView, MatrixViewMut, split_range};
use super::packing::PackedMatrix;
use super::scratch::ScratchBuffer;
use super::simd::Simd;

/// The key count from which the int16 speed-up exceeds the cost of quantisation.
const MIN_INT16_KEY_COUNT: usize = 128;

/// Replaces the first `count` of `logits` with `exp(scale * (logit - max_logit))`, and returns
/// their sum. The remaining elements are padding to a multiple of the vector width.
#[inline(always)]
pub(super) fn compute_softmax_numerators<S: Simd>(
    s: S,
    logits: &mut [f32],
    count: usize,
    scale: f32,
) -> f32 {
    logits[count..].fill(f32::MIN);
    let mut max_logit = s.splat(f32::MIN);
    for chunk in logits.chunks_exact(S::LANES) {
        max_logit = s.max(max_logit, s.load(chunk));
    }
    let (max_logit, scale, mut sum) = (s.broadcast_max(max_logit), s.splat(scale), s.splat(0.0));
    for chunk in logits.chunks_exact_mut(S::LANES) {
        // Clamping at -40 prevents denormal numbers in the products of these weights.
        let weights = s.exp(s.max(s.splat(-40.0), (s.load(chunk) - max_logit) * scale));
        s.store(chunk, weights);
        sum = sum + weights;
    }
    s.sum(sum)
}

/// Computes one head. `keys` has one column per key, and `values` one row per value.
#[inline(always)]
fn compute_head_attention<S: Simd>(
    s: S,
    queries: MatrixView,
    keys: &PackedMatrix,
    values: &PackedMatrix,
    mut out: MatrixViewMut,
) {
    const QUERY_BLOCK_SIZE: usize = 4 * TILE_ROWS;
    let (key_count, scale) = (keys.column_count, (keys.depth as f32).sqrt().recip());
    let row_stride = key_count.next_multiple_of(S::LANES);
    let (mut buffer, mut sums) =
        (ScratchBuffer::new(QUERY_BLOCK_SIZE * row_stride), [0.0; QUERY_BLOCK_SIZE]);
    for block in split_range(0..queries.row_count(), QUERY_BLOCK_SIZE) {
        let mut weights = MatrixViewMut::new(&mut buffer.0[..block.len() * row_stride], row_stride);
        let (block_queries, mut out) =
            (queries.slice_rows(block.clone()), out.slice_rows(block.clone()));
        gemm(
            s,
            block_queries,
            RightOperand::new(keys, AccumulatorInit::Zero),
            Epilogue::default(),
            weights.slice_columns(0..key_count),
        );
        for index in 0..block.len() {
            sums[index] = compute_softmax_numerators(s, weights.row(index), key_count, scale);
        }
        let weights = weights.view().slice_columns(0..key_count);
        gemm(
            s,
            weights,
            RightOperand::new(values, AccumulatorInit::Zero),
            Epilogue::default(),
            out.reborrow(),
        );
        for index in 0..block.len() {
            out.row(index).iter_mut().for_each(|value| *value *= sums[index].recip());
        }
    }
}

/// Computes one image's attention over the keys and values at the indices `live`.
pub fn compute_attention<S: Simd>(
    s: S,
    [queries, keys, values]: [MatrixView; 3],
    live: &[usize],
    (head_width, use_int16): (usize, bool),
    mut out: MatrixViewMut,
) {
    if live.is_empty() {
        return out.fill_zeros();
    }
    let mac_count = 3 * queries.row_count() * live.len() * queries.column_count();
    let chunks =
        out.split_columns(compute_chunk_size(queries.column_count(), head_width, mac_count));
    passant_sys::run_parallel(chunks, |(column_range, mut out)| {
        let (mut head_keys, mut head_values) = (PackedMatrix::default(), PackedMatrix::default());
        s.run(
            #[inline(always)]
            move || {
                for head in split_range(column_range.clone(), head_width) {
                    let out = out.slice_columns(
                        head.start - column_range.start..head.end - column_range.start,
                    );
                    let [queries, keys, values] =
                        [queries, keys, values].map(|matrix| matrix.slice_columns(head.clone()));
                    if use_int16 && live.len() >= MIN_INT16_KEY_COUNT {
                        head_keys.quantise_columns(s, keys, live.len(), |i| live[i]);
                        head_values.quantise_rows(s, live.len(), |i| values.row(live[i]));
                    } else {
                        head_keys.pack_columns::<S>(live.len(), |i| keys.row(live[i]));
                        head_values.pack_rows(s, live.len(), |i| values.row(live[i]));
                    }
                    compute_head_attention(s, queries, &head_keys, &head_values, out);
                }
            },
        );
    });
}
