//! The convolution in which each channel keeps to itself.

use candle_core::{DType, Result, Tensor};

use crate::rows::packed;
use crate::{View, check};

const OP: &str = "channelwise_conv";

/// `out[i] = sum over k of x[table[i, k]] * kernel[k]`, channel by channel.
pub fn convolve(table: &Tensor, x: &View, kernel: &View) -> Result<Tensor> {
    let (_, offsets, channels) = sizes(table, x)?;
    check::shape(OP, "the kernel", kernel, &[offsets, channels])?;
    check::device(OP, "the kernel", kernel, x.device())?;
    let kernel = kernel.cast(check::wide(x.dtype()))?;
    on_device!(x.device(), channelwise::convolve(&packed(table)?, &x.packed()?, &kernel))
}

/// The gradient of [`convolve`] for its kernel, as `f64`.
pub fn kernel_gradient(table: &Tensor, x: &View, gradient: &View) -> Result<Tensor> {
    let (rows, _, channels) = sizes(table, x)?;
    check::shape(OP, "the gradient", gradient, &[rows, channels])?;
    check::dtype(OP, "the gradient", gradient, x.dtype())?;
    check::device(OP, "the gradient", gradient, x.device())?;
    on_device!(x.device(), channelwise::kernel_gradient(&packed(table)?, &x.packed()?, &gradient.packed()?))
}

/// The output rows, offsets and channels.
fn sizes(table: &Tensor, x: &View) -> Result<(usize, usize, usize)> {
    let (rows, offsets) = check::matrix(OP, "the table", table)?;
    check::dtype(OP, "the table", table, DType::U32)?;
    check::device(OP, "the table", table, x.device())?;
    Ok((rows, offsets, check::matrix(OP, "the features", x)?.1))
}
