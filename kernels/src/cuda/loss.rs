//! The terms and gradients of losses on a softmax.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Launch};
use super::memory::{output, zeros};
use super::ptx::loss::{self as kernels, RowParameters};
use super::rows::gather_vector;
use super::sort::{scan, sort};
use crate::check::wide;
use crate::types::loss::{Labelled, Loss, UNRANKED};

/// The loss's number, its smoothing and its focus.
fn settings(loss: Loss) -> (usize, f64, f64) {
    match loss {
        Loss::CrossEntropy { smoothing, focus } => (0, smoothing, focus),
        Loss::Overlap => (1, 0.0, 0.0),
        Loss::Lovasz => (2, 0.0, 0.0),
    }
}

pub(crate) fn terms(data: &Labelled, loss: Loss) -> Result<Tensor> {
    let ((rows, classes), (kind, smoothing, focus)) = (data.logits.dims2()?, settings(loss));
    let width = loss.terms(classes);
    let out = zeros((rows, width), wide(data.logits.dtype()), data.logits.device())?;
    // SAFETY: `out` has `width` terms per row, and a loss that reads slopes has them.
    unsafe { kernels::terms(per_row(data)?, row(data)?, kind, smoothing, focus, &data.slopes, width, &out)? };
    Ok(out)
}

pub(crate) fn gradient(data: &Labelled, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
    let (kind, smoothing, focus) = settings(loss);
    let out = zeros(data.logits.shape(), data.logits.dtype(), data.logits.device())?;
    // SAFETY: the coefficients and slopes were counted for this loss, and the output is like the logits.
    unsafe { kernels::gradient(per_row(data)?, row(data)?, kind, smoothing, focus, &data.slopes, coefficients, &out)? };
    Ok(out)
}

/// Two stable sorts rank the errors of all classes at once.
pub(crate) fn lovasz_slopes(data: &Labelled) -> Result<Tensor> {
    let ((rows, classes), device, dtype) = (data.logits.dims2()?, data.logits.device(), data.logits.dtype());
    let (len, slopes) = (rows * classes, output((classes, rows), wide(dtype), device)?);
    if len == 0 {
        return Ok(slopes);
    }
    let (keys, scratch) = (Tensor::full(UNRANKED, len, device)?.contiguous()?, output(len, DType::U32, device)?);
    // SAFETY: every vector has `len` elements, or one more for the scan, and the sorts give permutations of them.
    unsafe {
        let on = Grid::over(len).on(&data.logits);
        kernels::error_keys(per_row(data)?, row(data)?, &keys)?;
        let by_error = sort(&keys, UNRANKED)?.1;
        kernels::class_keys(on, &by_error, len, rows, &scratch)?;
        let ranked = gather_vector(&by_error, &sort(&scratch, classes as u32 - 1)?.1)?;
        kernels::flag_labels(on, &ranked, &keys, &data.labels, len, rows, &scratch)?;
        kernels::lovasz_slopes(on, &ranked, &keys, &scan(&scratch)?, len, rows, &slopes)?;
    }
    Ok(slopes)
}

fn per_row<'a>(data: &'a Labelled) -> Result<Launch<'a>> {
    Ok(Grid::over(data.logits.dim(0)?).on(&data.logits))
}

/// `Labelled` was checked, and the kernels check each label against the classes and sets.
fn row<'a>(Labelled { logits, labels, ignore, class_weights, sets, .. }: &'a Labelled) -> Result<RowParameters<'a>> {
    let ((rows, classes), set_count) = (logits.dims2()?, sets.as_ref().map_or(0, |sets| sets.dims()[0]));
    Ok(RowParameters { logits, labels, ignore: *ignore, weights: class_weights, sets, set_count, rows, classes })
}
