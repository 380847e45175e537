//! What one word of an operand holds, and what a multiply-add on it means.
//!
//! The scalar functions here define each format. They are the portable kernel, and the emulation against which the
//! instructions of a CPU are tested.

use std::marker::PhantomData;

use half::bf16;

use crate::cpu::float::{Float, Real};

pub(crate) trait Format: 'static {
    /// `GROUP` consecutive terms of a dot product.
    type Word: Copy + Default + Send + Sync + 'static;
    /// What the products of one offset are summed in.
    type Accumulator: Copy + Default + Send + 'static;
    /// What the sums of all offsets are added in.
    type Sum: Real;

    const GROUP: usize;
    /// The words after each left row that describe it.
    const TAIL: usize = 0;

    /// A word of the right operand from its `GROUP` values.
    fn word(value: impl Fn(usize) -> Self::Sum) -> Self::Word;
    /// A cheaper [`word`](Self::word) that may round ties up and lose a NaN. Values that the word can hold stay as they are.
    #[inline(always)]
    fn quick_word(value: impl Fn(usize) -> Self::Sum) -> Self::Word {
        Self::word(value)
    }

    fn start(tail: &[Self::Word]) -> Self::Accumulator;
    fn multiply_add(sum: Self::Accumulator, left: Self::Word, right: Self::Word) -> Self::Accumulator;
    fn finish(sum: Self::Accumulator, tail: &[Self::Word]) -> Self::Sum;

    /// A vector of sums plus one of finished accumulators.
    #[inline(always)]
    #[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
    fn added<const N: usize>(out: [Self::Sum; N], sums: [Self::Accumulator; N], tail: &[Self::Word]) -> [Self::Sum; N] {
        crate::cpu::lanes::each(|lane| out[lane] + Self::finish(sums[lane], tail))
    }
}

/// One `f32` or `f64`.
pub(crate) struct Plain<R>(PhantomData<R>);

impl<R: Real> Format for Plain<R> {
    type Word = R;
    type Accumulator = R;
    type Sum = R;
    const GROUP: usize = 1;

    #[inline(always)]
    fn word(value: impl Fn(usize) -> R) -> R {
        value(0)
    }

    fn start(_: &[R]) -> R {
        R::zero()
    }

    fn multiply_add(sum: R, left: R, right: R) -> R {
        sum + left * right
    }

    fn finish(sum: R, _: &[R]) -> R {
        sum
    }
}

/// Two `bf16`, as `vdpbf16ps`, AMX and `bfmmla` take them.
pub(crate) struct Bf16Pairs;

impl Format for Bf16Pairs {
    type Word = [bf16; 2];
    type Accumulator = f32;
    type Sum = f32;
    const GROUP: usize = 2;

    #[inline(always)]
    fn word(value: impl Fn(usize) -> f32) -> [bf16; 2] {
        [bf16::narrow(value(0)), bf16::narrow(value(1))]
    }

    #[inline(always)]
    fn quick_word(value: impl Fn(usize) -> f32) -> [bf16; 2] {
        let rounded = |part: usize| bf16::from_bits((value(part).to_bits().wrapping_add(0x8000) >> 16) as u16);
        [rounded(0), rounded(1)]
    }

    fn start(_: &[[bf16; 2]]) -> f32 {
        0.0
    }

    fn multiply_add(sum: f32, left: [bf16; 2], right: [bf16; 2]) -> f32 {
        sum + left[1].to_f32() * right[1].to_f32() + left[0].to_f32() * right[0].to_f32()
    }

    #[inline(always)]
    fn finish(sum: f32, _: &[[bf16; 2]]) -> f32 {
        sum
    }
}

/// A format for whole numbers from -127 to 127, whose words are four little-endian bytes.
///
/// The tail of a left row is the `i32` that its accumulators start from, and the `f32` that scales them.
pub(super) trait Integers: 'static {
    const GROUP: usize;
    /// What is added to each weight to store it. A row's start value takes it out again.
    const WEIGHT_BIAS: i32;

    /// Writes one of the `4 / GROUP` byte values of a word.
    fn put(bytes: &mut [u8], value: i32);
    fn dot(left: [u8; 4], right: [u8; 4]) -> i32;
}

/// Two `i16`, as `vpmaddwd` takes them. Unlike the byte instruction of AVX2, it cannot saturate on these values.
pub(super) struct I16Pairs;

impl Integers for I16Pairs {
    const GROUP: usize = 2;
    const WEIGHT_BIAS: i32 = 0;

    #[inline(always)]
    fn put(bytes: &mut [u8], value: i32) {
        bytes.copy_from_slice(&(value as i16).to_le_bytes());
    }

    fn dot(left: [u8; 4], right: [u8; 4]) -> i32 {
        let half = |word: [u8; 4], at: usize| i32::from(i16::from_le_bytes([word[at], word[at + 1]]));
        half(left, 0) * half(right, 0) + half(left, 2) * half(right, 2)
    }
}

/// Four signed bytes on the left and four unsigned ones on the right, as `vpdpbusd` takes them.
pub(super) struct BiasedQuads;

impl Integers for BiasedQuads {
    const GROUP: usize = 4;
    const WEIGHT_BIAS: i32 = 128;

    #[inline(always)]
    fn put(bytes: &mut [u8], value: i32) {
        bytes[0] = value as u8;
    }

    fn dot(left: [u8; 4], right: [u8; 4]) -> i32 {
        left.iter().zip(right).map(|(&left, right)| i32::from(left as i8) * i32::from(right)).sum()
    }
}

/// Four signed bytes on both sides, as AMX, `sdot` and `smmla` take them. The sums start from zero.
pub(super) struct I8Quads;

impl Integers for I8Quads {
    const GROUP: usize = 4;
    const WEIGHT_BIAS: i32 = 0;

    #[inline(always)]
    fn put(bytes: &mut [u8], value: i32) {
        bytes[0] = value as u8;
    }

    fn dot(left: [u8; 4], right: [u8; 4]) -> i32 {
        left.iter().zip(right).map(|(&left, right)| i32::from(left as i8) * i32::from(right as i8)).sum()
    }
}

impl<I: Integers> Format for I {
    type Word = [u8; 4];
    type Accumulator = i32;
    type Sum = f32;
    const GROUP: usize = <I as Integers>::GROUP;
    const TAIL: usize = 2;

    #[inline(always)]
    fn word(value: impl Fn(usize) -> f32) -> [u8; 4] {
        let mut word = [0; 4];
        let parts = word.chunks_exact_mut(4 / <I as Integers>::GROUP).enumerate();
        parts.for_each(|(at, bytes)| I::put(bytes, value(at) as i32 + I::WEIGHT_BIAS));
        word
    }

    fn start(tail: &[[u8; 4]]) -> i32 {
        i32::from_le_bytes(tail[0])
    }

    fn multiply_add(sum: i32, left: [u8; 4], right: [u8; 4]) -> i32 {
        sum.wrapping_add(I::dot(left, right))
    }

    #[inline(always)]
    fn finish(sum: i32, tail: &[[u8; 4]]) -> f32 {
        sum as f32 * f32::from_le_bytes(tail[1])
    }
}
