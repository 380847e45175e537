//! The microkernel for NEON: 6 x 16 tiles in 32 registers.

use std::arch::aarch64::*;

use super::format::Plain;
use super::microkernel::{Arithmetic, Microkernel, Native, multiply};

pub(super) fn native() -> Native {
    // SAFETY: the function is the one asked for, and NEON is part of AArch64.
    Native { f32: vec![unsafe { Microkernel::new::<Neon>("neon", multiply::<Neon>) }], ..Native::default() }
}

struct Neon;

// Each body does only what the contract of `Arithmetic` allows.
#[allow(unsafe_op_in_unsafe_fn)]
impl Arithmetic for Neon {
    type Format = Plain<f32>;
    type Operand = float32x4_t;
    type Accumulator = float32x4_t;
    const LANES: usize = 4;
    const VECTORS: usize = 4;

    #[inline(always)]
    unsafe fn load(words: *const f32) -> float32x4_t {
        vld1q_f32(words)
    }

    #[inline(always)]
    unsafe fn splat(word: *const f32) -> float32x4_t {
        vld1q_dup_f32(word)
    }

    #[inline(always)]
    unsafe fn start(_: *const f32) -> float32x4_t {
        vdupq_n_f32(0.0)
    }

    #[inline(always)]
    unsafe fn multiply_add(sum: float32x4_t, left: float32x4_t, right: float32x4_t) -> float32x4_t {
        vfmaq_f32(sum, left, right)
    }

    #[inline(always)]
    unsafe fn add_to(out: *mut f32, sum: float32x4_t, _: *const f32) {
        vst1q_f32(out, vaddq_f32(vld1q_f32(out), sum));
    }
}
