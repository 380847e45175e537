//! What describes Open3D's spatial hash.

use candle_core::{DType, Result};

use super::rounding::{epsilon, length, next_down, rounded};
use super::search::Metric;
use super::voxels::Axis;

/// A cell's hash is the exclusive or of its coordinates times these.
pub(crate) const HASH_FACTORS: [i32; 3] = [73_856_096, 193_649_663, 83_492_791];

/// Cells two radii wide, and the buckets that they hash to. The outermost cells that `i32` can number have no end.
#[derive(Clone)]
pub(crate) struct HashGrid {
    /// Rounded to `dtype`, like `per_unit`.
    pub(crate) radius: f64,
    pub(crate) per_unit: f64,
    dtype: DType,
    /// Item `b` has the buckets `splits[b]..splits[b + 1]`, and at least one.
    pub(crate) splits: Vec<u32>,
}

impl HashGrid {
    pub(crate) fn new(op: &str, radius: f64, dtype: DType, splits: Vec<u32>) -> Result<Self> {
        length(op, "the radius", radius, dtype)?;
        length(op, "twice the radius", 2.0 * radius, dtype)?;
        let per_unit = Axis::endless(op, 2.0 * radius, dtype)?.per_unit;
        Ok(Self { radius: rounded(radius, dtype), per_unit, dtype, splits })
    }

    /// The number of buckets of all items.
    pub(crate) fn buckets(&self) -> usize {
        self.splits.last().map_or(0, |&end| end as usize)
    }

    /// No point that a search accepts is farther from its query along an axis, however its distance rounds.
    ///
    /// Rounding is monotonic, so the cells of `query - reach` and `query + reach` then enclose the point's.
    pub(crate) fn reach(&self, metric: Metric) -> f64 {
        let (radius, dtype, least_positive) = (self.radius, self.dtype, -next_down(0.0, self.dtype));
        // A square that overflows or vanishes lets in points from far beyond the radius.
        let widest =
            if metric == Metric::L2 { (rounded(radius * radius, dtype) + least_positive).sqrt() } else { radius };
        rounded(widest * (1.0 + 4.0 * epsilon(dtype)), dtype)
    }
}
