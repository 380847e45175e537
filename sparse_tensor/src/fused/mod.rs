//! One op for a chain of convolutions, batch norms and rectifiers with a shortcut: a single layer, or a whole block.
//!
//! candle keeps the output of every node, and adds each gradient to a fresh tensor of zeros. One node per block avoids
//! both: inference folds everything into the convolutions' epilogues, and training keeps only each norm's input.
//!
//! A [`branch`] does the same for the layer norms, products and attention of a transformer.

mod backward;
mod branch;
mod chain;
mod forward;
mod placed;
mod product;
mod stage;
mod step;

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::Recycling;

pub use candle_minkowski_kernels::norm::Fused;

pub use self::branch::branch;
use self::chain::{Chain, Kept, Operands};
pub use self::stage::{BatchNorm, Shortcut, Stage, Statistics, Update};
pub use self::step::Step;
use crate::op::{Gradients, Inputs, Op, Output};
use crate::{Features, autograd};

impl Op for Chain {
    const NAME: &'static str = "conv";

    /// What each link's norm saw, if it went by the batch or a gradient is wanted.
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
    let (_recycling, mut operands) = (Recycling::start(), Operands::default());
    let mut chain = Chain::new(x.mode(), x.features(), stages, shortcut, &mut operands)?;
    let recording = autograd::Recording::new(&operands.0, chain.mode.records());
    chain.pack_kernels(&operands.0, recording.inputs().wanted.contains(&true))?;
    let (output, saved) = chain.forward(recording.inputs())?;
    recording.finish(chain, saved, output)
}
