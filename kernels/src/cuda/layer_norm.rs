//! The norm over the channels of each row.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::memory::output_like;
use super::norm::gradient_sums;
use super::ptx::layer_norm as kernels;
use crate::View;
use crate::types::norm::{LayerNorm, Upstream};

pub(crate) fn apply(x: &View, norm: &LayerNorm, addend: Option<&View>) -> Result<Tensor> {
    let ((rows, width), out) = (x.dims2()?, output_like(x)?);
    // SAFETY: the norm and the addend were checked against `x`.
    unsafe {
        kernels::apply(Grid::over(32 * rows).on(x), x, rows, width, &norm.weight, &norm.bias, norm.eps, &addend, &out)?
    };
    Ok(out)
}

pub(crate) fn gradients(
    x: &View,
    norm: &LayerNorm,
    gradient: &View,
    addend: Option<&View>,
) -> Result<(Tensor, Tensor)> {
    let ((rows, width), out, normalized) = (x.dims2()?, output_like(x)?, output_like(x)?);
    let on = Grid::over(32 * rows).on(x);
    // SAFETY: the norm, the gradient and the addend were checked against `x`.
    unsafe {
        kernels::input_gradient(on, x, rows, width, &norm.weight, norm.eps, gradient, &addend, &out, &normalized)?
    };
    Ok((out, gradient_sums(&Upstream::plain(gradient.clone()), &normalized.into(), None)?))
}
