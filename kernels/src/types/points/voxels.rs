//! What describes a grid.

use candle_core::{DType, Result, Tensor, bail};

use super::rounding::{length, rounded};

/// One axis of a grid, with each number rounded to the type of the positions.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub(crate) origin: f64,
    pub(crate) per_unit: f64,
    /// A point is left out unless it is from `low` to `high` and its cell is below `cells`.
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) cells: f64,
}

impl Axis {
    /// Cells of `size` in both directions from 0.
    pub fn endless(op: &str, size: f64, dtype: DType) -> Result<Self> {
        length(op, "the voxel size", size, dtype)?;
        // Rounding an `f64` result of `f32` operands gives what `f32` arithmetic gives.
        let per_unit = rounded(rounded(size, dtype).recip(), dtype);
        Ok(Self { origin: 0.0, per_unit, low: f64::NEG_INFINITY, high: f64::INFINITY, cells: f64::INFINITY })
    }

    /// Cells of `size` from `low` to `high`.
    pub fn bounded(op: &str, size: f64, low: f64, high: f64, dtype: DType) -> Result<Self> {
        let per_unit = Self::endless(op, size, dtype)?.per_unit;
        let [low, high] = [low, high].map(|end| rounded(end, dtype));
        let cells = rounded(rounded(high - low, dtype) * per_unit, dtype).ceil();
        if !(low <= high && cells <= 2f64.powi(31)) {
            bail!("{op}: the range {low}..={high} must ascend and hold at most 2^31 voxels of size {size}")
        }
        Ok(Self { origin: low, per_unit, low, high, cells })
    }
}

/// The eight grid points around each of some samples, as `[items, samples, 8]` tensors.
pub struct Corners {
    /// `i32`: the place in the item's own grid.
    pub places: Tensor,
    /// `u32`: the place in the grids of all items, one after the other.
    pub rows: Tensor,
    /// The trilinear weights, in the type of the coordinates.
    pub weights: Tensor,
}

/// The factors of Open3D's spatial hash.
pub(crate) const HASH_FACTORS: [i32; 3] = [73_856_096, 193_649_663, 83_492_791];
