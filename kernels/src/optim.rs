//! Optimizer steps that update a parameter and its state in place, in one pass.
//!
//! State tensors have the parameter's shape and its wide type, and share memory with no other argument.

use candle_core::{Result, bail};
use hashbrown::HashSet;

use crate::check::{self, wide};
use crate::rows::packed;
pub use crate::types::optim::{AdamStep, SgdStep, Update};

/// One AdamW step.
pub fn adamw(updates: Vec<Update<AdamStep>>) -> Result<()> {
    if updates.iter().any(|update| update.state.len() != 2) {
        bail!("AdamW: each parameter needs two moments")
    }
    runs(updates)?.iter().try_for_each(|run| on_device!(run[0].parameter.device(), optim::adamw(run)))
}

/// One SGD step.
pub fn sgd(updates: Vec<Update<SgdStep>>) -> Result<()> {
    runs(updates)?.iter().try_for_each(|run| on_device!(run[0].parameter.device(), optim::sgd(run)))
}

/// The checked updates, in runs that can be made at once: of distinct parameters with one type and device.
fn runs<S>(updates: Vec<Update<S>>) -> Result<Vec<Vec<Update<S>>>> {
    let (mut runs, mut seen) = (Vec::<Vec<Update<S>>>::new(), HashSet::new());
    for update in updates {
        let update = checked(update)?;
        let (own, is_new) = (&update.parameter, seen.insert(update.parameter.id()));
        let is_alike = |other: &Update<S>| {
            other.parameter.dtype() == own.dtype() && other.parameter.device().same_device(own.device())
        };
        match runs.last_mut() {
            Some(run) if is_new && is_alike(&run[0]) => run.push(update),
            _ => runs.push(vec![update]),
        }
    }
    Ok(runs)
}

fn checked<S>(update: Update<S>) -> Result<Update<S>> {
    let Update { parameter, gradient, state, .. } = &update;
    check::alike("optimizer", "the gradient", gradient, parameter)?;
    check::contiguous("optimizer", "the parameter", parameter)?;
    for tensor in state {
        check::contiguous("optimizer", "the state", tensor)?;
        check::shape("optimizer", "the state", tensor, parameter.dims())?;
        check::dtype("optimizer", "the state", tensor, wide(parameter.dtype()))?;
        check::device("optimizer", "the state", tensor, parameter.device())?;
    }
    Ok(Update { gradient: packed(gradient)?, ..update })
}
