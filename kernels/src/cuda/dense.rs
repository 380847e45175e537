//! Rows to and from a dense grid.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Module, output, typed};
use crate::View;

const DENSE: Module = module!("dense");

pub(crate) fn scatter(x: &View, cells: &Tensor, batch: usize, sites: usize) -> Result<Tensor> {
    let grid = Tensor::zeros((batch, x.dim(1)?, sites), x.dtype(), x.device())?;
    transfer("scatter", x, cells, grid.dims3()?, &grid)?;
    Ok(grid)
}

pub(crate) fn gather(grid: &View, cells: &Tensor) -> Result<Tensor> {
    let rows = output((cells.elem_count(), grid.dim(1)?), grid.dtype(), grid.device())?;
    transfer("gather", grid, cells, grid.dims3()?, &rows)?;
    Ok(rows)
}

fn transfer(kernel: &str, from: &View, cells: &Tensor, shape: (usize, usize, usize), to: &Tensor) -> Result<()> {
    let ((batch, channels, sites), rows, name) = (shape, cells.elem_count(), typed(kernel, from.dtype()));
    // SAFETY: one side has a row per cell and the other this shape, against which the kernels check each cell.
    unsafe {
        DENSE.launch(
            &name,
            from.device(),
            Grid::tiles(rows, channels),
            &[from, cells, &rows, &batch, &channels, &sites, to],
        )
    }
}

pub(crate) fn occupied(grid: &View) -> Result<Tensor> {
    let ((batch, channels, sites), name) = (grid.dims3()?, typed("occupied", grid.dtype()));
    let out = output(batch * sites, DType::U8, grid.device())?;
    // SAFETY: the sizes are those of the tensors.
    unsafe { DENSE.launch(&name, grid.device(), Grid::over(batch * sites), &[grid, &batch, &channels, &sites, &out])? };
    Ok(out)
}
