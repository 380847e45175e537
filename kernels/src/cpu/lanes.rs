//! Loops over short rows that compile to whole vectors.
//!
//! The compiler's own vector loops take 64 elements at a time and test for overlap first, which leaves a row of 32 or 96
//! channels to their slow remainders. Here a body reads a fixed run, computes it as an array, and then writes it.

/// Runs `$body` for each 16 elements from `$at` on, and then for single ones, with their number as the constant `$N`.
macro_rules! in_lanes {
    ($len:expr, |$at:ident, $N:ident| $body:expr) => {{
        let (len, mut $at): (usize, usize) = ($len, 0);
        while $at + 16 <= len {
            const $N: usize = 16;
            $body;
            $at += $N;
        }
        while $at < len {
            const $N: usize = 1;
            $body;
            $at += $N;
        }
    }};
}

pub(crate) use in_lanes;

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
