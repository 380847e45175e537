//! The forward pass of a chain.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::norm::{Epilogue, Fused};
use candle_minkowski_kernels::{View, rows};

use super::chain::{Bypass, Chain, Kept, Link, Normalization};
use crate::op::Inputs;
use crate::replicas;

/// The output, and what each link kept, the shortcut's last.
pub(super) fn run(chain: &Chain, inputs: Inputs) -> Result<(Tensor, Vec<Option<Kept>>)> {
    let Some((last, inner)) = chain.links.split_last() else { bail!("a fused op needs a stage") };
    let (mut kept, mut flowing) = (Vec::new(), inputs[0].clone());
    for link in inner {
        let (output, state) = through(chain, link, inputs, &flowing, None, link.activation)?;
        flowing = View::temporary(output);
        kept.push(state);
    }
    let residual = match &chain.bypass {
        Bypass::None => None,
        Bypass::Input(at) => Some(inputs[*at].clone()),
        // The projection goes last, when the branch's inner activation is no longer in memory.
        Bypass::Projected(link) => {
            let (branch, state) = through(chain, last, inputs, &flowing, None, None)?;
            drop(flowing);
            let (output, projected) =
                through(chain, link, inputs, &inputs[0], Some(View::temporary(branch)), last.activation)?;
            kept.extend([state, projected]);
            return Ok((output, kept));
        }
    };
    let (output, state) = through(chain, last, inputs, &flowing, residual, last.activation)?;
    kept.push(state);
    Ok((output, kept))
}

fn through(
    chain: &Chain,
    link: &Link,
    inputs: Inputs,
    x: &View,
    residual: Option<View>,
    activation: Option<Fused>,
) -> Result<(Tensor, Option<Kept>)> {
    chain.in_link(link, "", x, || {
        let epilogue = |kept| Epilogue {
            bias: None,
            norm: link.norm.as_ref().map(|norm| norm.by(kept, inputs)),
            residual: residual.clone(),
            activation,
        };
        let tracked = inputs.wanted.contains(&true);
        let Some(norm) = link.norm.as_ref().filter(|norm| tracked || norm.by_batch) else {
            return Ok((chain.product(link, inputs, x, epilogue(None))?, None));
        };
        let input = match link.product {
            Some(_) => View::temporary(chain.product(link, inputs, x, Epilogue::default())?),
            None => x.packed()?,
        };
        let kept = statistics(chain, norm, inputs, &input)?;
        let output = epilogue(Some(&kept)).apply(&input)?;
        let input = (tracked && !link.repeated).then(|| input.to_tensor()).transpose()?;
        Ok((output, Some(Kept { input, ..kept })))
    })
}

fn statistics(chain: &Chain, norm: &Normalization, inputs: Inputs, x: &View) -> Result<Kept> {
    if !norm.by_batch {
        // Copies, because a training step may change these before the backward pass.
        let copy = |at: usize| rows::copy(&inputs[at].to_tensor()?);
        return Ok(Kept { input: None, mean: copy(norm.mean)?, variance: copy(norm.variance)?, batch_rows: None });
    }
    let (channels, taken) = (x.dim(1)?, inputs[norm.mean].elem_count());
    if channels != taken {
        bail!("batch_norm: the features have {channels} channels, but the norm takes {taken}")
    }
    let (replicas, running) = (chain.mode.replicas.as_deref(), norm.running.as_ref());
    let (mean, variance, rows) = replicas::statistics(replicas, x, running)?;
    Ok(Kept { input: None, mean, variance, batch_rows: Some(rows) })
}
