//! The terms and gradients of losses on a softmax.

use candle_core::{DType, Result, Tensor};

use super::launch::{Argument, Grid, Module, output, typed};
use super::rows::gather_vector;
use super::sort::{scan, sort};
use crate::check::wide;
use crate::types::loss::{Labelled, Loss, UNRANKED};

const LOSS: Module = module!("loss");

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
    let out = Tensor::zeros((rows, width), wide(data.logits.dtype()), data.logits.device())?;
    // SAFETY: `out` has `width` terms per row, and a loss that reads slopes has them.
    unsafe { per_row("terms", data, &[&kind, &smoothing, &focus, &data.slopes, &width, &out])? };
    Ok(out)
}

pub(crate) fn gradient(data: &Labelled, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
    let (kind, smoothing, focus) = settings(loss);
    let out = Tensor::zeros(data.logits.shape(), data.logits.dtype(), data.logits.device())?;
    // SAFETY: the coefficients and slopes were counted for this loss, and the output is like the logits.
    unsafe { per_row("gradient", data, &[&kind, &smoothing, &focus, &data.slopes, coefficients, &out])? };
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
        let launch = |kernel, arguments: &[&dyn Argument]| {
            LOSS.launch(&typed(kernel, dtype), device, Grid::over(len), arguments)
        };
        per_row("error_keys", data, &[&keys])?;
        let by_error = sort(&keys, UNRANKED)?.1;
        launch("class_keys", &[&by_error, &len, &rows, &scratch])?;
        let ranked = gather_vector(&by_error, &sort(&scratch, classes as u32 - 1)?.1)?;
        launch("flag_labels", &[&ranked, &keys, &data.labels, &len, &rows, &scratch])?;
        launch("lovasz_slopes", &[&ranked, &keys, &scan(&scratch)?, &len, &rows, &slopes])?;
    }
    Ok(slopes)
}

/// # Safety
/// `rest` must fit the kernel's parameters after `ROW_PARAMETERS`.
unsafe fn per_row(kernel: &str, data: &Labelled, rest: &[&dyn Argument]) -> Result<()> {
    let Labelled { logits, labels, ignore, class_weights, sets, .. } = data;
    let ((rows, classes), set_count) = (logits.dims2()?, sets.as_ref().map_or(0, |sets| sets.dims()[0]));
    let shared: [&dyn Argument; 8] = [logits, labels, ignore, class_weights, sets, &set_count, &rows, &classes];
    // SAFETY: `Labelled` was checked, and the kernels check each label against the classes and sets.
    unsafe { LOSS.launch(&typed(kernel, logits.dtype()), logits.device(), Grid::over(rows), &[&shared, rest].concat()) }
}
