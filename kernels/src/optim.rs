//! Optimizer steps that update a parameter and its state in place, in one pass.
//!
//! State tensors have the parameter's shape and its wide type, and share memory with no other argument.

use candle_core::{Result, Tensor};

use crate::check::{self, wide};
use crate::rows::packed;
pub use crate::types::optim::{AdamStep, SgdStep};

/// One AdamW step.
pub fn adamw(parameter: &Tensor, gradient: &Tensor, moments: [&Tensor; 2], step: AdamStep) -> Result<()> {
    let gradient = checked_gradient(parameter, gradient, &moments)?;
    on_device!(parameter.device(), optim::adamw(parameter, &gradient, moments, step))
}

/// One SGD step, with momentum if there is a `velocity`.
pub fn sgd(parameter: &Tensor, gradient: &Tensor, velocity: Option<&Tensor>, step: SgdStep) -> Result<()> {
    let gradient = checked_gradient(parameter, gradient, velocity.as_slice())?;
    on_device!(parameter.device(), optim::sgd(parameter, &gradient, velocity, step))
}

fn checked_gradient(parameter: &Tensor, gradient: &Tensor, state: &[&Tensor]) -> Result<Tensor> {
    check::alike("optimizer", "the gradient", gradient, parameter)?;
    check::contiguous("optimizer", "the parameter", parameter)?;
    for tensor in state {
        check::contiguous("optimizer", "the state", tensor)?;
        check::shape("optimizer", "the state", tensor, parameter.dims())?;
        check::dtype("optimizer", "the state", tensor, wide(parameter.dtype()))?;
        check::device("optimizer", "the state", tensor, parameter.device())?;
    }
    packed(gradient)
}
