//! Arithmetic on one element at a time.

use candle_core::{Result, Tensor};

use crate::rows::{packed, packed_view};
pub use crate::types::elementwise::{Function, Operator};
use crate::{Operand, View, check};

/// `out[i] = a[i] op b[b_rows[i]]`, or `a[i] op b[i]` without `b_rows`.
///
/// Rows past the end of `a` count as zeros. A row that `b` lacks leaves `a` as it is.
pub fn combine(a: &impl Operand, operator: Operator, b: &impl Operand, b_rows: Option<&Tensor>) -> Result<Tensor> {
    let (a, b) = (&packed_view(a)?, &packed_view(b)?);
    let (_, channels) = check::matrix("combine", "the left side", a)?;
    let (mut rows, _) = check::matrix("combine", "the right side", b)?;
    check::shape("combine", "the right side", b, &[rows, channels])?;
    check::dtype("combine", "the right side", b, a.dtype())?;
    check::device("combine", "the right side", b, a.device())?;
    if let Some(b_rows) = b_rows {
        rows = check::index("combine", b_rows, a.device())?;
    }
    let b_rows = b_rows.map(packed).transpose()?;
    on_device!(a.device(), elementwise::combine(a, operator, b, b_rows.as_ref(), rows))
}

/// The gradient before a rectifier with this `slope` below zero, from the gradient after it and its `output`.
pub fn rectifier_gradient(gradient: &View, output: &View, slope: f64) -> Result<Tensor> {
    check::alike("activation", "the gradient", gradient, output)?;
    on_device!(output.device(), elementwise::rectifier_gradient(&gradient.packed()?, &output.packed()?, slope))
}

/// `function` of each element.
pub fn activate(x: &View, function: Function) -> Result<Tensor> {
    on_device!(x.device(), activation::apply(&x.packed()?, function, None))
}

/// The gradient of [`activate`] for `x`.
pub fn activation_gradient(gradient: &View, x: &View, function: Function) -> Result<Tensor> {
    check::alike("activation", "the gradient", gradient, x)?;
    on_device!(x.device(), activation::apply(&x.packed()?, function, Some(&gradient.packed()?)))
}

/// Zeroes each `run` of elements with the given probability and scales the others up to keep the mean.
///
/// The choice depends on `seed` and the run's position alone, so it is the same on every device.
pub fn dropout(x: &View, run: usize, probability: f64, seed: u64) -> Result<Tensor> {
    let threshold = (probability * 2f64.powi(32)) as u64;
    let scale = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
    on_device!(x.device(), elementwise::dropout(&x.packed()?, run.max(1), threshold, scale, seed))
}
