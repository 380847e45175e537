//! Losses on the softmax of each row, split into per-row terms to be summed and a gradient.

use candle_core::{DType, Result, Tensor};

use crate::View;
use crate::check::{self, wide};
use crate::rows::cast;
pub use crate::types::loss::{Labelled, Loss};

impl<'a> Labelled<'a> {
    /// Rows whose label is `ignore` count for nothing.
    pub fn new(op: &str, logits: &View<'a>, labels: &Tensor, ignore: i64, weights: Option<&Tensor>) -> Result<Self> {
        let (rows, classes) = check::matrix(op, "the logits", logits)?;
        check::float(op, "the logits", logits)?;
        check::shape(op, "the labels", labels, &[rows])?;
        check::device(op, "the labels", labels, logits.device())?;
        if !labels.dtype().is_int() {
            candle_core::bail!("{op}: the labels must be integers, not {}", labels.dtype().as_str())
        }
        if let Some(weights) = weights {
            check::shape(op, "the class weights", weights, &[classes])?;
            check::device(op, "the class weights", weights, logits.device())?;
        }
        Ok(Self {
            logits: logits.packed()?,
            labels: cast(labels, DType::I64)?,
            ignore,
            class_weights: weights.map(|weights| cast(weights, wide(logits.dtype()))).transpose()?,
        })
    }

    /// The sums over all rows of the loss's terms, then the number of labels that are no class, as `f64`.
    pub fn sums(&self, loss: Loss) -> Result<Tensor> {
        crate::norm::column_sums(&on_device!(self.logits.device(), loss::terms(self, loss))?.into())
    }

    /// The gradient for the logits of the sums weighted by `coefficients`.
    pub fn gradient(&self, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
        let count = match loss {
            Loss::CrossEntropy => 1,
            Loss::Overlap => 2 * self.logits.dim(1)?,
        };
        check::shape("loss", "the coefficients", coefficients, &[count])?;
        check::device("loss", "the coefficients", coefficients, self.logits.device())?;
        let coefficients = cast(coefficients, wide(self.logits.dtype()))?;
        on_device!(self.logits.device(), loss::gradient(self, loss, &coefficients))
    }
}
