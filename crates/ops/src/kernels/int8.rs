//! Int8 quantisation, with four values per 32-bit word. Each input row is mapped from its minimum
//! and maximum to 0..=255, and each weight column symmetrically to -127..=127.

use super::matrix::{MatrixView, MatrixViewMut};
use super::packing::PackedMatrix;
use super::simd::{MAX_LANES, Simd};

/// The length of a row must be a multiple of this.
const DEPTH_ALIGNMENT: usize = 4 * MAX_LANES;

/// Whether int8 is faster than int16 for a matrix of this size, and its accumulators fit in i32.
pub fn is_int8_faster<S: Simd>(depth: usize, column_count: usize) -> bool {
    S::LANES == MAX_LANES
        && depth.is_multiple_of(DEPTH_ALIGNMENT)
        && (128..=65_536).contains(&depth)
        && column_count >= 128
}

/// Returns the width of a quantised row of `depth` values: its packed words, then one vector for
/// its minimum, then one for its scale.
pub fn get_row_width(depth: usize) -> usize {
    depth / 4 + 2 * MAX_LANES
}

/// Quantises `rows` to u8, or to i8 if `SIGNED`, which is used for weights.
pub fn quantise<S: Simd, const SIGNED: bool>(s: S, rows: MatrixView, mut out: MatrixViewMut) {
    let (word_count, lanes) = (rows.column_count() / 4, S::LANES);
    s.run(
        #[inline(always)]
        move || {
            let zero = s.splat(0.0);
            // A separate loop lets the high-latency reductions of consecutive rows overlap.
            for index in 0..rows.row_count() {
                let (mut low, mut high) = (s.splat(f32::MAX), s.splat(f32::MIN));
                for chunk in rows.row(index).chunks_exact(2 * lanes) {
                    let (a, b) = (s.load(chunk), s.load(&chunk[lanes..]));
                    (low, high) = (s.min(low, s.min(a, b)), s.max(high, s.max(a, b)));
                }
                let (negated_min, high) = (s.broadcast_max(zero - low), s.broadcast_max(high));
                let (min_value, scale) = match SIGNED {
                    true => (zero, s.max(negated_min, high) * s.splat(1.0 / 127.0)),
                    false => (zero - negated_min, (negated_min + high) * s.splat(1.0 / 255.0)),
                };
                let out = &mut out.row(index)[word_count..];
                s.store(out, min_value);
                s.store(&mut out[MAX_LANES..], scale + s.splat(1e-30));
            }
            for index in 0..rows.row_count() {
                let (out, parameters) = out.row(index).split_at_mut(word_count);
                let (min_value, inverse_scale) =
                    (s.splat(parameters[0]), s.splat(1.0 / parameters[MAX_LANES]));
                for (src, dst) in
                    rows.row(index).chunks_exact(4 * lanes).zip(out.chunks_exact_mut(lanes))
                {
                    let mut values = [zero; 4];
                    for i in 0..4 {
                        values[i] = (s.load(&src[i * lanes..]) - min_value) * inverse_scale;
                    }
                    s.store(dst, s.pack_bytes(values[0], values[1], values[2], values[3]));
                }
            }
        },
    );
}

/// Packs the int8 matrix whose columns are the rows of `weights`.
pub fn pack_weights<S: Simd>(s: S, weights: MatrixView) -> PackedMatrix {
    let (depth, column_count, mut packed) =
        (weights.column_count(), weights.row_count(), PackedMatrix::default());
    let mut quantised = vec![0.0; column_count * get_row_width(depth)];
    quantise::<S, true>(s, weights, MatrixViewMut::new(&mut quantised, get_row_width(depth)));
    let quantised = MatrixView::new(&quantised, get_row_width(depth));
    packed.pack_columns::<S>(column_count, |i| &quantised.row(i)[..depth / 4]);
    let collect_padded = |value: &dyn Fn(usize) -> f32| {
        (0..column_count).map(value).chain([0.0; MAX_LANES]).collect()
    };
    packed.scales = collect_padded(&|i| quantised.row(i)[depth / 4 + MAX_LANES]);
    packed.column_sums = collect_padded(&|i| weights.row(i).iter().sum());
    PackedMatrix { depth, ..packed }
}
