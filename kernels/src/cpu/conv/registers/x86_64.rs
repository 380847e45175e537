//! AVX2, with 6 x 16 tiles in 16 registers, and AVX-512, with 6 x 64 or 8 x 48 in 32.

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::arithmetic::Arithmetic;
use crate::cpu::conv::format::{Bf16Pairs, BiasedQuads, Format, I16Pairs, Plain};

/// The moves and additions of one register width. Integers travel in float registers, which costs nothing.
macro_rules! registers {
    (ymm) => {
        registers!(
            __m256,
            8,
            2,
            _mm256_loadu_ps,
            _mm256_storeu_ps,
            _mm256_set1_ps,
            _mm256_add_ps,
            _mm256_fmadd_ps,
            |sum| _mm256_cvtepi32_ps(_mm256_castps_si256(sum))
        );
    };
    (zmm) => {
        registers!(
            __m512,
            16,
            4,
            _mm512_loadu_ps,
            _mm512_storeu_ps,
            _mm512_set1_ps,
            _mm512_add_ps,
            _mm512_fmadd_ps,
            |sum| _mm512_cvtepi32_ps(_mm512_castps_si512(sum))
        );
    };
    ($vector:ty, $lanes:literal, $vectors:literal, $load:ident, $store:ident, $splat:ident, $add:ident, $fma:ident,
     |$sum:ident| $to_float:expr) => {
        type Operand = $vector;
        type Accumulator = $vector;
        const LANES: usize = $lanes;
        const VECTORS: usize = $vectors;

        #[inline(always)]
        unsafe fn load(words: *const <Self::Format as Format>::Word) -> $vector {
            $load(words.cast())
        }

        #[inline(always)]
        unsafe fn splat(word: *const <Self::Format as Format>::Word) -> $vector {
            $splat(word.cast::<f32>().read_unaligned())
        }

        #[inline(always)]
        unsafe fn start(tail: *const <Self::Format as Format>::Word) -> $vector {
            if <Self::Format as Format>::TAIL == 0 { $splat(0.0) } else { Self::splat(tail) }
        }

        #[inline(always)]
        unsafe fn add_to(out: *mut f32, $sum: $vector, tail: *const <Self::Format as Format>::Word) {
            if <Self::Format as Format>::TAIL == 0 {
                $store(out, $add($load(out), $sum));
            } else {
                $store(out, $fma($to_float, Self::splat(tail.add(1)), $load(out)));
            }
        }
    };
}

macro_rules! arithmetic {
    ($name:ident, $label:literal, $format:ty, $width:ident, [$($feature:tt),+], |$sum:ident, $left:ident, $right:ident| $body:expr) => {
        pub(in crate::cpu::conv) struct $name;

        // Each body does only what the contract of `Arithmetic` allows.
        #[allow(unsafe_op_in_unsafe_fn, clippy::missing_transmute_annotations)]
        impl Arithmetic for $name {
            type Format = $format;
            const NAME: &'static str = $label;
            registers!($width);

            fn is_available() -> bool {
                $(is_x86_feature_detected!($feature))&&+
            }

            $(#[target_feature(enable = $feature)])+
            unsafe fn enabled(work: impl FnOnce()) {
                work()
            }

            #[inline(always)]
            unsafe fn multiply_add($sum: Self::Operand, $left: Self::Operand, $right: Self::Operand) -> Self::Operand {
                $body
            }
        }
    };
}

arithmetic!(Avx2, "avx2", Plain<f32>, ymm, ["avx2", "fma"], |sum, left, right| _mm256_fmadd_ps(left, right, sum));

arithmetic!(Avx512, "avx512", Plain<f32>, zmm, ["avx512f"], |sum, left, right| _mm512_fmadd_ps(left, right, sum));

arithmetic!(Avx512Bf16, "avx512-bf16", Bf16Pairs, zmm, ["avx512f", "avx512bf16"], |sum, left, right| {
    _mm512_dpbf16_ps(sum, transmute(left), transmute(right))
});

arithmetic!(Avx2Words, "avx2", I16Pairs, ymm, ["avx2", "fma"], |sum, left, right| {
    transmute(_mm256_add_epi32(transmute(sum), _mm256_madd_epi16(transmute(left), transmute(right))))
});

arithmetic!(Avx512Words, "avx512", I16Pairs, zmm, ["avx512f", "avx512bw"], |sum, left, right| {
    transmute(_mm512_add_epi32(transmute(sum), _mm512_madd_epi16(transmute(left), transmute(right))))
});

arithmetic!(AvxVnni, "avx-vnni", BiasedQuads, ymm, ["avx2", "fma", "avxvnni"], |sum, left, right| {
    transmute(_mm256_dpbusd_avx_epi32(transmute(sum), transmute(right), transmute(left)))
});

arithmetic!(Avx512Vnni, "avx512-vnni", BiasedQuads, zmm, ["avx512f", "avx512vnni"], |sum, left, right| {
    transmute(_mm512_dpbusd_epi32(transmute(sum), transmute(right), transmute(left)))
});
