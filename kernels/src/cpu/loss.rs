//! The terms and gradients of losses on a softmax.

use candle_core::{Result, Tensor, WithDType};

use super::float::{Float, Real};
use super::memory::{fill_in_tasks, read, read_some, tensor};
use super::tasks;
use crate::types::loss::{Labelled, Loss};

/// One row that counts.
struct Row<'a, R> {
    probabilities: &'a [R],
    label: usize,
    weight: R,
    negative_log_likelihood: R,
}

/// `width` values for each row: zeros if it is ignored, otherwise from `fill`, which gets `None` for a wrong label.
fn per_row<T: Float, O: WithDType + Default>(
    data: &Labelled,
    width: usize,
    fill: impl Fn(Option<Row<T::Wide>>, &mut [O]) + Sync,
) -> Result<Tensor> {
    let (rows, classes) = data.logits.dims2()?;
    let (logits, labels) = (&*read::<T>(&data.logits)?, &*read::<i64>(&data.labels)?);
    let weights = read_some::<T::Wide>(data.class_weights.as_ref())?;
    let out = fill_in_tasks(rows, width, tasks::task_rows(4 * classes), |range, chunk| {
        let mut probabilities = vec![T::Wide::default(); classes];
        for (at, out) in range.zip(chunk.chunks_exact_mut(width)).filter(|&(at, _)| labels[at] != data.ignore) {
            let row = usize::try_from(labels[at]).ok().filter(|&label| label < classes).map(|label| {
                let logits = &logits[at * classes..][..classes];
                let top = logits.iter().fold(logits[0], |top, &logit| if logit > top { logit } else { top }).widen();
                let mut total = T::Wide::default();
                for (probability, logit) in probabilities.iter_mut().zip(logits) {
                    *probability = (logit.widen() - top).exp();
                    total += *probability;
                }
                probabilities.iter_mut().for_each(|probability| *probability /= total);
                Row {
                    probabilities: &probabilities,
                    label,
                    weight: weights.as_ref().map_or(WithDType::from_f64(1.0), |weights| weights[label]),
                    negative_log_likelihood: total.ln() - (logits[label].widen() - top),
                }
            });
            fill(row, out);
        }
    })?;
    tensor(out, (rows, width))
}

pub(crate) fn terms(data: &Labelled, loss: Loss) -> Result<Tensor> {
    let classes = data.logits.dim(1)?;
    let width = loss.terms(classes);
    with_float!(data.logits.dtype(), T => per_row::<T, <T as Float>::Wide>(data, width, |row, out| match (row, loss) {
        (None, _) => out[width - 1] = 1.0,
        (Some(row), Loss::CrossEntropy) => [out[0], out[1]] = [row.weight * row.negative_log_likelihood, row.weight],
        (Some(row), Loss::Overlap) => {
            out[..classes].copy_from_slice(row.probabilities);
            out[classes + row.label] = row.probabilities[row.label];
            out[2 * classes + row.label] = 1.0;
        }
    }))
}

pub(crate) fn gradient(data: &Labelled, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
    let classes = data.logits.dim(1)?;
    with_float!(data.logits.dtype(), T => {
        let coefficients = &*read::<<T as Float>::Wide>(coefficients)?;
        per_row::<T, T>(data, classes, |row, out| {
            let Some(Row { probabilities, label, weight, .. }) = row else { return };
            let at_label = |class, value| if class == label { value } else { 0.0 };
            let classwise = out.iter_mut().zip(probabilities).enumerate();
            match loss {
                Loss::CrossEntropy => classwise.for_each(|(class, (out, probability))| {
                    *out = Float::narrow(coefficients[0] * weight * (probability - at_label(class, 1.0)));
                }),
                Loss::Overlap => {
                    let slope = |class| coefficients[class] + at_label(class, coefficients[classes + label]);
                    let mean = (0..classes).fold(0.0, |mean, class| mean + probabilities[class] * slope(class));
                    classwise.for_each(|(class, (out, probability))| {
                        *out = Float::narrow(probability * (slope(class) - mean));
                    });
                }
            }
        })
    })
}
