//! Optimizer steps. The updates of a call have one device and one type.

use candle_core::Result;

use super::launch::{Buffer, Grid, Launch, NULL, THREADS};
use super::ptx::optim::{self, TensorsParameters};
use crate::types::optim::{AdamStep, SgdStep, Update};

/// As in `optim.cu`.
const TENSORS: usize = 48;
const BLOCK_ELEMENTS: usize = 4096;

pub(crate) fn adamw(all: &[Update<AdamStep>]) -> Result<()> {
    let alike = |a: &Update<AdamStep>, b: &Update<AdamStep>| (a.step.betas, a.step.eps) == (b.step.betas, b.step.eps);
    all.chunk_by(alike).flat_map(|run| run.chunks(TENSORS)).try_for_each(|some| {
        let AdamStep { betas: [beta1, beta2], eps, .. } = some[0].step;
        let (keeps, scales) = (each(some, |step| step.keep), each(some, |step| step.second_scale));
        // SAFETY: the four tensors of each update are contiguous and alike in size.
        launch(
            some,
            |step| step.rate,
            |on, tensors| unsafe {
                optim::adamw(on, tensors, &state(some, 0), &state(some, 1), &keeps, &scales, beta1, beta2, eps)
            },
        )
    })
}

pub(crate) fn sgd(all: &[Update<SgdStep>]) -> Result<()> {
    all.chunk_by(|a, b| a.step.momentum == b.step.momentum).flat_map(|run| run.chunks(TENSORS)).try_for_each(|some| {
        // SAFETY: the tensors of each update are contiguous and alike in size.
        launch(
            some,
            |step| step.rate,
            |on, tensors| unsafe {
                optim::sgd(on, tensors, &state(some, 0), &each(some, |step| step.weight_decay), some[0].step.momentum)
            },
        )
    })
}

fn each<S>(updates: &[Update<S>], number: fn(&S) -> f64) -> Vec<f64> {
    updates.iter().map(|update| number(&update.step)).collect()
}

fn state<S>(updates: &[Update<S>], which: usize) -> Vec<&dyn Buffer> {
    updates.iter().map(|update| update.state.get(which).map_or(NULL, |tensor| tensor)).collect()
}

fn launch<S>(
    updates: &[Update<S>],
    rate: fn(&S) -> f64,
    kernel: impl FnOnce(Launch, TensorsParameters) -> Result<()>,
) -> Result<()> {
    let (values, gradients): (Vec<_>, Vec<_>) =
        updates.iter().map(|update| (&update.parameter as &dyn Buffer, &update.gradient as &dyn Buffer)).unzip();
    let (lens, mut blocks) = (Vec::from_iter(updates.iter().map(|update| update.parameter.elem_count())), 0);
    let ends = Vec::from_iter(lens.iter().map(|len| {
        blocks += len.div_ceil(BLOCK_ELEMENTS);
        blocks
    }));
    let tensors = TensorsParameters {
        values: &values,
        gradients: &gradients,
        lens: &lens,
        ends: &ends,
        rates: &each(updates, rate),
    };
    kernel(Grid::blocks(blocks, THREADS).on(&updates[0].parameter), tensors)
}
