//! The terms and gradients of losses on a softmax.

use candle_core::{Result, Tensor};

use super::launch::{Argument, Grid, Module, typed};
use crate::check::wide;
use crate::types::loss::{Labelled, Loss};

const LOSS: Module = module!("loss");

pub(crate) fn terms(data: &Labelled, loss: Loss) -> Result<Tensor> {
    let (rows, classes) = data.logits.dims2()?;
    let width = loss.terms(classes);
    let out = Tensor::zeros((rows, width), wide(data.logits.dtype()), data.logits.device())?;
    // SAFETY: `out` has `width` terms per row.
    unsafe { per_row("terms", data, loss, &width, out) }
}

pub(crate) fn gradient(data: &Labelled, loss: Loss, coefficients: &Tensor) -> Result<Tensor> {
    // SAFETY: the coefficients were counted for this loss, and the output is like the logits.
    unsafe {
        per_row(
            "gradient",
            data,
            loss,
            coefficients,
            Tensor::zeros(data.logits.shape(), data.logits.dtype(), data.logits.device())?,
        )
    }
}

/// # Safety
/// `extra` and `out` must fit the kernel's last two parameters.
unsafe fn per_row(kernel: &str, data: &Labelled, loss: Loss, extra: &dyn Argument, out: Tensor) -> Result<Tensor> {
    let Labelled { logits, labels, ignore, class_weights } = data;
    let ((rows, classes), name) = (logits.dims2()?, typed(kernel, logits.dtype()));
    // SAFETY: `Labelled` was checked, and the kernels check each label against the classes.
    unsafe {
        LOSS.launch(
            &name,
            logits.device(),
            Grid::over(rows),
            &[logits, labels, ignore, class_weights, &rows, &classes, &(loss as usize), extra, &out],
        )?
    };
    Ok(out)
}
