//! Arithmetic on one element at a time.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::memory::{output, output_like};
use super::ptx;
use crate::View;
use crate::types::elementwise::Operator;

pub(crate) fn combine(a: &View, op: Operator, b: &View, b_rows: Option<&Tensor>, rows: usize) -> Result<Tensor> {
    let (a_count, width) = a.dims2()?;
    let (out, grid) = (output((rows, width), a.dtype(), a.device())?, Grid::tiles(rows, width));
    // SAFETY: the kernel checks each row against the counts of `a` and `b`.
    unsafe {
        ptx::elementwise::combine(grid.on(a), a, a_count, op as usize, b, b.dim(0)?, &b_rows, rows, width, &out)?
    };
    Ok(out)
}

pub(crate) fn rectifier_gradient(gradient: &View, output: &View, slope: f64) -> Result<Tensor> {
    let (out, len) = (output_like(output)?, output.elem_count());
    // SAFETY: the three tensors are alike.
    unsafe { ptx::elementwise::rectifier_gradient(Grid::over(len).on(gradient), gradient, output, slope, len, &out)? };
    Ok(out)
}

pub(crate) fn dropout(x: &View, run: usize, threshold: u64, scale: f64, seed: u64) -> Result<Tensor> {
    let (out, len) = (output_like(x)?, x.elem_count());
    // SAFETY: the two tensors are alike.
    unsafe {
        ptx::elementwise::dropout(Grid::over(len).on(x), x, run, threshold as usize, scale, seed as usize, len, &out)?
    };
    Ok(out)
}
