//! Loops over short rows that compile to whole vectors.
//!
//! The compiler's own vector loops take 64 elements at a time and test for overlap first, which leaves a row of 32 or 96
//! channels to their slow remainders. Here a body reads a fixed run, computes it as an array, and then writes it.

use super::float::Real;

/// Runs `$body` for each 16 elements from `$at` on, then for each 4, and then for single ones, with their number as the constant `$N`.
macro_rules! in_lanes {
    ($len:expr, |$at:ident, $N:ident| $body:expr) => {
        in_lanes!($len, [16, 4, 1], |$at, $N| $body)
    };
    ($len:expr, [$($run:literal),+], |$at:ident, $N:ident| $body:expr) => {{
        let (len, mut $at): (usize, usize) = ($len, 0);
        $(while len - $at >= $run {
            const $N: usize = $run;
            $body;
            $at += $N;
        })+
    }};
}

/// The sum of the arrays that `$terms` gives [`in_lanes`], in an order that depends on `$len` alone.
macro_rules! sum_in_lanes {
    ($len:expr, |$at:ident, $N:ident| $terms:expr) => {{
        let mut sums = [Default::default(); 16];
        in_lanes!($len, |$at, $N| $crate::cpu::lanes::add_to::<$N, _>(&mut sums, $terms));
        $crate::cpu::lanes::total(sums)
    }};
}

pub(crate) use {in_lanes, sum_in_lanes};

#[inline(always)]
pub(crate) fn add_to<const N: usize, R: Real>(sums: &mut [R; 16], terms: [R; N]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

#[inline(always)]
pub(crate) fn total<R: Real>(sums: [R; 16]) -> R {
    let quarter = each::<4, _>(|lane| (sums[lane] + sums[lane + 8]) + (sums[lane + 4] + sums[lane + 12]));
    (quarter[0] + quarter[2]) + (quarter[1] + quarter[3])
}

/// The `N` values from `at` on.
#[inline(always)]
pub(crate) fn run<const N: usize, T: Copy>(values: &[T], at: usize) -> [T; N] {
    values[at..at + N].as_chunks().0[0]
}

/// `std::array::from_fn`, but certain to be inlined.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn each<const N: usize, T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for lane in 0..N {
        values[lane] = value(lane);
    }
    values
}

/// Computes `N` values, and only then writes them from `at` on.
#[inline(always)]
pub(crate) fn put<const N: usize, T: Copy + Default>(out: &mut [T], at: usize, value: impl Fn(usize) -> T) {
    let out = &mut out[at..at + N];
    out.copy_from_slice(&each::<N, _>(value));
}
