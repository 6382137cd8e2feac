//! General matrix multiplication (GEMM), which performs nearly all of the arithmetic.
#![allow(unsafe_code)]

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::epilogue::{Epilogue, InlineActivation};
use super::int8;
use super::matrix::{MatrixView, MatrixViewMut};
use super::packing::{PackedMatrix, quantise};
use super::scratch::ScratchBuffer;
use super::simd::{MAX_LANES, Simd};

/// The row count of a register tile. 6 x 2 accumulators and the operands fill AVX2's 16 registers.
pub const TILE_ROWS: usize = 6;

/// The initial value of the accumulators.
#[derive(Clone, Copy)]
pub enum AccumulatorInit<'a> {
    Zero,
    /// One bias for each column of the packed matrix, padded to a multiple of the vector width.
    Bias(&'a [f32]),
    /// The current contents of the output.
    Output,
}

/// The columns of `matrix` from `first_column`, which must be at a panel boundary.
#[derive(Clone, Copy)]
pub struct RightOperand<'a> {
    pub matrix: &'a PackedMatrix,
    pub first_column: usize,
    pub init: AccumulatorInit<'a>,
}

impl<'a> RightOperand<'a> {
    pub fn new(matrix: &'a PackedMatrix, init: AccumulatorInit<'a>) -> Self {
        Self { matrix, first_column: 0, init }
    }
}

/// Computes `out = epilogue(init + left * right)`. `left` should fit in the L2 cache.
pub fn gemm<S: Simd>(
    s: S,
    left: MatrixView,
    right: RightOperand,
    epilogue: Epilogue,
    out: MatrixViewMut,
) {
    let (values_per_word, width) = right.matrix.get_left_layout();
    if values_per_word == 1 {
        return gemm_prequantised(s, left, right, epilogue, out);
    }
    assert_eq!(left.column_count(), right.matrix.depth);
    let mut quantised = ScratchBuffer::new(left.row_count() * width);
    let convert = if values_per_word == 2 { quantise } else { int8::quantise::<S, false> };
    convert(s, left, MatrixViewMut::new(&mut quantised.0, width));
    gemm_prequantised(s, MatrixView::new(&quantised.0, width), right, epilogue, out);
}

/// Like [`gemm`], but `left` must already be quantised if `right` is.
pub fn gemm_prequantised<S: Simd>(
    s: S,
    left: MatrixView,
    right: RightOperand,
    mut epilogue: Epilogue,
    mut out: MatrixViewMut,
) {
    let RightOperand { matrix, first_column, init } = right;
    let (row_count, column_count) = (out.view().row_count(), out.view().column_count());
    let (values_per_word, left_width) = matrix.get_left_layout();
    let word_count = matrix.depth.div_ceil(values_per_word);
    let padded_end = (first_column + column_count).next_multiple_of(S::LANES);
    assert!(
        left.row_count() == row_count
            && left.column_count() == left_width
            && first_column.is_multiple_of(2 * S::LANES)
    );
    assert!(
        first_column + column_count == matrix.column_count
            || column_count.is_multiple_of(2 * S::LANES)
    );
    assert!(padded_end * word_count <= matrix.words.len());
    let (out_stride, dst) = (out.view().row_stride(), out.as_mut_ptr());
    let addend = match init {
        AccumulatorInit::Output => Some((dst.cast_const(), out_stride)),
        _ => epilogue.addend.take().map(|addend| {
            (
                addend.slice_rows(0..row_count).slice_columns(0..column_count).as_ptr(),
                addend.row_stride(),
            )
        }),
    };
    let operands = GemmOperands {
        left,
        word_count,
        prefetch_stride: (2 * S::LANES).div_ceil(row_count.div_ceil(TILE_ROWS).max(2)),
        panels: matrix.words[first_column * word_count..].as_ptr(),
        scales: matrix.is_quantised().then(|| matrix.scales[first_column..padded_end].as_ptr()),
        column_sums: (values_per_word == 4)
            .then(|| matrix.column_sums[first_column..padded_end].as_ptr()),
        bias: if let AccumulatorInit::Bias(bias) = init {
            Some(bias[first_column..padded_end].as_ptr())
        } else {
            None
        },
        addend,
        activation: epilogue.take_inline_activation(),
        out: (dst, out_stride),
    };
    for column in (0..column_count).step_by(2 * S::LANES) {
        let width = (column_count - column).min(2 * S::LANES);
        let compute_panel = match (values_per_word, width > S::LANES) {
            (1, true) => GemmOperands::compute_panel::<S, 1, 2>,
            (1, false) => GemmOperands::compute_panel::<S, 1, 1>,
            (2, true) => GemmOperands::compute_panel::<S, 2, 2>,
            (2, false) => GemmOperands::compute_panel::<S, 2, 1>,
            (_, true) => GemmOperands::compute_panel::<S, 4, 2>,
            (_, false) => GemmOperands::compute_panel::<S, 4, 1>,
        };
        // SAFETY: the assertions and slicing above cover every row and column of every pointer.
        unsafe { compute_panel(&operands, s, column, width) };
    }
    epilogue.apply(s, out);
}

/// The operands, offset to the first column of the product. Tuples are a pointer and its row
/// stride.
struct GemmOperands<'a> {
    left: MatrixView<'a>,
    word_count: usize,
    /// How far the prefetch address in the next panel advances per word.
    prefetch_stride: usize,
    panels: *const f32,
    scales: Option<*const f32>,
    column_sums: Option<*const f32>,
    bias: Option<*const f32>,
    addend: Option<(*const f32, usize)>,
    activation: InlineActivation,
    out: (*mut f32, usize),
}

impl GemmOperands<'_> {
    /// # Safety
    /// A panel of `V` vectors begins at `column`, and `width` columns of it are in the output.
    unsafe fn compute_panel<S: Simd, const VALUES_PER_WORD: usize, const V: usize>(
        &self,
        s: S,
        column: usize,
        width: usize,
    ) {
        s.run(
            #[inline(always)]
            // SAFETY: the rows of each tile are below `row_count`.
            move || unsafe {
                let (mut row, row_count) = (0, self.left.row_count());
                while row < row_count {
                    // For 8 rows, two tiles of 4 use the multipliers better than 6 and 2.
                    row += match row_count - row {
                        12.. if V == 1 && S::LANES == MAX_LANES => {
                            self.compute_tile::<S, VALUES_PER_WORD, 12, V>(s, row, column, width)
                        }
                        8 if S::LANES == MAX_LANES => {
                            self.compute_tile::<S, VALUES_PER_WORD, 8, V>(s, row, column, width)
                        }
                        4 | 5 | 8 => {
                            self.compute_tile::<S, VALUES_PER_WORD, 4, V>(s, row, column, width)
                        }
                        2 | 3 => {
                            self.compute_tile::<S, VALUES_PER_WORD, 2, V>(s, row, column, width)
                        }
                        1 => self.compute_tile::<S, VALUES_PER_WORD, 1, V>(s, row, column, width),
                        _ => self.compute_tile::<S, VALUES_PER_WORD, TILE_ROWS, V>(
                            s, row, column, width,
                        ),
                    };
                }
            },
        );
    }

    /// Computes and stores `R` rows of a panel, and returns `R`.
    ///
    /// # Safety
    /// As for [`Self::compute_panel`], and those rows exist.
    #[inline(always)]
    unsafe fn compute_tile<
        S: Simd,
        const VALUES_PER_WORD: usize,
        const R: usize,
        const V: usize,
    >(
        &self,
        s: S,
        row: usize,
        column: usize,
        width: usize,
    ) -> usize {
        let (zero, lanes, row_stride) = (s.splat(0.0), S::LANES, self.left.row_stride());
        let mut sums = [[zero; V]; R];
        // SAFETY: all offsets stay in the tile's rows, and in its panel with the panel's padding.
        // The output and `addend` have no padding, so a narrower tile masks its last vector.
        unsafe {
            let (left, right) = (
                self.left.as_ptr().add(row * row_stride),
                self.panels.add(column * self.word_count),
            );
            let (out, out_stride) = (self.out.0.add(row * self.out.1 + column), self.out.1);
            // Prefetch the output, so that it is cached when the sums are stored.
            for r in 0..R {
                s.prefetch(out.add(r * out_stride));
            }
            let mut word_count = self.word_count;
            if (R, V) == (TILE_ROWS, 2)
                && let Some(tile_sums) =
                    s.run_microkernel::<VALUES_PER_WORD>((left, row_stride), right, word_count)
            {
                sums.as_flattened_mut().copy_from_slice(tile_sums.as_flattened());
                word_count = 0;
            }
            macro_rules! for_each_accumulator {
                ($r:ident, $v:ident => $body:expr) => {
                    for $r in 0..R {
                        for $v in 0..V {
                            $body;
                        }
                    }
                };
            }
            // Each tile of a panel prefetches a part of the next panel.
            let next_panel = right.wrapping_add(
                word_count * V * lanes + row / TILE_ROWS * word_count * self.prefetch_stride,
            );
            for word in 0..word_count {
                if V == 2 {
                    s.prefetch_l2(next_panel.wrapping_add(word * self.prefetch_stride));
                }
                for_each_accumulator!(r, v => {
                    let value = s.splat(*left.add(r * row_stride + word));
                    let weights = s.read(right.add((word * V + v) * lanes));
                    sums[r][v] = match VALUES_PER_WORD {
                        1 => s.fma(value, weights, sums[r][v]),
                        2 => s.dot_i16(value, weights, sums[r][v]),
                        _ => s.dot_u8_i8(value, weights, sums[r][v]),
                    }
                });
            }
            if VALUES_PER_WORD > 1
                && let Some(scales) = self.scales
            {
                let row_scales = left.add(
                    self.left.column_count() - if VALUES_PER_WORD == 2 { 1 } else { MAX_LANES },
                );
                for_each_accumulator!(r, v => {
                    let scale = s.splat(*row_scales.add(r * row_stride)) * s.read(scales.add(column + v * lanes));
                    sums[r][v] = s.convert_to_f32(sums[r][v]) * scale
                });
            }
            if VALUES_PER_WORD == 4
                && let Some(column_sums) = self.column_sums
            {
                for_each_accumulator!(r, v => {
                    let min_value = s.splat(*left.add(r * row_stride + self.word_count));
                    sums[r][v] = s.fma(min_value, s.read(column_sums.add(column + v * lanes)), sums[r][v])
                });
            }
            if let Some(bias) = self.bias {
                for_each_accumulator!(r, v => sums[r][v] = sums[r][v] + s.read(bias.add(column + v * lanes)));
            }
            if width < V * lanes {
                let get_lane_count = |v: usize| if v + 1 < V { lanes } else { width - v * lanes };
                if let Some((addend, row_stride)) = self.addend {
                    let addend = addend.add(row * row_stride + column);
                    for_each_accumulator!(r, v => sums[r][v] = sums[r][v] + s.load(from_raw_parts(addend.add(r * row_stride + v * lanes), get_lane_count(v))));
                }
                self.activation.apply(s, sums.as_flattened_mut());
                for_each_accumulator!(r, v => s.store(from_raw_parts_mut(out.add(r * out_stride + v * lanes), get_lane_count(v)), sums[r][v]));
                return R;
            }
            if let Some((addend, row_stride)) = self.addend {
                let addend = addend.add(row * row_stride + column);
                for_each_accumulator!(r, v => sums[r][v] = sums[r][v] + s.read(addend.add(r * row_stride + v * lanes)));
            }
            self.activation.apply(s, sums.as_flattened_mut());
            for_each_accumulator!(r, v => s.write(out.add(r * out_stride + v * lanes), sums[r][v]));
        }
        R
    }
}
