//! Losses on the softmax of each row, split into per-row terms to be summed and a gradient.

use candle_core::{DType, Result, Tensor};

use crate::View;
use crate::check::{self, wide};
use crate::rows::{cast, packed};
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
            sets: None,
            slopes: None,
        })
    }

    /// Lets the label `classes + k` stand for any of the classes that row `k` of a `u8` table marks.
    pub fn with_sets(self, sets: &Tensor) -> Result<Self> {
        check::shape("loss", "the sets", sets, &[sets.dim(0)?, self.logits.dim(1)?])?;
        check::dtype("loss", "the sets", sets, DType::U8)?;
        check::device("loss", "the sets", sets, self.logits.device())?;
        Ok(Self { sets: Some(packed(sets)?), ..self })
    }

    /// Sorts each class's errors, and gives each the slope of the Lovász extension at its rank.
    pub fn lovasz_slopes(&self) -> Result<Tensor> {
        check::count("lovasz_softmax", "logits", self.logits.dims())?;
        on_device!(self.logits.device(), loss::lovasz_slopes(self))
    }

    /// Takes the [`lovasz_slopes`](Self::lovasz_slopes), which [`Loss::Lovasz`] needs.
    pub fn with_slopes(self, slopes: &Tensor) -> Result<Self> {
        check::shape("loss", "the slopes", slopes, &[self.logits.dim(1)?, self.logits.dim(0)?])?;
        check::dtype("loss", "the slopes", slopes, wide(self.logits.dtype()))?;
        check::device("loss", "the slopes", slopes, self.logits.device())?;
        Ok(Self { slopes: Some(packed(slopes)?), ..self })
    }

    fn check_slopes(&self, loss: Loss) -> Result<()> {
        if loss == Loss::Lovasz && self.slopes.is_none() {
            candle_core::bail!("lovasz_softmax: the errors have not been ranked")
        }
        Ok(())
    }

    /// The sums over all rows of the loss's terms, then the number of labels that are no class, as `f64`.
    pub fn sums(&self, loss: Loss) -> Result<Tensor> {
        self.check_slopes(loss)?;
        crate::norm::column_sums(&on_device!(self.logits.device(), loss::terms(self, loss))?.into())
    }

    /// The gradient for the logits of the sums weighted by `coefficients`.
    pub fn gradient(&self, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
        self.check_slopes(loss)?;
        let count = loss.coefficients(self.logits.dim(1)?);
        check::shape("loss", "the coefficients", coefficients, &[count])?;
        check::device("loss", "the coefficients", coefficients, self.logits.device())?;
        let coefficients = cast(coefficients, wide(self.logits.dtype()))?;
        on_device!(self.logits.device(), loss::gradient(self, loss, &coefficients))
    }
}
