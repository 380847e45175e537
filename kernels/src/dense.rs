//! Rows to and from a dense `[batch, channels, sites]` grid. A cell is numbered `batch * sites + site`.

use candle_core::{Result, Tensor};

use crate::rows::packed;
use crate::{View, check};

/// A grid of zeros with row `i` of `x` in cell `cells[i]`. No cell may be named twice.
pub fn scatter(x: &View, cells: &Tensor, batch: usize, sites: usize) -> Result<Tensor> {
    let (_, channels) = check::matrix("dense", "the features", x)?;
    check::count("dense", "cells", &[batch, sites])?;
    check::shape("dense", "the features", x, &[check::index("dense", cells, x.device())?, channels])?;
    on_device!(x.device(), dense::scatter(&x.packed()?, &packed(cells)?, batch, sites))
}

/// The channels of each of `cells`, one row each.
pub fn gather(grid: &View, cells: &Tensor) -> Result<Tensor> {
    check::index("dense", cells, grid.device())?;
    on_device!(grid.device(), dense::gather(&grid.packed()?, &packed(cells)?))
}

/// For each cell, 1 if any of its channels is not zero, as `u8`.
pub fn occupied(grid: &View) -> Result<Tensor> {
    on_device!(grid.device(), dense::occupied(&grid.packed()?))
}
