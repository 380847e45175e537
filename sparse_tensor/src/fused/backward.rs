//! The backward pass of a chain.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::View;
use candle_minkowski_kernels::elementwise::{Function, Operator, activation_gradient, combine, rectifier_gradient};
use candle_minkowski_kernels::norm::{self, Epilogue, Fused, NormGradients, Upstream};

use super::chain::{Bypass, Chain, Kept, Link, Normalization};
use crate::op::{Gradients, Inputs, Output};
use crate::replicas;

pub(super) fn run(chain: &Chain, inputs: Inputs, kept: &[Option<Kept>], output: Output) -> Result<Gradients> {
    let mut pass = Pass { chain, inputs, gradients: vec![None; inputs.views.len()] };
    let (x, wants_x) = (&inputs[0], inputs.wanted[0]);
    let last_slope = chain.links.last().and_then(Link::slope);
    let mut upstream = Upstream {
        gradient: output.gradient.clone(),
        rectifier: last_slope.map(|slope| (output.values.clone(), slope)),
    };
    if !matches!(chain.bypass, Bypass::None) {
        upstream = Upstream::plain(rectified(upstream)?);
    }
    let mut bypassed = None;
    match &chain.bypass {
        Bypass::None => {}
        Bypass::Input(0) => bypassed = Some(upstream.gradient.clone()),
        Bypass::Input(at) => pass.gradients[*at] = Some(upstream.gradient.to_tensor()?),
        Bypass::Projected(link) => {
            let kept = kept[chain.links.len()].as_ref();
            bypassed = pass.link(link, kept, x, upstream.clone(), wants_x, None)?.map(View::temporary)
        }
    }
    for index in (1..chain.links.len()).rev() {
        let before = &chain.links[index - 1];
        let (Some(norm), Some(state @ Kept { input: Some(unnormed), .. })) = (&before.norm, &kept[index - 1]) else {
            bail!("conv: a stage did not keep its norm's input")
        };
        let recompute =
            Epilogue { norm: Some(norm.by(Some(state), inputs)), activation: before.activation, ..Epilogue::default() };
        let input = View::temporary(recompute.apply(&unnormed.into())?);
        let Some(gradient) = pass.link(&chain.links[index], kept[index].as_ref(), &input, upstream, true, None)? else {
            bail!("conv: a stage passed no gradient on")
        };
        upstream =
            Upstream { gradient: View::temporary(gradient), rectifier: before.slope().map(|slope| (input, slope)) };
    }
    pass.gradients[0] = pass.link(&chain.links[0], kept[0].as_ref(), x, upstream, wants_x, bypassed)?;
    Ok(pass.gradients)
}

struct Pass<'a> {
    chain: &'a Chain,
    inputs: Inputs<'a>,
    gradients: Gradients,
}

impl Pass<'_> {
    /// Enters the gradients of a link's parameters, and returns that of its `input` plus `addend`, if it is wanted.
    fn link(
        &mut self,
        link: &Link,
        kept: Option<&Kept>,
        input: &View,
        mut upstream: Upstream,
        wants_input: bool,
        addend: Option<View>,
    ) -> Result<Option<Tensor>> {
        let (chain, inputs) = (self.chain, self.inputs);
        chain.in_link(link, " (backward)", input, || {
            let gradient = match link.norm.as_ref().zip(kept) {
                Some((norm, kept)) => {
                    let repeat = || chain.product(link, inputs, input, Epilogue::default()).map(View::temporary);
                    let unnormed = &kept.input.as_ref().map_or_else(repeat, |input| Ok(input.into()))?;
                    if link.activation == Some(Fused::Gelu) {
                        let normed = Epilogue { norm: Some(norm.by(Some(kept), inputs)), ..Epilogue::default() };
                        let before = activation_gradient(
                            &upstream.gradient,
                            &View::temporary(normed.apply(unnormed)?),
                            Function::Gelu,
                        );
                        upstream = Upstream::plain(View::temporary(before?));
                    }
                    View::temporary(self.norm(norm, kept, unnormed, upstream)?)
                }
                None => rectified(upstream)?,
            };
            let Some(product) = &link.product else {
                let with_addend = |addend| combine(&gradient, Operator::Add, &addend, None);
                return addend.map_or_else(|| gradient.to_tensor(), with_addend).map(Some);
            };
            let context = &chain.mode.context;
            product.parameter_gradients(context, inputs, input, &gradient, &mut self.gradients)?;
            wants_input.then(|| product.input_gradient(context, inputs, &gradient, addend)).transpose()
        })
    }

    /// Enters the gradients of a norm's parameters, and returns that of its `input`.
    fn norm(&mut self, normalization: &Normalization, kept: &Kept, input: &View, upstream: Upstream) -> Result<Tensor> {
        let norm = normalization.by(Some(kept), self.inputs);
        let NormGradients { sums, weight: of_weight, bias: of_bias } = norm::gradients(&upstream, input, &norm)?;
        if let Some([weight, bias]) = normalization.affine {
            (self.gradients[weight], self.gradients[bias]) = (Some(of_weight), Some(of_bias));
        }
        let Some(rows) = kept.batch_rows else { return norm::input_gradient(&upstream, input, &norm, None) };
        let sums = replicas::sum(self.chain.mode.replicas.as_deref(), sums)?;
        norm::input_gradient(&upstream, input, &norm, Some((&sums, rows)))
    }
}

fn rectified(upstream: Upstream) -> Result<View> {
    match upstream.rectifier {
        Some((output, slope)) => rectifier_gradient(&upstream.gradient, &output, slope).map(View::temporary),
        None => Ok(upstream.gradient),
    }
}
