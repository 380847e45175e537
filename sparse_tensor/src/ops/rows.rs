//! Differentiable ops on the rows of plain matrices, from which the sparse ops are built.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use candle_minkowski_coordinate_map::row_map::{Assignment, RowMap};
use candle_minkowski_kernels::elementwise::{self, Operator};
use candle_minkowski_kernels::lists::SumOptions;
use candle_minkowski_kernels::{Operand, rows};

use crate::Pooling;
use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

/// Reduces the rows of `x` that each list of `map` names. An empty list gives zeros.
pub(crate) fn reduce(x: &Tensor, map: &Arc<RowMap>, pooling: Pooling) -> Result<Tensor> {
    apply(Reduce { map: map.clone(), pooling }, &[x])
}

struct Reduce {
    map: Arc<RowMap>,
    pooling: Pooling,
}

impl Reduce {
    fn divisors(&self) -> Result<Option<&Tensor>> {
        (self.pooling == Pooling::Average).then(|| self.map.totals()).transpose()
    }
}

impl Op for Reduce {
    const NAME: &'static str = "pool";

    /// The row that each maximum came from.
    type Saved = Option<Tensor>;

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)> {
        if self.pooling == Pooling::Max {
            return self.map.lists().max(&inputs[0]).map(|(values, winners)| (values, Some(winners)));
        }
        let options = SumOptions { list_divisors: self.divisors()?, ..SumOptions::default() };
        Ok((self.map.lists().sum(&inputs[0], options)?, None))
    }

    fn backward(&self, _: Inputs, winners: &Self::Saved, output: Output) -> Result<Gradients> {
        let options = SumOptions { source_divisors: self.divisors()?, only_for: winners.as_ref(), list_divisors: None };
        Ok(vec![Some(self.map.transposed()?.sum(output.gradient, options)?)])
    }
}

/// Gives each member the row of `x` for its group, or zeros.
pub(crate) fn spread(x: &Tensor, assignment: &Arc<Assignment>) -> Result<Tensor> {
    apply(Spread(assignment.clone()), &[x])
}

/// The rows of `x` that a `u32` vector names.
pub(crate) fn select(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    spread(x, &Assignment::new(index.clone(), x.dim(0)?))
}

struct Spread(Arc<Assignment>);

impl Op for Spread {
    const NAME: &'static str = "gather";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((rows::gather(&inputs[0], self.0.group_of())?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(sum_members(output.gradient, &self.0)?)])
    }
}

fn sum_members(x: &impl Operand, assignment: &Assignment) -> Result<Tensor> {
    assignment.members()?.lists().sum(x, SumOptions::default())
}

/// `a op b`, row by row, or with each row meeting the row of `b` for its group in `partners`.
///
/// Rows past the end of `a` count as zeros, and a row without a partner stays as it is.
pub(crate) fn combine(
    a: &Tensor,
    operator: Operator,
    b: &Tensor,
    partners: Option<&Arc<Assignment>>,
) -> Result<Tensor> {
    apply(Combine { operator, partners: partners.cloned() }, &[a, b])
}

struct Combine {
    operator: Operator,
    partners: Option<Arc<Assignment>>,
}

impl Combine {
    fn compute(&self, a: &impl Operand, b: &impl Operand) -> Result<Tensor> {
        elementwise::combine(a, self.operator, b, self.partners.as_ref().map(|partners| partners.group_of()))
    }
}

impl Op for Combine {
    const NAME: &'static str = "combine";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((self.compute(&inputs[0], &inputs[1])?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), Output { gradient, .. }: Output) -> Result<Gradients> {
        let (a, b) = (&inputs[0], &inputs[1]);
        let per_partner =
            |x: Tensor| self.partners.as_ref().map_or(Ok(x.clone()), |partners| sum_members(&x, partners));
        let negated = |x: Tensor| elementwise::combine(&x.narrow(0, 0, 0)?, Operator::Sub, &x, None);
        let of_a = || match self.operator {
            Operator::Add | Operator::Sub => gradient.to_tensor()?.narrow(0, 0, a.dim(0)?),
            Operator::Mul | Operator::Div => self.compute(gradient, b)?.narrow(0, 0, a.dim(0)?),
        };
        let of_b = || match self.operator {
            Operator::Add => per_partner(gradient.to_tensor()?),
            Operator::Sub => negated(per_partner(gradient.to_tensor()?)?),
            Operator::Mul => per_partner(elementwise::combine(a, Operator::Mul, gradient, None)?),
            Operator::Div => {
                let weighted = elementwise::combine(&self.compute(a, b)?, Operator::Mul, gradient, None)?;
                negated(elementwise::combine(&per_partner(weighted)?, Operator::Div, b, None)?)
            }
        };
        Ok(vec![inputs.if_wanted(0, of_a)?, inputs.if_wanted(1, of_b)?])
    }
}

/// Matrices side by side. Unlike candle's, this runs on all threads and keeps empty operands in the graph.
pub(crate) fn concat_columns(parts: &[&Tensor]) -> Result<Tensor> {
    apply(Concatenate { axis: 1 }, parts)
}

/// Matrices one below the other.
pub(crate) fn concat_rows(parts: &[&Tensor]) -> Result<Tensor> {
    apply(Concatenate { axis: 0 }, parts)
}

struct Concatenate {
    axis: usize,
}

impl Op for Concatenate {
    const NAME: &'static str = "concatenate";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((if self.axis == 0 { rows::concat_rows(inputs.views) } else { rows::concat_columns(inputs.views) }?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), output: Output) -> Result<Gradients> {
        let (gradient, mut end) = (output.gradient.to_tensor()?, 0);
        let own_part = |index: usize| {
            let len = inputs[index].dim(self.axis)?;
            end += len;
            inputs.if_wanted(index, || gradient.narrow(self.axis, end - len, len))
        };
        (0..inputs.views.len()).map(own_part).collect()
    }
}

/// `x` on another device, by way of the host, which every pair of devices can do.
pub(crate) fn transfer(x: &Tensor, device: &Device) -> Result<Tensor> {
    if x.device().same_device(device) { Ok(x.clone()) } else { x.to_device(&Device::Cpu)?.to_device(device) }
}
