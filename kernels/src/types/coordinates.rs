//! Sets of coordinates, and what derives them.

use candle_core::Tensor;

/// The batch index of a derived row that is to be left out.
pub(crate) const SKIPPED: i32 = -1;
/// The batch index of a derived row that `i32` cannot hold.
pub(crate) const OUT_OF_RANGE: i32 = -2;

/// How the rows that a set was built from relate to its own. Both are `u32` vectors.
#[derive(Clone, Debug)]
pub struct Merged {
    /// For each row of the set, the first given row with its coordinate.
    pub first: Tensor,
    /// For each given row, its row in the set.
    pub inverse: Tensor,
}

/// Distinct coordinates with a device's table over them.
pub(crate) struct Distinct<T> {
    pub(crate) coordinates: Tensor,
    pub(crate) table: T,
    pub(crate) merged: Merged,
}

/// A set, or the first given row that cannot be in one.
pub(crate) type Built<T> = Result<Distinct<T>, usize>;

/// One axis of a box of offsets: `first + k * step` for each `k` below `size`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The lowest offset.
    pub first: i64,
    /// The distance between offsets.
    pub step: i64,
    /// The number of offsets.
    pub size: i64,
}

impl Span {
    /// The most multiples of `stride` that reach one coordinate, if `step` divides it.
    pub(crate) fn reach(self, stride: i32) -> i64 {
        (self.size - 1) / (i64::from(stride) / self.step) + 1
    }
}
