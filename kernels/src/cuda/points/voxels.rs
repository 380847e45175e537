//! Points in the cells of a grid.

use candle_core::{DType, Result, Tensor};

use crate::cuda::launch::Grid;
use crate::cuda::memory::{output, output_like};
use crate::cuda::ptx;
use crate::cuda::rows::gather_vector;
use crate::cuda::sort::argsort;
use crate::types::coordinates::{OUT_OF_RANGE, SKIPPED};
use crate::types::points::voxels::{Axis, Corners};

pub(crate) fn cells(positions: &Tensor, items: &[u32], axes: &[Axis]) -> Result<Tensor> {
    let (rows, device, item_count) = (positions.dim(0)?, positions.device(), items.len() - 1);
    let (items, out) = (Tensor::new(items, device)?, output((rows, 1 + axes.len()), DType::I32, device)?);
    let field = |field: fn(&Axis) -> f64| Vec::from_iter(axes.iter().map(field));
    let (origins, per_unit) = (field(|axis| axis.origin), field(|axis| axis.per_unit));
    let (lows, highs, cells) = (field(|axis| axis.low), field(|axis| axis.high), field(|axis| axis.cells));
    let (on, skipped, out_of_range) = (Grid::over(rows).on(positions), SKIPPED.into(), OUT_OF_RANGE.into());
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::point_voxels::point_cells(
            on,
            positions,
            rows,
            axes.len(),
            &items,
            item_count,
            &origins,
            &per_unit,
            &lows,
            &highs,
            &cells,
            skipped,
            out_of_range,
            &out,
        )?
    };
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
            ptx::point_lists::column_keys(Grid::over(rows).on(matrix), matrix, rows, width, *column, &order, &keys)?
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
    unsafe { ptx::point_lists::look_up(Grid::over(len).on(table), table, table.elem_count(), index, len, &out)? };
    Ok(out)
}

pub(crate) fn centres(positions: &Tensor, cells: &Tensor, size: f64) -> Result<(Tensor, Tensor)> {
    let (rows, device) = (positions.dim(0)?, positions.device());
    let (centres, closeness) = (output_like(positions)?, output((rows, 1), positions.dtype(), device)?);
    // SAFETY: each tensor has a row per point.
    unsafe {
        ptx::point_voxels::cell_centres(
            Grid::over(rows).on(positions),
            positions,
            cells,
            rows,
            size,
            &centres,
            &closeness,
        )?
    };
    Ok((centres, closeness))
}

pub(crate) fn corners(coordinates: &Tensor, resolution: usize) -> Result<Corners> {
    let ((items, _, samples), dtype, device) = (coordinates.dims3()?, coordinates.dtype(), coordinates.device());
    let per_corner = |dtype| output((items, samples, 8), dtype, device);
    let (places, rows, weights) = (per_corner(DType::I32)?, per_corner(DType::U32)?, per_corner(dtype)?);
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::point_voxels::grid_corners(
            Grid::over(places.elem_count()).on(coordinates),
            coordinates,
            items,
            samples,
            resolution,
            &places,
            &rows,
            &weights,
        )?
    };
    Ok(Corners { places, rows, weights })
}
