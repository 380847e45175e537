//! Arithmetic on one element at a time.

use candle_core::{Result, Tensor};

use crate::check;
use crate::rows::packed;

/// An operator of [`combine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
}

/// `out[i] = a[i] op b[b_rows[i]]`, or `a[i] op b[i]` without `b_rows`.
///
/// Rows past the end of `a` count as zeros. A row that `b` lacks leaves `a` as it is.
pub fn combine(a: &Tensor, operator: Operator, b: &Tensor, b_rows: Option<&Tensor>) -> Result<Tensor> {
    let (_, channels) = check::matrix("combine", "the left side", a)?;
    let (mut rows, _) = check::matrix("combine", "the right side", b)?;
    check::shape("combine", "the right side", b, &[rows, channels])?;
    check::dtype("combine", "the right side", b, a.dtype())?;
    check::device("combine", "the right side", b, a.device())?;
    if let Some(b_rows) = b_rows {
        rows = check::index("combine", b_rows, a.device())?;
    }
    let b_rows = b_rows.map(packed).transpose()?;
    on_device!(a.device(), elementwise::combine(&packed(a)?, operator, &packed(b)?, b_rows.as_ref(), rows))
}

/// The gradient before a rectifier with this `slope` below zero, from the gradient after it and its `output`.
pub fn rectifier_gradient(gradient: &Tensor, output: &Tensor, slope: f64) -> Result<Tensor> {
    check::alike("activation", "the gradient", gradient, output)?;
    on_device!(output.device(), elementwise::rectifier_gradient(&packed(gradient)?, &packed(output)?, slope))
}

/// Zeroes each element with the given probability and scales the others up to keep the mean.
///
/// The choice depends on `seed` and the element's position alone, so it is the same on every device.
pub fn dropout(x: &Tensor, probability: f64, seed: u64) -> Result<Tensor> {
    let threshold = (probability * 2f64.powi(32)) as u64;
    let scale = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
    on_device!(x.device(), elementwise::dropout(&packed(x)?, threshold, scale, seed))
}
