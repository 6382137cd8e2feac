//! Vectors of f32, so that each kernel is written once for every instruction set.
//!
//! Code that uses a [`Simd`] must be inlined into [`Simd::run`], or each operation becomes a call.
//! That is why kernels use plain loops and `#[inline(always)]`, and no iterator closures.
#![allow(unsafe_code)]

#[cfg(all(test, target_arch = "x86_64"))]
mod avx2_pair;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::{Add, Div, Mul, Sub};

#[cfg(all(test, target_arch = "x86_64"))]
pub use avx2_pair::Avx2Pair;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

/// The largest lane count of any instruction set.
pub const MAX_LANES: usize = 16;

/// A token type whose existence proves that the CPU supports an instruction set.
pub trait Simd: Copy + Send + Sync {
    const LANES: usize;
    type V: Copy
        + Add<Output = Self::V>
        + Sub<Output = Self::V>
        + Mul<Output = Self::V>
        + Div<Output = Self::V>;

    /// Runs `task` with this instruction set's target features enabled.
    fn run<T>(self, task: impl FnOnce() -> T) -> T;
    fn splat(self, value: f32) -> Self::V;
    /// # Safety
    /// `LANES` values must be readable at `src`.
    unsafe fn read(self, src: *const f32) -> Self::V;
    /// # Safety
    /// `LANES` values must be writable at `dst`.
    unsafe fn write(self, dst: *mut f32, vector: Self::V);
    /// Loads up to `LANES` values from `src`, and sets the remaining lanes to zero.
    fn load_partial(self, src: &[f32]) -> Self::V;
    /// Stores the first `dst.len()` lanes, up to `LANES`.
    fn store_partial(self, dst: &mut [f32], vector: Self::V);
    /// `a * b + c`.
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// Returns `b` if either is NaN.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// Returns `b` if either is NaN.
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn sum(self, vector: Self::V) -> f32;
    /// Sets lane `i` to lane `i ^ lane_xor`. `lane_xor` must be less than `LANES`.
    fn permute_lanes(self, vector: Self::V, lane_xor: usize) -> Self::V;
    /// Shifts the low bits of each lane into the exponent field.
    fn shift_to_exponent(self, vector: Self::V) -> Self::V;
    /// Rounds `low` and `high` to i16, and packs one value of each into every lane.
    fn pack_i16(self, low: Self::V, high: Self::V) -> Self::V;
    /// Adds the products of the i16 pairs in `a` and `b` to the i32 lanes of `sum`.
    fn dot_i16(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V;
    /// Rounds the four vectors to integers, and packs the low byte of each into every lane.
    fn pack_bytes(self, a: Self::V, b: Self::V, c: Self::V, d: Self::V) -> Self::V;
    /// Adds the products of the u8 in `a` and the i8 in `b` to the i32 lanes of `sum`.
    fn dot_u8_i8(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V;
    /// Converts i32 lanes to f32.
    fn convert_to_f32(self, sum: Self::V) -> Self::V;

    /// Multiplies 6 rows of `word_count` words by a panel that is two vectors wide, as
    /// [`Self::dot_i16`] or [`Self::fma`] would. Returns `None` unless this instruction set has an
    /// assembly microkernel that is faster than the compiler's code.
    ///
    /// # Safety
    /// `word_count` is at least 1. Each row has that many words, and `panel` that many vector pairs.
    #[inline(always)]
    unsafe fn run_microkernel<const VALUES_PER_WORD: usize>(
        self,
        _rows: (*const f32, usize),
        _panel: *const f32,
        _word_count: usize,
    ) -> Option<[[Self::V; 2]; 6]> {
        None
    }

    /// Prefetches a cache line into the L1 cache. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {}

    /// Like [`Self::prefetch`], into the L2 cache.
    #[inline(always)]
    fn prefetch_l2(self, _address: *const f32) {}

    /// Like [`Self::load_partial`], but faster if `src` has at least `LANES` values.
    #[inline(always)]
    fn load(self, src: &[f32]) -> Self::V {
        if src.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            unsafe { self.read(src.as_ptr()) }
        } else {
            self.load_partial(src)
        }
    }

    /// Like [`Self::store_partial`], but faster if `dst` has at least `LANES` values.
    #[inline(always)]
    fn store(self, dst: &mut [f32], vector: Self::V) {
        if dst.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            unsafe { self.write(dst.as_mut_ptr(), vector) }
        } else {
            self.store_partial(dst, vector);
        }
    }

    /// Copies all of `src` to `dst`. It is faster than `memcpy` for the few dozen channels of a
    /// pixel.
    #[inline(always)]
    fn copy(self, dst: &mut [f32], src: &[f32]) {
        let dst = &mut dst[..src.len()];
        let Some(last_offset) = src.len().checked_sub(Self::LANES) else {
            return self.store_partial(dst, self.load_partial(src));
        };
        let (dst, src) = (dst.as_mut_ptr(), src.as_ptr());
        // SAFETY: both slices are `last_offset + LANES` long.
        unsafe {
            let mut offset = 0;
            while offset < last_offset {
                self.write(dst.add(offset), self.read(src.add(offset)));
                offset += Self::LANES;
            }
            self.write(dst.add(last_offset), self.read(src.add(last_offset)));
        }
    }

    /// Returns the dot product of two slices of equal length.
    #[inline(always)]
    fn dot(self, a: &[f32], b: &[f32]) -> f32 {
        let (lanes, b) = (Self::LANES, &b[..a.len()]);
        let (mut even, mut odd) = (self.splat(0.0), self.splat(0.0));
        let (mut a, mut b) = (a.chunks_exact(2 * lanes), b.chunks_exact(2 * lanes));
        for (a, b) in (&mut a).zip(&mut b) {
            even = self.fma(self.load(a), self.load(b), even);
            odd = self.fma(self.load(&a[lanes..]), self.load(&b[lanes..]), odd);
        }
        for (a, b) in a.remainder().chunks(lanes).zip(b.remainder().chunks(lanes)) {
            even = self.fma(self.load(a), self.load(b), even);
        }
        self.sum(even + odd)
    }

    /// Broadcasts the maximum over the lanes to every lane.
    #[inline(always)]
    fn broadcast_max(self, mut vector: Self::V) -> Self::V {
        for bit in 0..Self::LANES.ilog2() {
            vector = self.max(vector, self.permute_lanes(vector, 1 << bit));
        }
        vector
    }

    /// Evaluates a polynomial by Horner's rule. `coefficients` starts at the highest power.
    #[inline(always)]
    fn evaluate_polynomial<const N: usize>(self, x: Self::V, coefficients: [f32; N]) -> Self::V {
        let mut sum = self.splat(coefficients[0]);
        for i in 1..N {
            sum = self.fma(sum, x, self.splat(coefficients[i]));
        }
        sum
    }

    /// Returns `e^x`, with a relative error of 3e-7 near 0. `x` is clamped to -80..=80, so that
    /// neither a result nor its quotient by a sum of results is infinite or denormal.
    #[inline(always)]
    fn exp(self, x: Self::V) -> Self::V {
        // Adding 1.5 * 2^23 rounds to an integer; the 127 is the exponent's bias.
        let magic = self.splat(12_582_912.0 + 127.0);
        let x = self.min(self.splat(80.0), self.max(self.splat(-80.0), x));
        let shifted = self.fma(x, self.splat(std::f32::consts::LOG2_E), magic);
        let remainder = self.fma(shifted - magic, self.splat(-std::f32::consts::LN_2), x);
        let taylor = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        self.evaluate_polynomial(remainder, taylor) * self.shift_to_exponent(shifted)
    }
}
