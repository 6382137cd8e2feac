//! 16 lanes emulated with two AVX2 vectors. Tests use it to check the code that depends on
//! AVX-512's vector width on CPUs without AVX-512.

use super::x86::Ymm;
use super::{Avx2, Simd};

#[derive(Clone, Copy)]
pub struct Avx2Pair(pub Avx2);
#[derive(Clone, Copy)]
pub struct YmmPair(Ymm, Ymm);

macro_rules! impl_operators {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for YmmPair {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
    )*};
}
impl_operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! impl_per_half {
    ($($method:ident($($input:ident),*)),*) => {$(
        fn $method(self, $($input: YmmPair),*) -> YmmPair {
            YmmPair(self.0.$method($($input.0),*), self.0.$method($($input.1),*))
        }
    )*};
}

impl Simd for Avx2Pair {
    const LANES: usize = 16;
    type V = YmmPair;
    impl_per_half!(
        fma(a, b, c),
        max(a, b),
        min(a, b),
        shift_to_exponent(a),
        pack_i16(a, b),
        dot_i16(a, b, c),
        pack_bytes(a, b, c, d),
        dot_u8_i8(a, b, c),
        convert_to_f32(a)
    );

    fn run<T>(self, task: impl FnOnce() -> T) -> T {
        task()
    }

    fn splat(self, value: f32) -> YmmPair {
        YmmPair(self.0.splat(value), self.0.splat(value))
    }

    unsafe fn read(self, src: *const f32) -> YmmPair {
        // SAFETY: the caller guarantees that the pointer is valid for 16 values.
        self.load_partial(unsafe { std::slice::from_raw_parts(src, 16) })
    }

    unsafe fn write(self, dst: *mut f32, vector: YmmPair) {
        // SAFETY: the caller guarantees that the pointer is valid for 16 values.
        self.store_partial(unsafe { std::slice::from_raw_parts_mut(dst, 16) }, vector);
    }

    fn load_partial(self, src: &[f32]) -> YmmPair {
        let (low, high) = src.split_at(src.len().min(8));
        YmmPair(self.0.load(low), self.0.load(high))
    }

    fn store_partial(self, dst: &mut [f32], vector: YmmPair) {
        let (low, high) = dst.split_at_mut(dst.len().min(8));
        self.0.store(low, vector.0);
        self.0.store(high, vector.1);
    }

    fn permute_lanes(self, YmmPair(low, high): YmmPair, lane_xor: usize) -> YmmPair {
        let (low, high) = if lane_xor < 8 { (low, high) } else { (high, low) };
        YmmPair(self.0.permute_lanes(low, lane_xor % 8), self.0.permute_lanes(high, lane_xor % 8))
    }

    fn sum(self, vector: YmmPair) -> f32 {
        self.0.sum(vector.0 + vector.1)
    }
}
