//! The convolution in which each channel keeps to itself.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Module, output, typed};
use super::norm::{sum_partials, summing_grid};
use crate::View;

const CHANNELWISE: Module = module!("channelwise");

pub(crate) fn convolve(table: &Tensor, x: &View, filter: &View) -> Result<Tensor> {
    let ((rows, offsets), (sources, width), name) = (table.dims2()?, x.dims2()?, typed("channelwise", x.dtype()));
    let out = output((rows, width), x.dtype(), x.device())?;
    // SAFETY: the sizes are those of the tensors, and the kernel checks each entry against the sources.
    unsafe {
        CHANNELWISE.launch(
            &name,
            x.device(),
            Grid::tiles(rows, width),
            &[table, &rows, &offsets, x, &sources, &width, filter, &out],
        )?
    };
    Ok(out)
}

pub(crate) fn kernel_gradient(table: &Tensor, x: &View, gradient: &View) -> Result<Tensor> {
    let ((rows, offsets), (sources, width)) = (table.dims2()?, x.dims2()?);
    let (grid, name) = (summing_grid(rows, width, offsets), typed("channelwise_gradient", x.dtype()));
    let partials = output((grid.blocks[0], offsets, width), DType::F64, x.device())?;
    // SAFETY: as for the forward pass, with a partial sum per block.
    unsafe {
        CHANNELWISE.launch(
            &name,
            x.device(),
            grid,
            &[table, &rows, &offsets, x, &sources, &width, gradient, &partials],
        )?
    };
    sum_partials(&partials)
}
