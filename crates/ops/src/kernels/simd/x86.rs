//! AVX2 and AVX-512. A vector can only be constructed through its instruction set's token, and a
//! token only from [`InstructionSet`] that the CPU supports. That makes every intrinsic below safe
//! to call.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "the module documentation gives the safety argument"
)]

use std::arch::x86_64::*;

use super::Simd;
use crate::engine::{InstructionSet, Isa};

#[derive(Clone, Copy)]
pub struct Avx2(());
#[derive(Clone, Copy)]
pub struct Avx512(());
#[derive(Clone, Copy)]
pub struct Ymm(__m256);
#[derive(Clone, Copy)]
pub struct Zmm(__m512);

impl Avx2 {
    /// Every supported instruction set includes AVX2.
    pub fn new(_: InstructionSet) -> Self {
        Self(())
    }

    #[inline(always)]
    fn create_mask(self, length: usize) -> __m256i {
        let count = length.min(8) as i32;
        unsafe {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
    }
}

impl Avx512 {
    pub fn new(set: InstructionSet) -> Self {
        assert_eq!(set.0, Isa::Avx512);
        Self(())
    }

    #[inline(always)]
    fn create_mask(self, length: usize) -> u16 {
        ((1u32 << length.min(16)) - 1) as u16
    }
}

macro_rules! impl_operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
impl_operators!(Ymm: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
impl_operators!(Zmm: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

/// Implements methods that take vectors and return a vector.
macro_rules! impl_lanewise {
    ($vector:ident: $($method:ident($($input:ident),*) = $result:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $($vector($input): $vector),*) -> $vector {
            $vector(unsafe { $result })
        }
    )*};
}

/// Implements the methods that differ between instruction sets only in the intrinsic's name.
macro_rules! impl_common_methods {
    ($vector:ident, $features:literal, $splat:ident, $read:ident, $write:ident) => {
        type V = $vector;

        #[inline(always)]
        fn run<T>(self, task: impl FnOnce() -> T) -> T {
            #[target_feature(enable = $features)]
            fn run_with_features<T>(task: impl FnOnce() -> T) -> T {
                task()
            }
            unsafe { run_with_features(task) }
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }

        #[inline(always)]
        fn prefetch_l2(self, address: *const f32) {
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }

        #[inline(always)]
        fn splat(self, value: f32) -> $vector {
            $vector(unsafe { $splat(value) })
        }

        #[inline(always)]
        unsafe fn read(self, src: *const f32) -> $vector {
            $vector(unsafe { $read(src) })
        }

        #[inline(always)]
        unsafe fn write(self, dst: *mut f32, vector: $vector) {
            unsafe { $write(dst, vector.0) }
        }
    };
}

/// The 6 x 2 GEMM microkernel. It is in assembly because it needs all 16 registers, and the
/// compiler spills an accumulator.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn run_avx2_microkernel<const VALUES_PER_WORD: usize>(
    rows: *const f32,
    row_stride: usize,
    panel: *const f32,
    word_count: usize,
) -> [[Ymm; 2]; 6] {
    // Both macros add the products of ymm14 with ymm12 and with ymm13 to two accumulators.
    macro_rules! multiply_add_i16 {
        ($low:literal, $high:literal) => {
            concat!(
                "vpmaddwd ymm15, ymm14, ymm12\n",
                "vpmaddwd ymm14, ymm14, ymm13\n",
                "vpaddd ",
                $low,
                ", ",
                $low,
                ", ymm15\n",
                "vpaddd ",
                $high,
                ", ",
                $high,
                ", ymm14",
            )
        };
    }
    macro_rules! multiply_add_f32 {
        ($low:literal, $high:literal) => {
            concat!(
                "vfmadd231ps ",
                $low,
                ", ymm14, ymm12\n",
                "vfmadd231ps ",
                $high,
                ", ymm14, ymm13"
            )
        };
    }
    let mut sums = [_mm256_setzero_ps(); 12];
    macro_rules! run_loop {
        ($step:ident) => {
            std::arch::asm!(
                ".p2align 5",
                "2:",
                "vmovups ymm12, [{panel}]",
                "vmovups ymm13, [{panel} + 32]",
                "prefetcht0 [{panel} + 1024]",
                "vbroadcastss ymm14, dword ptr [{top}]", $step!("ymm0", "ymm1"),
                "vbroadcastss ymm14, dword ptr [{top} + {row_stride}]", $step!("ymm2", "ymm3"),
                "vbroadcastss ymm14, dword ptr [{top} + 2 * {row_stride}]", $step!("ymm4", "ymm5"),
                "vbroadcastss ymm14, dword ptr [{bottom}]", $step!("ymm6", "ymm7"),
                "vbroadcastss ymm14, dword ptr [{bottom} + {row_stride}]", $step!("ymm8", "ymm9"),
                "vbroadcastss ymm14, dword ptr [{bottom} + 2 * {row_stride}]", $step!("ymm10", "ymm11"),
                "add {panel}, 64",
                "add {top}, 4",
                "add {bottom}, 4",
                "cmp {top}, {end}",
                "jne 2b",
                top = inout(reg) rows => _, bottom = inout(reg) rows.add(3 * row_stride) => _,
                panel = inout(reg) panel => _, row_stride = in(reg) 4 * row_stride, end = in(reg) rows.add(word_count),
                inout("ymm0") sums[0], inout("ymm1") sums[1], inout("ymm2") sums[2], inout("ymm3") sums[3],
                inout("ymm4") sums[4], inout("ymm5") sums[5], inout("ymm6") sums[6], inout("ymm7") sums[7],
                inout("ymm8") sums[8], inout("ymm9") sums[9], inout("ymm10") sums[10], inout("ymm11") sums[11],
                out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
                options(readonly, nostack),
            )
        };
    }
    unsafe {
        if VALUES_PER_WORD == 2 { run_loop!(multiply_add_i16) } else { run_loop!(multiply_add_f32) }
    }
    std::array::from_fn(|row| [Ymm(sums[2 * row]), Ymm(sums[2 * row + 1])])
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    impl_common_methods!(Ymm, "avx2,fma", _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps);
    impl_lanewise! { Ymm:
        fma(a, b, c) = _mm256_fmadd_ps(a, b, c);
        max(a, b) = _mm256_max_ps(a, b);
        min(a, b) = _mm256_min_ps(a, b);
        shift_to_exponent(a) = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        pack_i16(low, high) = _mm256_castsi256_ps(_mm256_blend_epi16::<0xAA>(
            _mm256_cvtps_epi32(low),
            _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(high)),
        ));
        dot_i16(a, b, sum) = _mm256_castsi256_ps(_mm256_add_epi32(
            _mm256_castps_si256(sum),
            _mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b)),
        ));
        pack_bytes(a, b, c, d) = {
            let to_byte = |x| _mm256_and_si256(_mm256_cvtps_epi32(x), _mm256_set1_epi32(0xFF));
            let low = _mm256_or_si256(to_byte(a), _mm256_slli_epi32::<8>(to_byte(b)));
            let high = _mm256_or_si256(_mm256_slli_epi32::<16>(to_byte(c)), _mm256_slli_epi32::<24>(to_byte(d)));
            _mm256_castsi256_ps(_mm256_or_si256(low, high))
        };
        // Slower than int16 on AVX2, so only tests run it.
        dot_u8_i8(a, b, sum) = {
            let (a, b) = (_mm256_castps_si256(a), _mm256_castps_si256(b));
            let b_low_bytes = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(b));
            let low = _mm256_madd_epi16(_mm256_and_si256(a, _mm256_set1_epi16(0xFF)), b_low_bytes);
            let high = _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sum), _mm256_add_epi32(low, high)))
        };
        convert_to_f32(sum) = _mm256_cvtepi32_ps(_mm256_castps_si256(sum));
    }

    #[inline(always)]
    unsafe fn run_microkernel<const VALUES_PER_WORD: usize>(
        self,
        (rows, row_stride): (*const f32, usize),
        panel: *const f32,
        word_count: usize,
    ) -> Option<[[Ymm; 2]; 6]> {
        if VALUES_PER_WORD > 2 {
            None
        } else {
            Some(unsafe {
                run_avx2_microkernel::<VALUES_PER_WORD>(rows, row_stride, panel, word_count)
            })
        }
    }

    #[inline(always)]
    fn load_partial(self, src: &[f32]) -> Ymm {
        Ymm(unsafe { _mm256_maskload_ps(src.as_ptr(), self.create_mask(src.len())) })
    }

    #[inline(always)]
    fn store_partial(self, dst: &mut [f32], vector: Ymm) {
        unsafe { _mm256_maskstore_ps(dst.as_mut_ptr(), self.create_mask(dst.len()), vector.0) }
    }

    #[inline(always)]
    fn permute_lanes(self, vector: Ymm, lane_xor: usize) -> Ymm {
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Ymm(_mm256_permutevar8x32_ps(
                vector.0,
                _mm256_xor_si256(lanes, _mm256_set1_epi32(lane_xor as i32)),
            ))
        }
    }

    #[inline(always)]
    fn sum(self, Ymm(vector): Ymm) -> f32 {
        unsafe {
            let sum4 =
                _mm_add_ps(_mm256_castps256_ps128(vector), _mm256_extractf128_ps::<1>(vector));
            let sum2 = _mm_add_ps(sum4, _mm_movehl_ps(sum4, sum4));
            _mm_cvtss_f32(_mm_add_ss(sum2, _mm_movehdup_ps(sum2)))
        }
    }
}

/// Uses assembly because the compiler splits the intrinsic into two instructions.
macro_rules! define_dot_product {
    ($name:ident, $instruction:literal) => {
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn $name(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {}, {}, {}"),
                    inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
define_dot_product!(dot_i16, "vpdpwssd");
define_dot_product!(dot_u8_i8, "vpdpbusd");

impl Simd for Avx512 {
    const LANES: usize = 16;
    impl_common_methods!(
        Zmm,
        "avx2,fma,avx512f,avx512bw,avx512vnni",
        _mm512_set1_ps,
        _mm512_loadu_ps,
        _mm512_storeu_ps
    );
    impl_lanewise! { Zmm:
        fma(a, b, c) = _mm512_fmadd_ps(a, b, c);
        max(a, b) = _mm512_max_ps(a, b);
        min(a, b) = _mm512_min_ps(a, b);
        shift_to_exponent(a) = _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        pack_i16(low, high) = _mm512_castsi512_ps(_mm512_mask_blend_epi16(
            0xAAAA_AAAA,
            _mm512_cvtps_epi32(low),
            _mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high)),
        ));
        dot_i16(a, b, sum) = dot_i16(a, b, sum);
        pack_bytes(a, b, c, d) = {
            let [a, b, c, d] = [_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b), _mm512_cvtps_epi32(c), _mm512_cvtps_epi32(d)];
            let low = _mm512_mask_blend_epi8(0x2222_2222_2222_2222, a, _mm512_slli_epi32::<8>(b));
            let high = _mm512_mask_blend_epi8(0x8888_8888_8888_8888, _mm512_slli_epi32::<16>(c), _mm512_slli_epi32::<24>(d));
            _mm512_castsi512_ps(_mm512_mask_blend_epi16(0xAAAA_AAAA, low, high))
        };
        dot_u8_i8(a, b, sum) = dot_u8_i8(a, b, sum);
        convert_to_f32(sum) = _mm512_cvtepi32_ps(_mm512_castps_si512(sum));
    }

    #[inline(always)]
    fn load_partial(self, src: &[f32]) -> Zmm {
        Zmm(unsafe { _mm512_maskz_loadu_ps(self.create_mask(src.len()), src.as_ptr()) })
    }

    #[inline(always)]
    fn store_partial(self, dst: &mut [f32], vector: Zmm) {
        unsafe { _mm512_mask_storeu_ps(dst.as_mut_ptr(), self.create_mask(dst.len()), vector.0) }
    }

    #[inline(always)]
    fn permute_lanes(self, vector: Zmm, lane_xor: usize) -> Zmm {
        unsafe {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            Zmm(_mm512_permutexvar_ps(
                _mm512_xor_si512(lanes, _mm512_set1_epi32(lane_xor as i32)),
                vector.0,
            ))
        }
    }

    #[inline(always)]
    fn sum(self, vector: Zmm) -> f32 {
        unsafe { _mm512_reduce_add_ps(vector.0) }
    }
}
