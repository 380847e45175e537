//! One op for a chain of convolutions, batch norms and rectifiers with a shortcut: a single layer, or a whole block.
//!
//! candle keeps the output of every node, and adds each gradient to a fresh tensor of zeros. One node per block avoids
//! both: inference folds everything into the convolutions' epilogues, and training keeps only each norm's input.

mod backward;
mod chain;
mod forward;
mod product;
mod stage;

use candle_core::{DType, Result, Tensor};
use candle_minkowski_kernels::norm;

use self::chain::{Chain, Kept, Operands};
pub use self::stage::{BatchNorm, Shortcut, Stage, Statistics, Update};
use crate::op::{Gradients, Inputs, Op, Output};
use crate::{Features, autograd};

impl Op for Chain {
    const NAME: &'static str = "conv";

    /// What each link's norm saw, if a gradient or a running statistic needs it.
    type Saved = Vec<Option<Kept>>;

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)> {
        forward::run(self, inputs)
    }

    fn backward(&self, inputs: Inputs, saved: &Self::Saved, output: Output) -> Result<Gradients> {
        backward::run(self, inputs, saved, output)
    }
}

/// The features of `x` after `stages`. All but the last need a norm, from whose input the backward pass recomputes
/// their output.
pub fn run(x: &impl Features, stages: &[Stage], shortcut: &Shortcut) -> Result<Tensor> {
    let mut operands = Operands::default();
    let chain = Chain::new(x.mode(), x.features(), stages, shortcut, &mut operands)?;
    let recording = autograd::Recording::new(&operands.0, chain.mode.records());
    let (output, saved) = chain.forward(recording.inputs())?;
    for (stage, kept) in stages.iter().chain(shortcut.projection()).zip(&saved) {
        stage.norm.iter().zip(kept).try_for_each(|(norm, kept)| track(norm, kept))?;
    }
    recording.finish(chain, saved, output)
}

/// Moves a norm's running statistics towards those of its batch.
fn track(norm: &BatchNorm, kept: &Kept) -> Result<()> {
    let (Statistics::Tracked(Update { momentum, steps }), Some(rows)) = (&norm.statistics, kept.batch_rows) else {
        return Ok(());
    };
    // No rows say nothing about the mean, and one nothing about the variance.
    if rows > 0 {
        norm::blend(&norm.mean, 1.0 - momentum, &kept.mean, *momentum)?;
    }
    if rows > 1 {
        norm::blend(&norm.variance, 1.0 - momentum, &kept.variance, momentum * rows as f64 / (rows - 1) as f64)?;
    }
    norm::blend(steps, 1.0, &Tensor::ones((), DType::I64, steps.device())?, 1.0)
}
