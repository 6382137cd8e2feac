//! Packing of the right-hand operand of [`super::gemm`], and int16 quantisation.
//!
//! A row is quantised by scaling it to an L2 norm of [`TARGET_NORM`]. Then no element can overflow
//! i16 and, by the Cauchy-Schwarz inequality, no dot product of two rows can overflow i32, for any
//! data. Each row has a separate scale, so pixels are independent of each other.

use super::matrix::{MatrixView, MatrixViewMut};
use super::scratch::{AlignedBuffer, ScratchBuffer};
use super::simd::{MAX_LANES, Simd};

const TARGET_NORM: f32 = 32_000.0;

/// Returns the output width that [`quantise`] needs for a row of `depth` values: two values per
/// 32-bit word, and one vector for the row's scale.
pub fn get_quantised_width(depth: usize) -> usize {
    depth.div_ceil(2).next_multiple_of(MAX_LANES) + MAX_LANES
}

/// Packs value `i` of each row's first half with value `i` of its second half into word `i`, and
/// puts the row's scale in the last column.
pub fn quantise<S: Simd>(s: S, rows: MatrixView, mut out: MatrixViewMut) {
    let (word_count, scale_column) =
        (rows.column_count().div_ceil(2), out.view().column_count() - 1);
    s.run(
        #[inline(always)]
        move || {
            // A separate loop lets the high-latency square roots of consecutive rows overlap.
            for index in 0..rows.row_count() {
                let row = rows.row(index);
                out.row(index)[scale_column] =
                    (s.dot(row, row) + 1e-30).sqrt() * (1.0 / TARGET_NORM);
            }
            for index in 0..rows.row_count() {
                let (row, out) = (rows.row(index), out.row(index));
                let (inverse_scale, (low, high)) =
                    (s.splat(1.0 / out[scale_column]), row.split_at(word_count));
                let (mut high_chunks, mut offset) = (high.chunks_exact(S::LANES), 0);
                let full_chunks = low.chunks_exact(S::LANES).zip(out.chunks_exact_mut(S::LANES));
                for (high, (low, out)) in (&mut high_chunks).zip(full_chunks) {
                    s.store(
                        out,
                        s.pack_i16(s.load(low) * inverse_scale, s.load(high) * inverse_scale),
                    );
                    offset += S::LANES;
                }
                if offset < word_count {
                    let (low, high) = (s.load(&row[offset..]), s.load_partial(&high[offset..]));
                    s.store(
                        &mut out[offset..],
                        s.pack_i16(low * inverse_scale, high * inverse_scale),
                    );
                }
            }
        },
    );
}

/// A `depth` x `column_count` matrix, packed in panels that are two vectors wide. The last panel
/// may be one vector wide.
#[derive(Default)]
pub struct PackedMatrix {
    pub depth: usize,
    pub column_count: usize,
    /// The panels in order, each `[word count, panel width]`.
    pub words: AlignedBuffer,
    /// The scale of each column, with padding. It is empty unless the matrix is quantised.
    pub scales: Vec<f32>,
    /// The sum of each column. It is empty unless the matrix is int8.
    pub column_sums: Vec<f32>,
}

impl PackedMatrix {
    /// Packs the matrix whose columns are the rows of `weights`.
    pub fn from_weights<S: Simd>(s: S, weights: MatrixView, use_int16: bool) -> Self {
        let mut packed = Self::default();
        match use_int16 {
            true => packed.quantise_columns(s, weights, weights.row_count(), |i| i),
            false => packed.pack_columns::<S>(weights.row_count(), |i| weights.row(i)),
        }
        packed
    }

    /// Packs an int16 matrix whose column `i` is row `get_row_index(i)` of `rows`.
    pub fn quantise_columns<S: Simd>(
        &mut self,
        s: S,
        rows: MatrixView,
        column_count: usize,
        get_row_index: impl Fn(usize) -> usize,
    ) {
        let (depth, width) = (rows.column_count(), get_quantised_width(rows.column_count()));
        let mut quantised = ScratchBuffer::new(rows.row_count() * width);
        quantise(s, rows, MatrixViewMut::new(&mut quantised.0, width));
        let quantised = MatrixView::new(&quantised.0, width);
        self.pack_columns::<S>(column_count, |i| {
            &quantised.row(get_row_index(i))[..depth.div_ceil(2)]
        });
        self.scales.extend(
            (0..column_count)
                .map(|i| quantised.row(get_row_index(i))[width - 1])
                .chain([0.0; MAX_LANES]),
        );
        self.depth = depth;
    }

    /// Returns the number of values per word, and the row width of a matching left operand.
    pub fn get_left_layout(&self) -> (usize, usize) {
        match (self.is_quantised(), self.column_sums.is_empty()) {
            (false, _) => (1, self.depth),
            (true, true) => (2, get_quantised_width(self.depth)),
            (true, false) => (4, super::int8::get_row_width(self.depth)),
        }
    }

    /// Whether int16 is faster than f32 for a matrix of this size, including the cost of quantising
    /// the left operand.
    pub fn is_int16_faster(depth: usize, column_count: usize) -> bool {
        (depth >= 40 && column_count >= 40) || (depth >= 128 && column_count >= 16)
    }

    pub fn is_quantised(&self) -> bool {
        !self.scales.is_empty()
    }

    /// Packs an f32 matrix whose column `i` is `get_column(i)`.
    pub fn pack_columns<'a, S: Simd>(
        &mut self,
        column_count: usize,
        get_column: impl Fn(usize) -> &'a [f32],
    ) {
        let depth = get_column(0).len();
        for (index, panel) in self.reshape::<S>(depth, column_count).enumerate() {
            let (first_column, width) = (index * 2 * S::LANES, panel.len() / depth);
            for (panel_column, source) in (first_column..column_count).take(width).enumerate() {
                let rows = panel.chunks_exact_mut(width).zip(get_column(source));
                rows.for_each(|(row, &value)| row[panel_column] = value);
            }
        }
    }

    /// Packs an f32 matrix whose row `i` is `get_row(i)`.
    #[inline(always)]
    pub fn pack_rows<'a, S: Simd>(
        &mut self,
        s: S,
        depth: usize,
        get_row: impl Fn(usize) -> &'a [f32],
    ) {
        for (index, panel) in self.reshape::<S>(depth, get_row(0).len()).enumerate() {
            let width = panel.len() / depth;
            for (source, dst) in panel.chunks_exact_mut(width).enumerate() {
                let src = &get_row(source)[index * 2 * S::LANES..];
                s.copy(dst, &src[..width.min(src.len())]);
            }
        }
    }

    /// Like [`Self::pack_rows`] in int16: row `i` of the first half is paired with row `i` of the
    /// second half.
    #[inline(always)]
    pub fn quantise_rows<'a, S: Simd>(
        &mut self,
        s: S,
        depth: usize,
        get_row: impl Fn(usize) -> &'a [f32],
    ) {
        let (column_count, word_count, lanes) = (get_row(0).len(), depth.div_ceil(2), S::LANES);
        let padded_width = column_count.next_multiple_of(lanes);
        let mut factors = ScratchBuffer::new(padded_width);
        factors.0.fill(1e-30);
        for source in 0..depth {
            for (src, sum) in get_row(source).chunks(lanes).zip(factors.0.chunks_exact_mut(lanes)) {
                let value = s.load(src);
                s.store(sum, s.fma(value, value, s.load(sum)));
            }
        }
        (self.depth, self.column_count) = (depth, column_count);
        self.words.resize(word_count * padded_width);
        self.scales.resize(padded_width, 0.0);
        for (factor, scale) in factors.0.iter_mut().zip(&mut self.scales) {
            *scale = factor.sqrt() * (1.0 / TARGET_NORM);
            *factor = 1.0 / *scale;
        }
        let (dst, factors) = (&mut *self.words, &*factors.0);
        for word in 0..word_count {
            let (low, high) =
                (get_row(word), (word + word_count < depth).then(|| get_row(word + word_count)));
            for column in (0..column_count).step_by(lanes) {
                let (panel_start, factor) =
                    (column - column % (2 * lanes), s.load(&factors[column..column + lanes]));
                let high =
                    if let Some(high) = high { s.load(&high[column..]) } else { s.splat(0.0) };
                let offset = panel_start * word_count
                    + word * (padded_width - panel_start).min(2 * lanes)
                    + column
                    - panel_start;
                s.store(
                    &mut dst[offset..offset + lanes],
                    s.pack_i16(s.load(&low[column..]) * factor, high * factor),
                );
            }
        }
    }

    fn reshape<S: Simd>(
        &mut self,
        depth: usize,
        column_count: usize,
    ) -> std::slice::ChunksMut<'_, f32> {
        (self.depth, self.column_count) = (depth, column_count);
        self.scales.clear();
        self.words.resize(depth * column_count.next_multiple_of(S::LANES));
        if !column_count.is_multiple_of(S::LANES) {
            // Stale values in the padding could be denormal, which makes multiplication slow.
            self.words.fill(0.0);
        }
        self.words.chunks_mut(depth * 2 * S::LANES)
    }
}
