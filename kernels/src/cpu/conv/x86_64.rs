//! The microkernels for AVX2 (6 x 16 tiles in 16 registers) and AVX-512 (6 x 64 in 32).

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::format::{Bf16Pairs, Format, I8Quads, I16Pairs, Plain};
use super::microkernel::{Arithmetic, Microkernel, Native, Product, multiply};

pub(super) fn native() -> Native {
    Native {
        f32: [Avx512::kernel(), Avx2::kernel()].into_iter().flatten().collect(),
        bf16: Avx512Bf16::kernel().into_iter().collect(),
        i16: Avx2Words::kernel().into_iter().collect(),
        i8: [Avx512Vnni::kernel(), AvxVnni::kernel()].into_iter().flatten().collect(),
    }
}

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

macro_rules! microkernel {
    ($name:ident, $label:literal, $format:ty, $width:ident, [$($feature:tt),+], |$sum:ident, $left:ident, $right:ident| $body:expr) => {
        struct $name;

        // Each body does only what the contract of `Arithmetic` allows.
        #[allow(unsafe_op_in_unsafe_fn, clippy::missing_transmute_annotations)]
        impl Arithmetic for $name {
            type Format = $format;
            registers!($width);

            #[inline(always)]
            unsafe fn multiply_add($sum: Self::Operand, $left: Self::Operand, $right: Self::Operand) -> Self::Operand {
                $body
            }
        }

        impl $name {
            fn kernel() -> Option<Microkernel<$format>> {
                $(#[target_feature(enable = $feature)])+
                unsafe fn run(product: &Product<$format>) {
                    // SAFETY: `Microkernel::run` passes its caller's promise on.
                    unsafe { multiply::<$name>(product) }
                }
                // SAFETY: the CPU has the features that `run` is compiled for.
                ($(is_x86_feature_detected!($feature))&&+).then(|| unsafe { Microkernel::new::<Self>($label, run) })
            }
        }
    };
}

microkernel!(Avx2, "avx2", Plain<f32>, ymm, ["avx2", "fma"], |sum, left, right| _mm256_fmadd_ps(left, right, sum));

microkernel!(Avx512, "avx512", Plain<f32>, zmm, ["avx512f"], |sum, left, right| _mm512_fmadd_ps(left, right, sum));

microkernel!(Avx512Bf16, "avx512-bf16", Bf16Pairs, zmm, ["avx512f", "avx512bf16"], |sum, left, right| {
    _mm512_dpbf16_ps(sum, transmute(left), transmute(right))
});

microkernel!(Avx2Words, "avx2", I16Pairs, ymm, ["avx2", "fma"], |sum, left, right| {
    transmute(_mm256_add_epi32(transmute(sum), _mm256_madd_epi16(transmute(left), transmute(right))))
});

microkernel!(AvxVnni, "avx-vnni", I8Quads, ymm, ["avx2", "fma", "avxvnni"], |sum, left, right| {
    transmute(_mm256_dpbusd_avx_epi32(transmute(sum), transmute(right), transmute(left)))
});

microkernel!(Avx512Vnni, "avx512-vnni", I8Quads, zmm, ["avx512f", "avx512vnni"], |sum, left, right| {
    transmute(_mm512_dpbusd_epi32(transmute(sum), transmute(right), transmute(left)))
});
