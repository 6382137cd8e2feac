//! The GEMM microkernel on operands that stay in the L1 cache, as the peak throughput baseline.

use super::epilogue::Epilogue;
use super::gemm::{AccumulatorInit, RightOperand, TILE_ROWS, gemm_prequantised};
use super::matrix::{MatrixView, MatrixViewMut};
use super::packing::{PackedMatrix, get_quantised_width};
use super::simd::Simd;

/// Returns the number of multiply-adds performed.
pub fn run_gemm_loop<S: Simd>(s: S, use_int16: bool, iteration_count: usize) -> usize {
    let (row_count, column_count) = (2 * TILE_ROWS, 2 * S::LANES);
    let depth = 2048 / S::LANES * if use_int16 { 2 } else { 1 };
    let width = if use_int16 { get_quantised_width(depth) } else { depth };
    let (zeros, mut out) = (vec![0.0; column_count * depth], vec![0.0; row_count * column_count]);
    let packed = PackedMatrix::from_weights(s, MatrixView::new(&zeros, depth), use_int16);
    for _ in 0..iteration_count {
        let (left, right) = (
            MatrixView::new(&zeros, width).slice_rows(0..row_count),
            RightOperand::new(&packed, AccumulatorInit::Zero),
        );
        gemm_prequantised(
            s,
            left,
            right,
            Epilogue::default(),
            MatrixViewMut::new(&mut out, column_count),
        );
    }
    iteration_count * row_count * column_count * depth
}
