//! What an instruction set supplies to the kernels on registers.

use crate::cpu::conv::format::Format;

pub(super) type Word<A> = <<A as Arithmetic>::Format as Format>::Word;
pub(super) type Sum<A> = <<A as Arithmetic>::Format as Format>::Sum;

/// The vector operations of one instruction set on one format: the functions of [`Format`], lane by lane.
///
/// # Safety
/// The `unsafe` functions need a CPU on which `is_available` holds. Pointers need no alignment beyond their type's, and
/// must be valid for `LANES` elements (`load`, `out`), for one (`splat`), or for `Format::TAIL` (`tail`).
pub(in crate::cpu::conv) trait Arithmetic {
    type Format: Format;
    type Operand: Copy;
    type Accumulator: Copy;
    const NAME: &'static str;
    const LANES: usize;
    /// The most vectors in a row of a register tile: 2 with 16 registers, and 4 with 32.
    const VECTORS: usize;

    fn is_available() -> bool;
    /// Calls `work`, and compiles what is inlined into it for these instructions.
    unsafe fn enabled(work: impl FnOnce());

    unsafe fn load(words: *const Word<Self>) -> Self::Operand;
    unsafe fn splat(word: *const Word<Self>) -> Self::Operand;
    unsafe fn start(tail: *const Word<Self>) -> Self::Accumulator;
    unsafe fn multiply_add(sum: Self::Accumulator, left: Self::Operand, right: Self::Operand) -> Self::Accumulator;
    unsafe fn add_to(out: *mut Sum<Self>, sum: Self::Accumulator, tail: *const Word<Self>);
}

/// The most rows of a register tile.
pub(super) const MAX_ROWS: usize = 8;

/// How many of the `remaining` rows the next register tile of this many vectors takes.
#[inline(always)]
pub(super) fn tile_rows<A: Arithmetic>(vectors: usize, remaining: usize) -> usize {
    tile_rows_of(vectors < A::VECTORS, remaining)
}

/// [`tile_rows`] for a tile of the most vectors, or a narrower one.
#[inline(always)]
pub(super) fn tile_rows_of(is_narrow: bool, remaining: usize) -> usize {
    let most = if is_narrow { MAX_ROWS } else { 6 };
    // A tile of one or two rows would wait on its few accumulators, so the last two tiles share their rows.
    if (most + 1..most + 3).contains(&remaining) { most - 2 } else { remaining.min(most) }
}

/// Evaluates `$body` with the constant `$N` equal to `$value`, which must be one of those listed or else is 1.
macro_rules! with_constant {
    ($value:expr, [$($case:literal $(if $guard:expr)?),+], $N:ident => $body:expr) => {
        match $value {
            $($case $(if $guard)? => {
                const $N: usize = $case;
                $body
            })+
            _ => {
                const $N: usize = 1;
                $body
            }
        }
    };
}

/// [`with_constant`] for the vectors of a register tile of `$A`.
macro_rules! with_vectors {
    ($A:ty, $value:expr, $V:ident => $body:expr) => {
        with_constant!($value, [4 if <$A>::VECTORS >= 4, 3 if <$A>::VECTORS >= 3, 2], $V => $body)
    };
}

/// [`with_constant`] for a result of [`tile_rows`].
macro_rules! with_rows {
    ($A:ty, $V:expr, $value:expr, $R:ident => $body:expr) => {
        with_constant!($value, [8 if $V < <$A>::VECTORS, 7 if $V < <$A>::VECTORS, 6, 5, 4, 3, 2], $R => $body)
    };
}

pub(super) use {with_constant, with_rows, with_vectors};
