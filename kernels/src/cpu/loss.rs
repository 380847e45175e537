//! The terms and gradients of losses on a softmax.

use candle_core::{Result, Tensor, WithDType};

use super::float::{Float, Real};
use super::memory::{fill_in_tasks, read, read_some, tensor};
use super::tasks;
use crate::types::loss::{Labelled, Loss, UNRANKED};

/// One row that counts.
struct Row<'a, R> {
    number: usize,
    /// Less their maximum.
    logits: &'a [R],
    log_total: R,
    probabilities: &'a [R],
    /// Beyond the classes for a set.
    label: usize,
    /// Empty for a single class.
    set: &'a [u8],
    weights: &'a [R],
}

impl<R: Real> Row<'_, R> {
    /// Whether the label leaves it open if the row has this class.
    fn is_open(&self, class: usize) -> bool {
        self.set.get(class).is_some_and(|&marked| marked != 0)
    }

    fn open_classes(&self) -> impl Iterator<Item = usize> {
        (0..self.set.len()).filter(|&class| self.is_open(class))
    }

    fn is_label(&self, class: usize) -> R {
        if class == self.label { R::one() } else { R::zero() }
    }

    fn surprise(&self, class: usize) -> R {
        self.log_total - self.logits[class]
    }

    /// The weight and the negative log-likelihood of the label.
    fn likelihood(&self) -> (R, R) {
        if self.set.is_empty() {
            return (self.weights[self.label], self.surprise(self.label));
        }
        let top = self.open_classes().map(|class| self.logits[class]).reduce(|a, b| if b > a { b } else { a });
        let (top, count) = (top.unwrap_or_default(), R::from_f64(self.open_classes().count() as f64));
        let total = sum(self.open_classes().map(|class| (self.logits[class] - top).exp()));
        (sum(self.open_classes().map(|class| self.weights[class])) / count, self.log_total - top - total.ln())
    }

    fn entropy(&self, smoothing: f64, focus: f64) -> [R; 2] {
        let ((weight, surprise), classes) = (self.likelihood(), self.logits.len());
        let mut loss = weight * R::from_f64((1.0 - smoothing) * focal(surprise.to_f64(), focus)[0]) * surprise;
        if smoothing > 0.0 {
            let spread = sum((0..classes).map(|class| self.weights[class] * self.surprise(class)));
            loss += R::from_f64(smoothing / classes as f64) * spread;
        }
        [loss, weight]
    }

    fn entropy_gradient<T: Float<Wide = R>>(&self, smoothing: f64, focus: f64, coefficient: R, out: &mut [T]) {
        let (weight, surprise) = self.likelihood();
        let scale = coefficient * weight * R::from_f64((1.0 - smoothing) * focal(surprise.to_f64(), focus)[1]);
        let (share, all_weights) =
            (coefficient * R::from_f64(smoothing / out.len() as f64), sum(self.weights.iter().copied()));
        for (class, (out, &probability)) in out.iter_mut().zip(self.probabilities).enumerate() {
            let target =
                if self.is_open(class) { (surprise - self.surprise(class)).exp() } else { self.is_label(class) };
            *out =
                T::narrow(scale * (probability - target) + share * (all_weights * probability - self.weights[class]));
        }
    }

    /// The gradient for the logits, from that for each probability.
    fn through_softmax<T: Float<Wide = R>>(&self, slope: impl Fn(usize) -> R, out: &mut [T]) {
        let slope = |class| if self.is_open(class) { R::zero() } else { slope(class) };
        let mean = sum((0..out.len()).map(|class| self.probabilities[class] * slope(class)));
        for (class, (out, &probability)) in out.iter_mut().zip(self.probabilities).enumerate() {
            *out = T::narrow(probability * (slope(class) - mean));
        }
    }
}

fn sum<R: Real>(values: impl Iterator<Item = R>) -> R {
    values.fold(R::zero(), |sum, value| sum + value)
}

/// `(1 - p)^focus` for `p = exp(-surprise)`, and the derivative of that times `surprise`.
fn focal(surprise: f64, focus: f64) -> [f64; 2] {
    if focus == 0.0 {
        return [1.0; 2];
    }
    let miss = -(-surprise).exp_m1();
    if miss <= 0.0 {
        return [0.0; 2];
    }
    let factor = miss.powf(focus);
    [factor, factor * (1.0 + focus * (1.0 - miss) * surprise / miss)]
}

/// `width` values for each row: zeros if it is ignored, otherwise from `fill`, which gets `None` for a wrong label.
fn per_row<T: Float, O: WithDType + Default>(
    data: &Labelled,
    width: usize,
    fill: impl Fn(Option<Row<T::Wide>>, &mut [O]) + Sync,
) -> Result<Tensor> {
    let (rows, classes) = data.logits.dims2()?;
    let (logits, labels) = (&*read::<T>(&data.logits)?, &*read::<i64>(&data.labels)?);
    let (weights, sets) = (read_some::<T::Wide>(data.class_weights.as_ref())?, read_some::<u8>(data.sets.as_ref())?);
    let ones = vec![WithDType::from_f64(1.0); classes];
    let (weights, sets) = (weights.as_deref().unwrap_or(&ones), sets.as_deref().unwrap_or_default());
    let known = classes + sets.len() / classes.max(1);
    let out = fill_in_tasks(rows, width, tasks::task_rows(4 * classes), |range, chunk| {
        let [mut shifted, mut probabilities] = [(); 2].map(|()| vec![T::Wide::default(); classes]);
        for (at, out) in range.zip(chunk.chunks_exact_mut(width)).filter(|&(at, _)| labels[at] != data.ignore) {
            let Some(label) = usize::try_from(labels[at]).ok().filter(|&label| label < known) else {
                fill(None, out);
                continue;
            };
            let logits = &logits[at * classes..][..classes];
            let top = logits.iter().fold(logits[0], |top, &logit| if logit > top { logit } else { top }).widen();
            shifted.iter_mut().zip(logits).for_each(|(shifted, logit)| *shifted = logit.widen() - top);
            probabilities.iter_mut().zip(&shifted).for_each(|(probability, shifted)| *probability = shifted.exp());
            let total = sum(probabilities.iter().copied());
            probabilities.iter_mut().for_each(|probability| *probability /= total);
            let set = label.checked_sub(classes).map_or(&[][..], |set| &sets[set * classes..][..classes]);
            let (logits, probabilities) = (&shifted[..], &probabilities[..]);
            fill(Some(Row { number: at, logits, log_total: total.ln(), probabilities, label, set, weights }), out);
        }
    })?;
    tensor(out, (rows, width))
}

pub(crate) fn terms(data: &Labelled, loss: Loss) -> Result<Tensor> {
    let (rows, classes) = data.logits.dims2()?;
    let width = loss.terms(classes);
    with_float!(data.logits.dtype(), T => {
        let slopes = read_some::<<T as Float>::Wide>(data.slopes.as_ref())?;
        let slopes = slopes.as_deref().unwrap_or_default();
        per_row::<T, <T as Float>::Wide>(data, width, |row, out| {
            let Some(row) = row else { return out[width - 1] = 1.0 };
            let decided = (0..classes).filter(|&class| !row.is_open(class));
            let decided = decided.map(|class| (class, row.probabilities[class], row.is_label(class)));
            match loss {
                Loss::CrossEntropy { smoothing, focus } => [out[0], out[1]] = row.entropy(smoothing, focus),
                Loss::Overlap => decided.for_each(|(class, probability, target)| {
                    [out[class], out[classes + class], out[2 * classes + class]] = [probability, probability * target, target];
                }),
                Loss::Lovasz => decided.for_each(|(class, probability, target)| {
                    [out[class], out[classes + class]] = [slopes[class * rows + row.number] * (probability - target), target];
                }),
            }
        })
    })
}

pub(crate) fn gradient(data: &Labelled, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
    let (rows, classes) = data.logits.dims2()?;
    with_float!(data.logits.dtype(), T => {
        let coefficients = &*read::<<T as Float>::Wide>(coefficients)?;
        let slopes = read_some::<<T as Float>::Wide>(data.slopes.as_ref())?;
        let slopes = slopes.as_deref().unwrap_or_default();
        per_row::<T, T>(data, classes, |row, out| {
            let Some(row) = row else { return };
            match loss {
                Loss::CrossEntropy { smoothing, focus } => row.entropy_gradient(smoothing, focus, coefficients[0], out),
                Loss::Overlap => row.through_softmax(|at| coefficients[at] + row.is_label(at) * coefficients[classes + at], out),
                Loss::Lovasz => row.through_softmax(|at| coefficients[at] * slopes[at * rows + row.number], out),
            }
        })
    })
}

pub(crate) fn lovasz_slopes(data: &Labelled) -> Result<Tensor> {
    let ((rows, classes), labels) = (data.logits.dims2()?, &*read::<i64>(&data.labels)?);
    with_float!(data.logits.dtype(), T => {
        // Each error's bits plus 1, so that those of an ignored row are unranked.
        let errors = per_row::<T, u32>(data, classes, |row, out| {
            let Some(row) = row else { return };
            for class in (0..classes).filter(|&class| !row.is_open(class)) {
                let error = WithDType::to_f64(row.probabilities[class] - row.is_label(class)).abs() as f32;
                out[class] = (error.to_bits() + 1).min(UNRANKED);
            }
        })?;
        let errors = &*read::<u32>(&errors)?;
        let slopes = fill_in_tasks::<<T as Float>::Wide>(classes, rows, 1, |class, out| {
            let (class, errors) = (class.start, errors.iter().skip(class.start).step_by(classes));
            let ranked = (0..).zip(errors).filter(|&(_, &error)| error > 0);
            let mut ranks: Vec<u64> = ranked.map(|(row, error)| u64::from(UNRANKED - error) << 32 | row).collect();
            let is_label = |rank: u64| labels[rank as u32 as usize] == class as i64;
            let labelled = ranks.iter().filter(|&&rank| is_label(rank)).count() as f64;
            if labelled == 0.0 {
                return;
            }
            ranks.sort_unstable();
            // What the IoU loses as each row in turn becomes a mistake.
            let (mut intersection, mut union) = (labelled, labelled);
            for rank in ranks {
                out[rank as u32 as usize] = WithDType::from_f64(if is_label(rank) {
                    intersection -= 1.0;
                    -1.0 / union
                } else {
                    union += 1.0;
                    intersection / (union * (union - 1.0))
                });
            }
        })?;
        tensor(slopes, (classes, rows))
    })
}
