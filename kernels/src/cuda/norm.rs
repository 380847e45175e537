//! Channel statistics, and the epilogue.

use candle_core::{DType, Result, Tensor};

use super::launch::{Argument, Grid, Module, output, output_like, typed};
use crate::View;
use crate::types::norm::{Epilogue, Norm, Upstream};

const NORM: Module = module!("norm");
const CHANNELS: Module = module!("channels");
const NULL: &dyn Argument = &0usize;

/// What `EPILOGUE_PARAMETERS` in `common.cuh` declares.
pub(super) fn epilogue_arguments<'a>(epilogue: &'a Epilogue) -> [&'a dyn Argument; 8] {
    let Epilogue { bias, norm, residual, slope } = epilogue;
    let slope = slope.as_ref().unwrap_or(&1.0);
    match norm {
        Some(norm) => [bias, &norm.mean, &norm.variance, &norm.weight, &norm.bias, &norm.eps, residual, slope],
        None => [bias, NULL, NULL, NULL, NULL, &0.0, residual, slope],
    }
}

fn upstream_arguments<'a>(upstream: &'a Upstream) -> [&'a dyn Argument; 3] {
    match &upstream.rectifier {
        Some((output, slope)) => [&upstream.gradient, output, slope],
        None => [&upstream.gradient, NULL, &1.0],
    }
}

/// A grid whose blocks along x each make one partial sum over the rows.
pub(super) fn summing_grid(rows: usize, width: usize, planes: usize) -> Grid {
    let Grid { blocks: [tiles, columns, _], threads } = Grid::tiles(rows, width);
    Grid { blocks: [tiles.clamp(1, 256), columns, planes], threads }
}

/// Sums along the first axis, in order.
pub(super) fn sum_partials(partials: &Tensor) -> Result<Tensor> {
    let count = partials.dim(0)?;
    if count == 1 {
        return partials.reshape(&partials.dims()[1..]);
    }
    let out = output(&partials.dims()[1..], partials.dtype(), partials.device())?;
    let (len, name) = (out.elem_count(), typed("sum_partials", out.dtype()));
    // SAFETY: the sizes are those of the tensors.
    unsafe { CHANNELS.launch(&name, out.device(), Grid::over(len), &[partials, &count, &len, &out])? };
    Ok(out)
}

pub(crate) fn apply(x: &View, epilogue: &Epilogue) -> Result<Tensor> {
    let ((rows, width), out) = (x.dims2()?, output_like(x)?);
    let arguments = [&[x as &dyn Argument, &rows, &width, &out][..], &epilogue_arguments(epilogue)].concat();
    // SAFETY: the epilogue was checked against `x`.
    unsafe { NORM.launch(&typed("apply", x.dtype()), x.device(), Grid::tiles(rows, width), &arguments)? };
    Ok(out)
}

pub(crate) fn gradient_sums(upstream: &Upstream, x: &View, mean: Option<&View>) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let grid = summing_grid(rows, width, 1);
    let partials = output((grid.blocks[0], 2, width), DType::F64, x.device())?;
    let arguments = [&upstream_arguments(upstream)[..], &[x, &rows, &width, &mean, &partials]].concat();
    // SAFETY: the gradient and the mean were checked against `x`, and there are two partial sums per block and channel.
    unsafe { NORM.launch(&typed("gradient_sums", x.dtype()), x.device(), grid, &arguments)? };
    sum_partials(&partials)
}

pub(crate) fn statistics(x: &View, dtype: DType) -> Result<(Tensor, Tensor)> {
    let ((rows, width), device) = (x.dims2()?, x.device());
    let grid = summing_grid(rows, width, 1);
    let partials = output((grid.blocks[0], 3, width), DType::F64, device)?;
    let (mean, variance) = (output(width, dtype, device)?, output(width, dtype, device)?);
    // SAFETY: there are three partial sums per block and channel, and a mean and a variance per channel.
    unsafe {
        NORM.launch(&typed("moments", x.dtype()), device, grid, &[x, &rows, &width, &partials])?;
        let arguments: [&dyn Argument; _] =
            [&sum_partials(&partials)?, &width, &(rows.max(1) as f64), &mean, &variance];
        CHANNELS.launch(&typed("statistics", dtype), device, Grid::over(width), &arguments)?;
    }
    Ok((mean, variance))
}

pub(crate) fn blend(running: &Tensor, keep: f64, batch: &Tensor, gain: f64) -> Result<()> {
    let (len, name) = (running.elem_count(), typed("blend", running.dtype()));
    // SAFETY: the two tensors are alike and contiguous.
    unsafe { CHANNELS.launch(&name, running.device(), Grid::over(len), &[running, &keep, batch, &gain, &len]) }
}

pub(crate) fn parameter_gradients(sums: &Tensor, norm: &Norm) -> Result<(Tensor, Tensor)> {
    let Norm { mean, variance, eps, .. } = norm;
    let (width, name) = (mean.elem_count(), typed("parameter_gradients", mean.dtype()));
    let (weight, bias) = (output_like(mean)?, output_like(mean)?);
    // SAFETY: the sums and the norm were checked against one width.
    unsafe {
        CHANNELS.launch(&name, mean.device(), Grid::over(width), &[sums, variance, eps, &width, &weight, &bias])?
    };
    Ok((weight, bias))
}

pub(crate) fn input_gradient(
    upstream: &Upstream,
    x: &View,
    norm: &Norm,
    sums: Option<&Tensor>,
    count: usize,
) -> Result<Tensor> {
    let ((rows, width), out, per_row) = (x.dims2()?, output_like(x)?, 1.0 / count as f64);
    let Norm { mean, variance, eps, weight, .. } = norm;
    let arguments =
        [&upstream_arguments(upstream)[..], &[x, &rows, &width, mean, variance, weight, eps, &sums, &per_row, &out]]
            .concat();
    // SAFETY: the gradient, the norm and the sums were checked against `x`.
    unsafe { NORM.launch(&typed("input_gradient", x.dtype()), x.device(), Grid::tiles(rows, width), &arguments)? };
    Ok(out)
}
