//! Points in the cells of a grid.

use candle_core::{DType, Result, Tensor, bail};

use super::search::item_splits;
use super::values;
use crate::coordinates::{CoordinateSet, batch_indices};
use crate::lists::RowLists;
use crate::rows::{gather, packed};
pub use crate::types::points::voxels::{Axis, Corners};
use crate::{MAX_DIMENSION, check};

/// The `i32 [points, 1 + axes]` batch item and cell of each point. A point that is left out has a negative item.
pub fn cells(op: &str, positions: &Tensor, splits: &[usize], axes: &[Axis]) -> Result<Tensor> {
    let (rows, _) = check::matrix(op, "the positions", positions)?;
    if !(1..=MAX_DIMENSION).contains(&axes.len()) {
        bail!("{op}: a grid has 1 to {MAX_DIMENSION} axes, not {}", axes.len())
    }
    check::shape(op, "the positions", positions, &[rows, axes.len()])?;
    values::real(op, "the positions", positions)?;
    let items = item_splits(op, splits, rows)?;
    let cells = on_device!(positions.device(), points::voxels::cells(&packed(positions)?, &items, axes))?;
    let allowed = f64::from(crate::types::coordinates::SKIPPED)..=f64::MAX;
    if let Some((at, _)) = values::first_fault(&cells.narrow(1, 0, 1)?, allowed, false)? {
        let position = crate::rows::cast(&positions.get(at[0])?, DType::F64)?.to_vec1::<f64>()?;
        bail!("{op}: the voxel of point {}, {position:?}, is outside the range of i32", at[0])
    }
    Ok(cells)
}

/// The occupied cells of a grid.
pub struct Occupied {
    /// `i32 [voxels, 1 + axes]`: each voxel's batch item and cell.
    pub coordinates: Tensor,
    /// The points of each voxel, ascending.
    pub members: RowLists,
    /// The voxel of each point.
    pub voxel_of_point: Tensor,
    /// The voxels of each batch item.
    pub items: RowLists,
}

/// How the voxels of a batch item are sorted.
#[derive(Clone, Copy)]
pub enum Sorting {
    /// By the first axis, then by the second, and so on.
    FromFirstAxis,
    /// By the last axis, then by the one before it, and so on.
    FromLastAxis,
    /// By the least index of their points.
    ByFirstPoint,
}

/// Groups the result of [`cells`], item by item.
pub fn occupied(op: &str, cells: &Tensor, items: usize, sorting: Sorting) -> Result<Occupied> {
    let width = check::matrix(op, "the cells", cells)?.1;
    let (set, merged) = CoordinateSet::from_derived(op, cells, &vec![1; width.saturating_sub(1)])?;
    let columns: Vec<_> = match sorting {
        Sorting::FromFirstAxis => (0..width).collect(),
        Sorting::FromLastAxis => (0..width).map(|at| (width - at) % width).collect(),
        // A set has this order, and the points come item by item.
        Sorting::ByFirstPoint => Vec::new(),
    };
    let order = on_device!(cells.device(), points::voxels::sort_rows(set.coordinates(), &columns))?;
    let ranks = RowLists::group(&order, set.rows())?;
    let voxel_of_point = on_device!(cells.device(), points::voxels::look_up(ranks.index(), &merged.inverse))?;
    let coordinates = gather(set.coordinates(), &order)?;
    let items = RowLists::group(&batch_indices(&coordinates)?, items)?;
    Ok(Occupied { members: RowLists::group(&voxel_of_point, set.rows())?, coordinates, voxel_of_point, items })
}

/// For each 3-D point and its row of [`cells`], the cell's centre and, as a column, minus the squared distance to it.
pub fn centres(positions: &Tensor, cells: &Tensor, size: f64) -> Result<(Tensor, Tensor)> {
    let (rows, _) = check::matrix("voxel centres", "the cells", cells)?;
    check::shape("voxel centres", "the cells", cells, &[rows, 4])?;
    check::dtype("voxel centres", "the cells", cells, DType::I32)?;
    check::shape("voxel centres", "the positions", positions, &[rows, 3])?;
    check::device("voxel centres", "the positions", positions, cells.device())?;
    values::real("voxel centres", "the positions", positions)?;
    on_device!(cells.device(), points::voxels::centres(&packed(positions)?, &packed(cells)?, size))
}

/// The corners of `[items, 3, samples]` coordinates in cubic grids of side `resolution`.
pub fn corners(op: &str, coordinates: &Tensor, resolution: usize) -> Result<Corners> {
    let &[items, 3, samples] = coordinates.dims() else {
        bail!("{op}: the shape of the coordinates must be [batch, 3, points], not {:?}", coordinates.dims())
    };
    check::count(op, "corners", &[items, samples, 8])?;
    check::count(op, "grid points", &[items, resolution, resolution, resolution])?;
    if resolution.checked_pow(3).is_none_or(|places| i32::try_from(places).is_err()) {
        bail!("{op}: a grid of side {resolution} has more points than i32 can number")
    }
    let last = resolution as f64 - 1.0;
    values::within(op, "the coordinates", coordinates, 0.0..=last, &format!("from 0 to {last}"))?;
    on_device!(coordinates.device(), points::voxels::corners(&packed(coordinates)?, resolution))
}
