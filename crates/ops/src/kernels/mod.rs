//! The CPU kernels. Each is generic over [`simd::Simd`], operates on channels-last matrices, and
//! has a libtorch reference implementation that defines its result. `unsafe` is confined to `simd`,
//! `matrix`, `gemm` and `depthwise`.
#![cfg_attr(not(target_arch = "x86_64"), allow(unused))]
#![allow(clippy::needless_range_loop, reason = "loops of constant length unroll into registers")]

pub mod attention;
pub mod batch_norm;
pub mod conv;
pub mod depthwise;
pub mod depthwise_gradient;
pub mod epilogue;
mod gemm;
pub mod gi_star;
pub mod im2col;
mod int8;
pub mod inverted_residual;
pub mod matrix;
pub mod merge;
mod packing;
pub mod peak;
mod per_tap;
pub mod pool;
mod scratch;
pub mod simd;
#[cfg(test)]
mod tests;
pub mod weight_gradient;
mod winograd;

use matrix::MatrixViewMut;

/// Evaluates `$body` with `$s` as the [`simd::Simd`] of `$instructions`.
macro_rules! dispatch {
    ($instructions:expr, $s:ident => $body:expr) => {{
        use $crate::kernels::simd;
        match $instructions {
            #[cfg(target_arch = "x86_64")]
            set => match set.0 {
                $crate::engine::Isa::Avx2 => {
                    let $s = simd::Avx2::new(set);
                    $body
                }
                $crate::engine::Isa::Avx512 => {
                    let $s = simd::Avx512::new(set);
                    $body
                }
                #[cfg(test)]
                $crate::engine::Isa::Avx2Pair => {
                    let $s = simd::Avx2Pair(simd::Avx2::new(set));
                    $body
                }
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => unreachable!("the kernels support only x86-64"),
        }
    }};
}
pub(crate) use dispatch;

/// Below this many multiply-adds, waking another thread costs more than it saves.
const MIN_MACS_PER_THREAD: usize = 60_000;

/// Returns each thread's chunk size, a multiple of `alignment`, for `item_count` items that take
/// `mac_count` multiply-adds in total.
fn compute_chunk_size(item_count: usize, alignment: usize, mac_count: usize) -> usize {
    let chunk_count = match mac_count / MIN_MACS_PER_THREAD {
        0 | 1 => 1,
        max_chunks => max_chunks.min(passant_sys::get_thread_count()),
    };
    item_count.div_ceil(chunk_count).next_multiple_of(alignment).max(alignment)
}

/// Calls `task` with the index and the `rows_per_image` output rows of each image. Images run in
/// parallel if there is at least one per thread. Otherwise they run sequentially, and `task` can
/// use the threads.
pub fn for_each_image(
    out: MatrixViewMut,
    rows_per_image: usize,
    task: impl Fn(usize, MatrixViewMut) + Sync,
) {
    let images = out.split_rows(rows_per_image);
    let task = |(row_range, out): (std::ops::Range<usize>, MatrixViewMut)| {
        task(row_range.start / rows_per_image, out)
    };
    if images.len() >= passant_sys::get_thread_count() {
        passant_sys::run_parallel(images, task);
    } else {
        images.into_iter().for_each(task);
    }
}
