//! Rows to and from a dense grid.

use candle_core::{DType, Result, Tensor};

use super::launch::Grid;
use super::memory::{output, zeros};
use super::ptx;
use crate::View;

pub(crate) fn scatter(x: &View, cells: &Tensor, batch: usize, sites: usize) -> Result<Tensor> {
    let (rows, channels) = x.dims2()?;
    let grid = zeros((batch, channels, sites), x.dtype(), x.device())?;
    // SAFETY: there is a row per cell, and the kernel checks each cell against the grid.
    unsafe { ptx::dense::scatter(Grid::tiles(rows, channels).on(x), x, cells, rows, batch, channels, sites, &grid)? };
    Ok(grid)
}

pub(crate) fn gather(grid: &View, cells: &Tensor) -> Result<Tensor> {
    let ((batch, channels, sites), rows) = (grid.dims3()?, cells.elem_count());
    let out = output((rows, channels), grid.dtype(), grid.device())?;
    // SAFETY: as for `scatter`.
    unsafe {
        ptx::dense::gather(Grid::tiles(rows, channels).on(grid), grid, cells, rows, batch, channels, sites, &out)?
    };
    Ok(out)
}

pub(crate) fn occupied(grid: &View) -> Result<Tensor> {
    let (batch, channels, sites) = grid.dims3()?;
    let out = output(batch * sites, DType::U8, grid.device())?;
    // SAFETY: the sizes are those of the tensors.
    unsafe { ptx::dense::occupied(Grid::over(batch * sites).on(grid), grid, batch, channels, sites, &out)? };
    Ok(out)
}
