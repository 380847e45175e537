//! Optimizer steps.

use candle_core::{Result, Tensor};

use super::launch::{Grid, Module, typed};
use crate::types::optim::{AdamStep, SgdStep};

const OPTIM: Module = module!("optim");

pub(crate) fn adamw(parameter: &Tensor, gradient: &Tensor, moments: [&Tensor; 2], step: AdamStep) -> Result<()> {
    let AdamStep { keep, rate, betas: [beta1, beta2], second_scale, eps } = step;
    let (len, name) = (parameter.elem_count(), typed("adamw", parameter.dtype()));
    // SAFETY: all four tensors are contiguous and have `len` elements of the kernel's types.
    unsafe {
        OPTIM.launch(
            &name,
            parameter.device(),
            Grid::over(len),
            &[parameter, gradient, moments[0], moments[1], &len, &keep, &rate, &beta1, &beta2, &second_scale, &eps],
        )
    }
}

pub(crate) fn sgd(parameter: &Tensor, gradient: &Tensor, velocity: Option<&Tensor>, step: SgdStep) -> Result<()> {
    let SgdStep { rate, momentum, weight_decay } = step;
    let (len, name) = (parameter.elem_count(), typed("sgd", parameter.dtype()));
    // SAFETY: all three tensors are contiguous and have `len` elements of the kernel's types.
    unsafe {
        OPTIM.launch(
            &name,
            parameter.device(),
            Grid::over(len),
            &[parameter, gradient, &velocity, &len, &rate, &momentum, &weight_decay],
        )
    }
}
