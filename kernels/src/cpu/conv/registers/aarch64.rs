//! NEON, with 6 x 16 tiles in 32 registers, and its matrix instructions, with 8 x 12.
//!
//! The intrinsics of the narrow instructions are unstable, hence `asm!`.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::arithmetic::Arithmetic;
use super::blocks::Blocks;
use crate::cpu::conv::format::{Bf16Pairs, Format, I8Quads, Plain};

type Word<F> = <F as Format>::Word;

/// Integers travel in float registers, which costs nothing.
type Vector = float32x4_t;

/// An instruction that adds a product of two vectors to a third.
macro_rules! instruction {
    ($name:ident, $feature:tt, $template:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: Vector, left: Vector, right: Vector) -> Vector {
            // SAFETY: it touches only these registers, and the attribute demands the feature.
            unsafe { asm!($template, inout(vreg) sum, in(vreg) left, in(vreg) right, options(pure, nomem, nostack, preserves_flags)) };
            sum
        }
    };
}

instruction!(sdot, "dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b");
instruction!(smmla, "i8mm", "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b");
instruction!(bfmmla, "bf16", "bfmmla {0:v}.4s, {1:v}.8h, {2:v}.8h");

/// What [`Arithmetic`] and [`Blocks`] have in common.
macro_rules! instruction_set {
    ($label:literal, $format:ty, $feature:tt) => {
        type Format = $format;
        type Operand = Vector;
        const NAME: &'static str = $label;

        fn is_available() -> bool {
            is_aarch64_feature_detected!($feature)
        }

        #[target_feature(enable = $feature)]
        unsafe fn enabled(work: impl FnOnce()) {
            work()
        }
    };
}

macro_rules! arithmetic {
    ($name:ident, $label:literal, $format:ty, $feature:tt, $multiply_add:ident) => {
        pub(in crate::cpu::conv) struct $name;

        // Each body does only what the contract of `Arithmetic` allows.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Arithmetic for $name {
            instruction_set!($label, $format, $feature);
            type Accumulator = Vector;
            const LANES: usize = 4;
            const VECTORS: usize = 4;

            #[inline(always)]
            unsafe fn load(words: *const Word<$format>) -> Vector {
                words.cast::<Vector>().read_unaligned()
            }

            #[inline(always)]
            unsafe fn splat(word: *const Word<$format>) -> Vector {
                vdupq_n_f32(word.cast::<f32>().read_unaligned())
            }

            #[inline(always)]
            unsafe fn start(_: *const Word<$format>) -> Vector {
                vdupq_n_f32(0.0)
            }

            #[inline(always)]
            unsafe fn multiply_add(sum: Vector, left: Vector, right: Vector) -> Vector {
                $multiply_add(sum, left, right)
            }

            #[inline(always)]
            unsafe fn add_to(out: *mut f32, sum: Vector, tail: *const Word<$format>) {
                if <$format>::TAIL == 0 {
                    vst1q_f32(out, vaddq_f32(vld1q_f32(out), sum));
                } else {
                    let sum = vcvtq_f32_s32(vreinterpretq_s32_f32(sum));
                    vst1q_f32(out, vfmaq_f32(vld1q_f32(out), sum, Self::splat(tail.add(1))));
                }
            }
        }
    };
}

arithmetic!(Neon, "neon", Plain<f32>, "neon", vfmaq_f32);
arithmetic!(Sdot, "sdot", I8Quads, "dotprod", sdot);

macro_rules! blocks {
    ($name:ident, $label:literal, $format:ty, $feature:tt, $multiply_add:ident) => {
        pub(in crate::cpu::conv) struct $name;

        // Each body does only what the contract of `Blocks` allows.
        #[allow(unsafe_op_in_unsafe_fn, clippy::missing_transmute_annotations)]
        impl Blocks for $name {
            instruction_set!($label, $format, $feature);
            type Block = Vector;

            #[inline(always)]
            unsafe fn rows(first: *const Word<$format>, second: *const Word<$format>) -> Vector {
                vcombine_f32(
                    first.cast::<float32x2_t>().read_unaligned(),
                    second.cast::<float32x2_t>().read_unaligned(),
                )
            }

            #[inline(always)]
            unsafe fn columns(words: *const Word<$format>) -> Vector {
                words.cast::<Vector>().read_unaligned()
            }

            #[inline(always)]
            unsafe fn zero() -> Vector {
                vdupq_n_f32(0.0)
            }

            #[inline(always)]
            unsafe fn multiply_add(sum: Vector, rows: Vector, columns: Vector) -> Vector {
                $multiply_add(sum, rows, columns)
            }

            #[inline(always)]
            unsafe fn split([a, b]: [Vector; 2]) -> [[<$format as Format>::Accumulator; 4]; 2] {
                let (a, b) = (vreinterpretq_u64_f32(a), vreinterpretq_u64_f32(b));
                transmute([vzip1q_u64(a, b), vzip2q_u64(a, b)])
            }
        }
    };
}

blocks!(Smmla, "smmla", I8Quads, "i8mm", smmla);
blocks!(Bfmmla, "bfmmla", Bf16Pairs, "bf16", bfmmla);
