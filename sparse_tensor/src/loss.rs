//! Losses for classifying rows.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::AllReduce;
use candle_minkowski_kernels::loss::{Labelled, Loss};
use candle_minkowski_kernels::{check, rows};

use crate::autograd::attach;
use crate::fused::sum_over;

/// Which rows count in a loss, and how much.
#[derive(Clone)]
pub struct LossConfig {
    ignore_label: i64,
    class_weights: Option<Tensor>,
    replicas: Option<Arc<dyn AllReduce>>,
}

impl Default for LossConfig {
    fn default() -> Self {
        Self { ignore_label: -100, class_weights: None, replicas: None }
    }
}

impl LossConfig {
    /// Rows with this label count for nothing; -100 by default.
    pub fn ignore_label(self, label: i64) -> Self {
        Self { ignore_label: label, ..self }
    }

    /// One weight per class, not negative, on the logits' device.
    pub fn class_weights(self, weights: Tensor) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// Makes the loss that of the rows of all processes. The sum of their gradients is then its gradient.
    pub fn replicas(self, replicas: Arc<dyn AllReduce>) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    fn sums(&self, op: &str, loss: Loss, logits: &Tensor, labels: &Tensor) -> Result<(Labelled, Tensor)> {
        let data = Labelled::new(op, logits, labels, self.ignore_label, self.class_weights.as_ref())?;
        let (sums, _) = sum_over(self.replicas.as_deref(), data.sums(loss)?, 0)?;
        let (wrong, classes) = (sums.get(sums.elem_count() - 1)?.to_scalar::<f64>()?, logits.dim(1)?);
        if wrong > 0.0 {
            let is_wrong = |label: &i64| *label != self.ignore_label && !(0..classes as i64).contains(label);
            let example = rows::cast(labels, DType::I64)?.to_vec1()?.into_iter().find(is_wrong);
            let example = example.map_or(String::new(), |label| format!(", such as {label},"));
            bail!(
                "{op}: {wrong} labels{example} are neither one of the {classes} classes nor the ignore label {}",
                self.ignore_label
            )
        }
        Ok((data, sums))
    }
}

impl std::fmt::Debug for LossConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LossConfig")
            .field("ignore_label", &self.ignore_label)
            .field("class_weights", &self.class_weights)
            .finish_non_exhaustive()
    }
}

/// The weighted mean of `-log(softmax(logits)[label])` over the rows that count, or 0 if none does.
///
/// `logits` are `[rows, classes]` and `labels` integers. The result is an `f32` scalar, or `f64` for `f64` logits.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
    let (data, sums) = config.sums("cross_entropy", Loss::CrossEntropy, logits, labels)?;
    let per_weight = reciprocal_or_one(&sums.narrow(0, 1, 1)?)?;
    let value = (sums.narrow(0, 0, 1)? * &per_weight)?.reshape(())?;
    finish("cross_entropy", logits, data, Loss::CrossEntropy, &value, per_weight)
}

/// One minus the weighted mean over the classes of a soft intersection over union, on the rows that count.
///
/// With `p` the softmax and `t` the one-hot labels, a class scores `(sum(p t) + 1) / (sum(p + t - p t) + 1)`. Every
/// class counts equally however few rows it has, as in mIoU.
pub fn soft_iou(logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
    let (data, sums) = config.sums("soft_iou", Loss::Overlap, logits, labels)?;
    let classes = logits.dim(1)?;
    let part = |index: usize| sums.narrow(0, index * classes, classes);
    let (predicted, both, labelled) = (part(0)?, part(1)?, part(2)?);
    let weights =
        config.class_weights.as_ref().map_or_else(|| both.ones_like(), |weights| rows::cast(weights, DType::F64))?;
    let shares = weights.broadcast_mul(&reciprocal_or_one(&weights.sum_keepdim(0)?)?)?;
    let union = (((predicted + labelled)? - &both)? + 1.0)?;
    let scores = ((both + 1.0)? / &union)?;
    let value = (&shares * (1.0 - &scores)?)?.sum_all()?;
    let per_predicted = ((&shares * scores)? / &union)?;
    let per_both = ((shares / union)? + &per_predicted)?.neg()?;
    finish("soft_iou", logits, data, Loss::Overlap, &value, Tensor::cat(&[per_predicted, per_both], 0)?)
}

fn reciprocal_or_one(x: &Tensor) -> Result<Tensor> {
    x.eq(0.0)?.where_cond(&x.ones_like()?, x)?.recip()
}

/// `slopes` are the derivatives of `value` for the sums.
fn finish(
    op: &'static str,
    logits: &Tensor,
    data: Labelled,
    loss: Loss,
    value: &Tensor,
    slopes: Tensor,
) -> Result<Tensor> {
    attach(op, &[logits], rows::copy(&rows::cast(value, check::wide(logits.dtype()))?)?, move |saved| {
        Ok(vec![Some(data.gradient(loss, &slopes.broadcast_mul(&rows::cast(saved.gradient, DType::F64)?)?)?)])
    })
}
