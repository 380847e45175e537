//! One op for a residual branch of a transformer block.
//!
//! A GELU and the residual go into the epilogue of the step before them. Training keeps only the results that are dear
//! to compute, and the backward pass gets the others from those.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::norm::{Epilogue, Fused};
use candle_minkowski_kernels::{Recycling, View, rows};

use super::chain::Operands;
use super::placed::{Back, Kept, Placed};
use super::step::Step;
use crate::op::{Gradients, Inputs, Op, Output};
use crate::{Features, Mode, autograd};

/// The features of `x` after `steps`, plus the `residual`.
pub fn branch(x: &impl Features, steps: &[Step], residual: Option<&Tensor>) -> Result<Tensor> {
    let _recycling = Recycling::start();
    let (mode, mut operands) = (x.mode(), Operands(vec![x.features().clone()]));
    let steps = steps.iter().map(|step| Placed::new(step, &mode, &mut operands)).collect::<Result<Vec<_>>>()?;
    if steps.is_empty() {
        bail!("a branch needs a step")
    }
    let residual = residual.map(|residual| if residual.id() == x.features().id() { 0 } else { operands.add(residual) });
    let (recording, branch) = (autograd::Recording::new(&operands.0, mode.records()), Branch { mode, steps, residual });
    let (output, saved) = branch.forward(recording.inputs())?;
    recording.finish(branch, saved, output)
}

struct Branch {
    mode: Mode,
    steps: Vec<Placed>,
    /// Its place among the inputs, of which 0 is the features.
    residual: Option<usize>,
}

impl Branch {
    /// Whether the backward pass reads the result of a step, or what follows from it.
    fn is_read(&self, index: usize) -> bool {
        self.steps[index].reads_output() || self.steps[index + 1..].iter().any(Placed::reads_input)
    }

    /// Fills in the input of step `index`, and those on the way from the last that is known.
    fn restore<'a>(&self, inputs: Inputs, known: &mut [Option<View<'a>>], index: usize) -> Result<View<'a>> {
        if let Some(input) = &known[index] {
            return Ok(input.clone());
        }
        let before = self.restore(inputs, known, index - 1)?;
        let again = self.steps[index - 1].forward(&self.mode, inputs, &before, Epilogue::default())?;
        Ok(known[index].insert(View::temporary(again.output)).clone())
    }
}

impl Op for Branch {
    const NAME: &'static str = "branch";

    /// For each step.
    type Saved = Vec<Option<Kept>>;

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)> {
        let (mut flowing, mut saved) = (inputs[0].clone(), vec![None; self.steps.len()]);
        let (mut steps, tracked) = (self.steps.iter().enumerate().peekable(), inputs.wanted.contains(&true));
        let mut rest = Epilogue { residual: self.residual.map(|at| inputs[at].clone()), ..Epilogue::default() };
        while let Some((index, step)) = steps.next() {
            let keeps = tracked && self.is_read(index) && step.is_dear(inputs, &flowing)?;
            let epilogue = if keeps {
                Epilogue::default()
            } else if step.is_product() && steps.next_if(|(_, next)| next.is_gelu()).is_some() {
                Epilogue { activation: Some(Fused::Gelu), ..Epilogue::default() }
            } else if steps.peek().is_none() {
                std::mem::take(&mut rest)
            } else {
                Epilogue::default()
            };
            let result = step.forward(&self.mode, inputs, &flowing, epilogue)?;
            flowing = if keeps { (&saved[index].insert(result).output).into() } else { View::temporary(result.output) };
        }
        let output = match saved.last() {
            _ if rest.residual.is_some() => rest.apply(&flowing)?,
            Some(Some(kept)) => rows::copy(&kept.output)?,
            _ => flowing.to_tensor()?,
        };
        Ok((output, saved))
    }

    fn backward(&self, inputs: Inputs, saved: &Self::Saved, output: Output) -> Result<Gradients> {
        let mut gradients = vec![None; inputs.views.len()];
        let results = saved.iter().map(|kept| kept.as_ref().map(|kept| View::from(&kept.output)));
        let mut known: Vec<_> = std::iter::once(Some(inputs[0].clone())).chain(results).collect();
        let mut gradient = output.gradient.clone();
        for (index, step) in self.steps.iter().enumerate().rev() {
            let input = step.reads_input().then(|| self.restore(inputs, &mut known, index)).transpose()?;
            known.truncate(index);
            let addend = (index == 0 && self.residual == Some(0)).then(|| output.gradient.clone());
            let back = Back { input, kept: saved[index].as_ref(), gradient, addend };
            let wanted = index > 0 || inputs.wanted[0];
            let Some(before) = step.backward(&self.mode, inputs, back, wanted, &mut gradients)? else { break };
            gradient = View::temporary(before);
            gradients[0] = (index == 0).then(|| gradient.to_tensor()).transpose()?;
        }
        if let Some(at @ 1..) = self.residual {
            gradients[at] = Some(output.gradient.to_tensor()?);
        }
        Ok(gradients)
    }
}
