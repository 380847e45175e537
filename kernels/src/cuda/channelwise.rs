//! The convolution in which each channel keeps to itself.

use candle_core::{DType, Result, Tensor};

use super::launch::Grid;
use super::memory::output;
use super::norm::sum_partials;
use super::ptx;
use crate::View;

pub(crate) fn convolve(table: &Tensor, x: &View, filter: &View) -> Result<Tensor> {
    let ((rows, offsets), (sources, width)) = (table.dims2()?, x.dims2()?);
    let out = output((rows, width), x.dtype(), x.device())?;
    // SAFETY: the sizes are those of the tensors, and the kernel checks each entry against the sources.
    unsafe {
        ptx::channelwise::channelwise(
            Grid::tiles(rows, width).on(x),
            table,
            rows,
            offsets,
            x,
            sources,
            width,
            filter,
            &out,
        )?
    };
    Ok(out)
}

pub(crate) fn kernel_gradient(table: &Tensor, x: &View, gradient: &View) -> Result<Tensor> {
    let ((rows, offsets), (sources, width)) = (table.dims2()?, x.dims2()?);
    let tiles = Grid::tiles(rows, width);
    let grid = Grid { blocks: [tiles.blocks[0].clamp(1, 256), tiles.blocks[1], offsets], ..tiles };
    let partials = output((grid.blocks[0], offsets, width), DType::F64, x.device())?;
    // SAFETY: as for the forward pass, with a partial sum per block.
    unsafe {
        ptx::channelwise::channelwise_gradient(
            grid.on(x),
            table,
            rows,
            offsets,
            x,
            sources,
            width,
            gradient,
            &partials,
        )?
    };
    sum_partials(&partials)
}
