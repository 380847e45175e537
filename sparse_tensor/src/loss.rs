//! Losses for classifying rows.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_kernels::loss::{Labelled, Loss};
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{View, check, rows};

use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};
use crate::{AllReduce, replicas};

/// Which rows count in a loss, and how much.
#[derive(Clone)]
pub struct LossConfig {
    ignore_label: i64,
    class_weights: Option<Tensor>,
    smoothing: f64,
    sets: Vec<Vec<usize>>,
    replicas: Option<Arc<dyn AllReduce>>,
}

impl Default for LossConfig {
    fn default() -> Self {
        Self { ignore_label: -100, class_weights: None, smoothing: 0.0, sets: Vec::new(), replicas: None }
    }
}

impl LossConfig {
    /// Rows with this label count for nothing; -100 by default.
    pub fn ignore_label(self, label: i64) -> Self {
        Self { ignore_label: label, ..self }
    }

    /// One weight per class, finite and not negative, on the logits' device.
    pub fn class_weights(self, weights: Tensor) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// The share of each target that [`cross_entropy`] and [`focal`] spread over all classes, as in PyTorch.
    pub fn label_smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Partial labels: `classes + k` says that a row has one of the classes `sets[k]`.
    ///
    /// Its probability is their sum, and its weight their mean. To the IoU losses it says only which classes it has not.
    pub fn label_sets(self, sets: Vec<Vec<usize>>) -> Self {
        Self { sets, ..self }
    }

    /// Makes the loss that of the rows of all processes. The sum of their gradients is then its gradient.
    pub fn replicas(self, replicas: Arc<dyn AllReduce>) -> Self {
        Self { replicas: Some(replicas), ..self }
    }
}

impl std::fmt::Debug for LossConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LossConfig")
            .field("ignore_label", &self.ignore_label)
            .field("class_weights", &self.class_weights)
            .field("smoothing", &self.smoothing)
            .field("sets", &self.sets)
            .finish_non_exhaustive()
    }
}

/// The weighted mean of `-log(softmax(logits)[label])` over the rows that count, or 0 if none does.
///
/// `logits` are `[rows, classes]` and `labels` integers. The result is an `f32` scalar, or `f64` for `f64` logits.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
    focal(logits, labels, 0.0, config)
}

/// [`cross_entropy`] with each row scaled by `(1 - p)^gamma`, where `p` is the softmax of its label (Lin et al., 2017).
pub fn focal(logits: &Tensor, labels: &Tensor, gamma: f64, config: &LossConfig) -> Result<Tensor> {
    let loss = Loss::CrossEntropy { smoothing: config.smoothing, focus: gamma };
    if !((0.0..=1.0).contains(&config.smoothing) && (0.0..f64::INFINITY).contains(&gamma)) {
        bail!(
            "{}: the label smoothing must be from 0 to 1, and gamma finite and not negative, not {} and {gamma}",
            name(loss),
            config.smoothing
        )
    }
    RowLoss::run(loss, logits, labels, config)
}

/// The weighted mean, over the classes that are present, of a convex stand-in for one minus the IoU (Berman et al., 2018).
///
/// With replicas, each process ranks its own rows, and the mean is over the classes of all.
pub fn lovasz_softmax(logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
    RowLoss::run(Loss::Lovasz, logits, labels, config)
}

/// One minus the weighted mean over the classes of a soft intersection over union, on the rows that count.
///
/// With `p` the softmax and `t` the one-hot labels, a class scores `(sum(p t) + 1) / (sum(p + t - p t) + 1)`. Every
/// class counts equally however few rows it has, as in mIoU.
pub fn soft_iou(logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
    RowLoss::run(Loss::Overlap, logits, labels, config)
}

/// Takes the logits.
struct RowLoss {
    loss: Loss,
    labels: Tensor,
    sets: Option<Tensor>,
    config: LossConfig,
}

impl RowLoss {
    /// The labels and weights are copied, so that the caller may refill them before the backward pass.
    fn run(loss: Loss, logits: &Tensor, labels: &Tensor, config: &LossConfig) -> Result<Tensor> {
        let copy = |weights: &Tensor| {
            values::constant(name(loss), "the class weights", weights)?;
            let weights = rows::copy(&rows::cast(weights, DType::F64)?)?;
            values::within(name(loss), "the class weights", &weights, 0.0..=f64::MAX, "finite and not negative")?;
            Result::Ok(weights)
        };
        let config =
            LossConfig { class_weights: config.class_weights.as_ref().map(copy).transpose()?, ..config.clone() };
        let sets = (!config.sets.is_empty()).then(|| set_table(name(loss), &config.sets, logits)).transpose()?;
        apply(Self { loss, labels: rows::copy(labels)?, sets, config }, &[logits])
    }

    fn labelled<'a>(&self, logits: &View<'a>) -> Result<Labelled<'a>> {
        let LossConfig { ignore_label, class_weights, .. } = &self.config;
        let labelled = Labelled::new(name(self.loss), logits, &self.labels, *ignore_label, class_weights.as_ref())?;
        self.sets.iter().try_fold(labelled, Labelled::with_sets)
    }

    /// The sums of the loss's terms over the rows of all processes.
    fn sums(&self, labelled: &Labelled, classes: usize) -> Result<Tensor> {
        let mut sums = labelled.sums(self.loss)?;
        if self.loss == Loss::Lovasz && classes > 0 {
            let present = sums.narrow(0, classes, classes)?.minimum(1.0)?;
            sums = Tensor::cat(&[sums.narrow(0, 0, classes)?, present, sums.narrow(0, 2 * classes, 1)?], 0)?;
        }
        let sums = replicas::sum(self.config.replicas.as_deref(), sums)?;
        let wrong = sums.get(sums.elem_count() - 1)?.to_scalar::<f64>()?;
        if wrong > 0.0 {
            let (op, ignored) = (name(self.loss), self.config.ignore_label);
            let is_wrong =
                |label: &i64| *label != ignored && !(0..(classes + self.config.sets.len()) as i64).contains(label);
            let example = rows::cast(&self.labels, DType::I64)?.to_vec1()?.into_iter().find(is_wrong);
            let example = example.map_or(String::new(), |label| format!(", such as {label},"));
            bail!(
                "{op}: {wrong} labels{example} are neither one of the {classes} classes nor the ignore label {ignored}"
            )
        }
        Ok(sums)
    }
}

impl Op for RowLoss {
    const NAME: &'static str = "loss";

    /// The derivatives of the loss for the sums of its terms, and the slopes of ranked errors.
    type Saved = (Tensor, Option<Tensor>);

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)> {
        let (logits, labelled) = (&inputs[0], self.labelled(&inputs[0])?);
        let ranked = (self.loss == Loss::Lovasz).then(|| labelled.lovasz_slopes()).transpose()?;
        let (classes, weights) = (logits.dim(1)?, self.config.class_weights.as_ref());
        let sums = self.sums(&ranked.iter().try_fold(labelled, Labelled::with_slopes)?, classes)?;
        let (value, slopes) = match self.loss {
            Loss::CrossEntropy { .. } => weighted_mean(&sums)?,
            Loss::Overlap => mean_miss(&sums, classes, weights)?,
            Loss::Lovasz => mean_of_present(&sums, classes, weights)?,
        };
        Ok((rows::copy(&rows::cast(&value, check::wide(logits.dtype()))?)?, (slopes, ranked)))
    }

    fn backward(&self, inputs: Inputs, (slopes, ranked): &Self::Saved, output: Output) -> Result<Gradients> {
        let coefficients = slopes.broadcast_mul(&output.gradient.cast(DType::F64)?.to_tensor()?)?;
        let labelled = ranked.iter().try_fold(self.labelled(&inputs[0])?, Labelled::with_slopes)?;
        Ok(vec![Some(labelled.gradient(self.loss, &coefficients)?)])
    }
}

fn name(loss: Loss) -> &'static str {
    match loss {
        Loss::CrossEntropy { focus: 0.0, .. } => "cross_entropy",
        Loss::CrossEntropy { .. } => "focal",
        Loss::Lovasz => "lovasz_softmax",
        Loss::Overlap => "soft_iou",
    }
}

/// A row for each set, which marks its classes.
fn set_table(op: &str, sets: &[Vec<usize>], logits: &Tensor) -> Result<Tensor> {
    let (_, classes) = check::matrix(op, "the logits", logits)?;
    if let Some(wrong) = sets.iter().find(|set| set.is_empty() || set.iter().any(|&class| class >= classes)) {
        bail!("{op}: the label set {wrong:?} must hold some of the {classes} classes")
    }
    let marks = sets.iter().flat_map(|set| (0..classes).map(|class| u8::from(set.contains(&class))));
    Tensor::from_vec(marks.collect(), (sets.len(), classes), logits.device())
}

/// The mean of the present classes' losses, and its slopes.
fn mean_of_present(sums: &Tensor, classes: usize, weights: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let (losses, present) = (sums.narrow(0, 0, classes)?, sums.narrow(0, classes, classes)?);
    let weights = weights.cloned().map_or_else(|| losses.ones_like(), Ok)?;
    let shares = weights.broadcast_mul(&reciprocal_or_one(&(&weights * present)?.sum_keepdim(0)?)?)?;
    Ok(((losses * &shares)?.sum_all()?, shares))
}

/// The cross-entropy and its slope.
fn weighted_mean(sums: &Tensor) -> Result<(Tensor, Tensor)> {
    let per_weight = reciprocal_or_one(&sums.narrow(0, 1, 1)?)?;
    Ok(((sums.narrow(0, 0, 1)? * &per_weight)?.reshape(())?, per_weight))
}

/// One minus the soft IoU, and its slopes.
fn mean_miss(sums: &Tensor, classes: usize, weights: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let part = |index: usize| sums.narrow(0, index * classes, classes);
    let (predicted, both, labelled) = (part(0)?, part(1)?, part(2)?);
    let weights = weights.cloned().map_or_else(|| both.ones_like(), Ok)?;
    let shares = weights.broadcast_mul(&reciprocal_or_one(&weights.sum_keepdim(0)?)?)?;
    let union = (((predicted + labelled)? - &both)? + 1.0)?;
    let scores = ((both + 1.0)? / &union)?;
    let value = (&shares * (1.0 - &scores)?)?.sum_all()?;
    let per_predicted = ((&shares * scores)? / &union)?;
    let per_both = ((shares / union)? + &per_predicted)?.neg()?;
    Ok((value, Tensor::cat(&[per_predicted, per_both], 0)?))
}

fn reciprocal_or_one(x: &Tensor) -> Result<Tensor> {
    x.eq(0.0)?.where_cond(&x.ones_like()?, x)?.recip()
}
