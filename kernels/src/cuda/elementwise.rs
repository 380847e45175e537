//! Arithmetic on one element at a time.

use candle_core::{Result, Tensor};

use super::launch::{Grid, Module, output, output_like, typed};
use crate::View;
use crate::types::elementwise::Operator;

const ELEMENTWISE: Module = module!("elementwise");

pub(crate) fn combine(a: &View, op: Operator, b: &View, b_rows: Option<&Tensor>, rows: usize) -> Result<Tensor> {
    let ((a_count, width), name) = (a.dims2()?, typed("combine", a.dtype()));
    let (out, grid) = (output((rows, width), a.dtype(), a.device())?, Grid::tiles(rows, width));
    // SAFETY: the kernel checks each row against the counts of `a` and `b`.
    unsafe {
        ELEMENTWISE.launch(
            &name,
            a.device(),
            grid,
            &[a, &a_count, &(op as usize), b, &b.dim(0)?, &b_rows, &rows, &width, &out],
        )?
    };
    Ok(out)
}

pub(crate) fn rectifier_gradient(gradient: &View, output: &View, slope: f64) -> Result<Tensor> {
    let (out, len, name) = (output_like(output)?, output.elem_count(), typed("rectifier_gradient", output.dtype()));
    // SAFETY: the three tensors are alike.
    unsafe { ELEMENTWISE.launch(&name, out.device(), Grid::over(len), &[gradient, output, &slope, &len, &out])? };
    Ok(out)
}

pub(crate) fn dropout(x: &View, threshold: u64, scale: f64, seed: u64) -> Result<Tensor> {
    let (out, len, name) = (output_like(x)?, x.elem_count(), typed("dropout", x.dtype()));
    // SAFETY: the two tensors are alike.
    unsafe { ELEMENTWISE.launch(&name, x.device(), Grid::over(len), &[x, &threshold, &scale, &seed, &len, &out])? };
    Ok(out)
}
