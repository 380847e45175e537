//! The backward pass of a chain.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::CoordinateMapManager;
use candle_minkowski_kernels::conv::Weights;
use candle_minkowski_kernels::elementwise::{Operator, combine, rectifier_gradient};
use candle_minkowski_kernels::norm::{self, Epilogue, Upstream};

use super::forward::{Kept, product};
use super::{Shortcut, Stage, in_layer, sum_over};
use crate::autograd::Saved;

pub(super) struct Chain {
    pub(super) manager: CoordinateMapManager,
    pub(super) stages: Vec<Stage>,
    pub(super) kept: Vec<Option<Kept>>,
    pub(super) shortcut: Shortcut,
    pub(super) projected: Option<Kept>,
}

/// The gradients of a stage's [`parameters`](Stage::parameters), in their order.
type ParameterGradients = Vec<Option<Tensor>>;

impl Chain {
    /// The gradients of the input, of each stage's parameters, and of the shortcut's.
    pub(super) fn gradients(&self, saved: &Saved) -> Result<Vec<Option<Tensor>>> {
        let (x, wants_x) = (&saved.inputs[0], saved.wants(0));
        let last_slope = self.stages.last().and_then(|stage| stage.slope);
        let mut upstream = Upstream {
            gradient: saved.gradient.clone(),
            rectifier: last_slope.map(|slope| (saved.output.clone(), slope)),
        };
        if !matches!(self.shortcut, Shortcut::None) {
            upstream = Upstream::plain(&rectified(upstream)?);
        }
        let (mut bypass, of_shortcut) = match &self.shortcut {
            Shortcut::None => (None, Vec::new()),
            Shortcut::Input => (Some(upstream.gradient.clone()), Vec::new()),
            Shortcut::Given(_) => (None, vec![Some(upstream.gradient.clone())]),
            Shortcut::Projected(stage) => {
                self.stage(stage, self.projected.as_ref(), x, upstream.clone(), wants_x, None)?
            }
        };

        let mut per_stage = vec![of_shortcut];
        for (index, (stage, kept)) in self.stages.iter().zip(&self.kept).enumerate().rev() {
            let Some((before, Some(Kept { input: Some(unnormed), norm, .. }))) =
                index.checked_sub(1).map(|at| (&self.stages[at], &self.kept[at]))
            else {
                let (of_x, parameters) = self.stage(stage, kept.as_ref(), x, upstream, wants_x, bypass.take())?;
                per_stage.extend([parameters, vec![of_x]]);
                break;
            };
            let recompute = Epilogue { norm: Some(norm.clone()), slope: before.slope, ..Epilogue::default() };
            let input = recompute.apply(unnormed)?;
            let (Some(gradient), parameters) = self.stage(stage, kept.as_ref(), &input, upstream, true, None)? else {
                bail!("{}: a stage passed no gradient on", stage.name())
            };
            upstream = Upstream { gradient, rectifier: before.slope.map(|slope| (input, slope)) };
            per_stage.push(parameters);
        }
        Ok(per_stage.into_iter().rev().flatten().collect())
    }

    /// The gradient of a stage's `input` plus `bypass`, if that is wanted, and those of its parameters.
    fn stage(
        &self,
        stage: &Stage,
        kept: Option<&Kept>,
        input: &Tensor,
        upstream: Upstream,
        wants_input: bool,
        bypass: Option<Tensor>,
    ) -> Result<(Option<Tensor>, ParameterGradients)> {
        let work = || {
            let (gradient, of_norm) = match kept {
                Some(kept @ Kept { input: Some(unnormed), .. }) => self.through_norm(kept, unnormed, upstream)?,
                Some(kept) => self.through_norm(kept, &product(stage, input, Epilogue::default())?, upstream)?,
                None => (rectified(upstream)?, Vec::new()),
            };
            let Some((map, filter)) = &stage.product else {
                let with_bypass = |bypass| combine(&gradient, Operator::Add, &bypass, None);
                return Ok((Some(bypass.map(with_bypass).transpose()?.unwrap_or(gradient)), of_norm));
            };
            if filter.int8.is_some() {
                bail!("conv: int8 is for inference and has no gradient")
            }
            let of_kernel = || map.exact_plan()?.weight_gradient(input, &gradient, filter.tf32);
            let mut parameters = vec![filter.kernel.track_op().then(of_kernel).transpose()?];
            if let Some(bias) = &filter.bias {
                parameters.push(bias.track_op().then(|| norm::column_sums(&gradient)).transpose()?);
            }
            parameters.extend(of_norm);
            let of_input = || {
                let (reversed, tensor) = (map.reversed(), &filter.stacked()?);
                let (plan, mirrored) = reversed.plan()?;
                let weights = Weights { tensor, transposed: true, mirrored, tf32: filter.tf32 };
                plan.convolve(&gradient, weights, &Epilogue { residual: bypass, ..Epilogue::default() })
            };
            Ok((wants_input.then(of_input).transpose()?, parameters))
        };
        in_layer(stage, self.manager.timed(|| format!("{} (backward)", stage.name()), input.device(), work))
    }

    fn through_norm(&self, kept: &Kept, input: &Tensor, upstream: Upstream) -> Result<(Tensor, ParameterGradients)> {
        let Kept { norm, batch_rows, .. } = kept;
        let sums = norm::gradient_sums(&upstream, input)?;
        let (weight, bias) = norm::parameter_gradients(&sums, norm)?;
        let parameters = [norm.weight.as_ref().map(|_| Some(weight)), norm.bias.as_ref().map(|_| Some(bias))];
        let batch = match batch_rows {
            Some(rows) => Some((sum_over(self.manager.replicas().as_deref(), sums, 0)?.0, *rows)),
            None => None,
        };
        let gradient = norm::input_gradient(&upstream, input, norm, batch.as_ref().map(|(sums, rows)| (sums, *rows)))?;
        Ok((gradient, parameters.into_iter().flatten().collect()))
    }
}

fn rectified(upstream: Upstream) -> Result<Tensor> {
    match upstream.rectifier {
        Some((output, slope)) => rectifier_gradient(&upstream.gradient, &output, slope),
        None => Ok(upstream.gradient),
    }
}
