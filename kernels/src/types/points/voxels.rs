//! What describes a grid.

use candle_core::{DType, Result, Tensor, bail};

use super::rounding::{epsilon, length, next_down, rounded};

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

    /// Cells of `size` from `low` to `high`. If that is a whole number of them, `high` belongs to none.
    pub fn bounded(op: &str, size: f64, low: f64, high: f64, dtype: DType) -> Result<Self> {
        let (per_unit, whole) = (Self::endless(op, size, dtype)?.per_unit, whole_cells(size, low, high, dtype));
        let [low, high] = [low, high].map(|end| rounded(end, dtype));
        let reached = rounded(rounded(high - low, dtype) * per_unit, dtype).ceil();
        let cells = whole.unwrap_or(reached);
        if !(low <= high && reached.is_finite() && cells <= 2f64.powi(31)) {
            bail!("{op}: the range {low}..={high} must ascend and hold at most 2^31 voxels of size {size}")
        }
        let high = if whole.is_some() { next_down(high, dtype) } else { high };
        Ok(Self { origin: low, per_unit, low, high, cells })
    }
}

/// The number of cells in a range, if it is whole but for what rounding the arguments to `dtype` can do.
fn whole_cells(size: f64, low: f64, high: f64, dtype: DType) -> Option<f64> {
    /// Far from the origin, rounding can do anything. This much of a cell is taken to be meant.
    const SLIVER: f64 = 1.0 / 16.0;
    let (cells, slack) = ((high - low) / size, 2.0 * epsilon(dtype) * (low.abs() + high.abs()) / size);
    Some(cells.round()).filter(|&whole| whole >= 1.0 && (cells - whole).abs() <= slack.min(SLIVER))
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
