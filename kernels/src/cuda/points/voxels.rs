//! Points in the cells of a grid.

use candle_core::{DType, Result, Tensor};

use super::lists::LISTS;
use crate::cuda::launch::{Argument, Grid, Module, Numbers, output, output_like, typed};
use crate::cuda::rows::gather_vector;
use crate::cuda::sort::argsort;
use crate::types::coordinates::{OUT_OF_RANGE, SKIPPED};
use crate::types::points::voxels::{Axis, Corners};

const VOXELS: Module = module!("point_voxels");

pub(crate) fn cells(positions: &Tensor, items: &[u32], axes: &[Axis]) -> Result<Tensor> {
    let (rows, device, item_count) = (positions.dim(0)?, positions.device(), items.len() - 1);
    let (items, out) = (Tensor::new(items, device)?, output((rows, 1 + axes.len()), DType::I32, device)?);
    let field = |field: fn(&Axis) -> f64| Numbers::new(axes.iter().map(field));
    let arguments: [&dyn Argument; _] = [
        positions,
        &rows,
        &axes.len(),
        &items,
        &item_count,
        &field(|axis| axis.origin)?,
        &field(|axis| axis.per_unit)?,
        &field(|axis| axis.low)?,
        &field(|axis| axis.high)?,
        &field(|axis| axis.cells)?,
        &SKIPPED,
        &OUT_OF_RANGE,
        &out,
    ];
    // SAFETY: the sizes are those of the tensors.
    unsafe { VOXELS.launch(&typed("point_cells", positions.dtype()), device, Grid::over(rows), &arguments)? };
    Ok(out)
}

/// The rows of an `i32` matrix in ascending order of `columns`, the first of which counts most.
pub(crate) fn sort_rows(matrix: &Tensor, columns: &[usize]) -> Result<Tensor> {
    let ((rows, width), device) = (matrix.dims2()?, matrix.device());
    let (keys, mut order) = (output(rows, DType::U32, device)?, None);
    for column in columns.iter().rev() {
        assert!(*column < width);
        // SAFETY: the assertion, and the order is a permutation of the rows.
        unsafe {
            LISTS.launch("column_keys", device, Grid::over(rows), &[matrix, &rows, &width, column, &order, &keys])?
        };
        let moved = argsort(&keys)?;
        order = Some(order.map_or(Ok(moved.clone()), |order| gather_vector(&order, &moved))?);
    }
    order.map_or_else(|| crate::cuda::rows::sequence(rows, 1, device), Ok)
}

/// `table[index]`, or `MISSING` beyond the table.
pub(crate) fn look_up(table: &Tensor, index: &Tensor) -> Result<Tensor> {
    let (len, out) = (index.elem_count(), output_like(index)?);
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        LISTS.launch("look_up", table.device(), Grid::over(len), &[table, &table.elem_count(), index, &len, &out])?
    };
    Ok(out)
}

pub(crate) fn centres(positions: &Tensor, cells: &Tensor, size: f64) -> Result<(Tensor, Tensor)> {
    let (rows, device, name) = (positions.dim(0)?, positions.device(), typed("cell_centres", positions.dtype()));
    let (centres, closeness) = (output_like(positions)?, output((rows, 1), positions.dtype(), device)?);
    // SAFETY: each tensor has a row per point.
    unsafe { VOXELS.launch(&name, device, Grid::over(rows), &[positions, cells, &rows, &size, &centres, &closeness])? };
    Ok((centres, closeness))
}

pub(crate) fn corners(coordinates: &Tensor, resolution: usize) -> Result<Corners> {
    let ((items, _, samples), dtype, device) = (coordinates.dims3()?, coordinates.dtype(), coordinates.device());
    let per_corner = |dtype| output((items, samples, 8), dtype, device);
    let (places, rows, weights) = (per_corner(DType::I32)?, per_corner(DType::U32)?, per_corner(dtype)?);
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        VOXELS.launch(
            &typed("grid_corners", dtype),
            device,
            Grid::over(places.elem_count()),
            &[coordinates, &items, &samples, &resolution, &places, &rows, &weights],
        )?
    };
    Ok(Corners { places, rows, weights })
}
