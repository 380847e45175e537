//! Differentiable ops on the rows of plain matrices, from which the sparse ops are built.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use candle_minkowski_coordinate_map::row_map::{Assignment, RowMap};
use candle_minkowski_kernels::elementwise::{self, Operator};
use candle_minkowski_kernels::lists::SumOptions;
use candle_minkowski_kernels::rows;

use crate::Pooling;
use crate::autograd::attach;

/// Reduces the rows of `x` that each list of `map` names. An empty list gives zeros.
pub(crate) fn reduce(x: &Tensor, map: &Arc<RowMap>, pooling: Pooling) -> Result<Tensor> {
    let divisors = (pooling == Pooling::Average).then(|| map.totals().cloned()).transpose()?;
    let (output, winners) = match pooling {
        Pooling::Max => map.lists().max(x).map(|(values, winners)| (values, Some(winners)))?,
        _ => (map.lists().sum(x, SumOptions { list_divisors: divisors.as_ref(), ..SumOptions::default() })?, None),
    };
    let map = map.clone();
    attach("pool", &[x], output, move |saved| {
        let options =
            SumOptions { source_divisors: divisors.as_ref(), only_for: winners.as_ref(), list_divisors: None };
        Ok(vec![Some(map.transposed()?.sum(saved.gradient, options)?)])
    })
}

/// Gives each member the row of `x` for its group, or zeros.
pub(crate) fn spread(x: &Tensor, assignment: &Arc<Assignment>) -> Result<Tensor> {
    let (output, assignment) = (rows::gather(x, assignment.group_of())?, assignment.clone());
    attach("gather", &[x], output, move |saved| Ok(vec![Some(sum_members(saved.gradient, &assignment)?)]))
}

/// The rows of `x` that a `u32` vector names.
pub(crate) fn select(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    spread(x, &Assignment::new(index.clone(), x.dim(0)?))
}

fn sum_members(x: &Tensor, assignment: &Assignment) -> Result<Tensor> {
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
    let output = elementwise::combine(a, operator, b, partners.map(|partners| partners.group_of()))?;
    let partners = partners.cloned();
    attach("combine", &[a, b], output, move |saved| {
        let (a, b, gradient) = (&saved.inputs[0], &saved.inputs[1], saved.gradient);
        let times_gradient = |x| elementwise::combine(x, Operator::Mul, gradient, None);
        let per_partner = |x: Tensor| partners.as_ref().map_or(Ok(x.clone()), |partners| sum_members(&x, partners));
        let of_a = || match operator {
            Operator::Add | Operator::Sub => gradient.narrow(0, 0, a.dim(0)?),
            Operator::Mul | Operator::Div => {
                elementwise::combine(gradient, operator, b, partners.as_ref().map(|partners| partners.group_of()))?
                    .narrow(0, 0, a.dim(0)?)
            }
        };
        let negated = |x: Tensor| elementwise::combine(&x.narrow(0, 0, 0)?, Operator::Sub, &x, None);
        let of_b = || match operator {
            Operator::Add => per_partner(gradient.clone()),
            Operator::Sub => negated(per_partner(gradient.clone())?),
            Operator::Mul => per_partner(times_gradient(a)?),
            Operator::Div => {
                negated(elementwise::combine(&per_partner(times_gradient(saved.output)?)?, Operator::Div, b, None)?)
            }
        };
        Ok(vec![saved.if_wanted(0, of_a)?, saved.if_wanted(1, of_b)?])
    })
}

/// Matrices side by side. Unlike candle's, this runs on all threads and keeps empty operands in the graph.
pub(crate) fn concat_columns(parts: &[&Tensor]) -> Result<Tensor> {
    attach_parts(parts, 1, rows::concat_columns(parts)?)
}

/// Matrices one below the other.
pub(crate) fn concat_rows(parts: &[&Tensor]) -> Result<Tensor> {
    attach_parts(parts, 0, rows::concat_rows(parts)?)
}

fn attach_parts(parts: &[&Tensor], axis: usize, joined: Tensor) -> Result<Tensor> {
    attach("concatenate", parts, joined, move |saved| {
        let mut end = 0;
        let own_part = |(index, part): (usize, &Tensor)| {
            let len = part.dim(axis)?;
            end += len;
            saved.if_wanted(index, || saved.gradient.narrow(axis, end - len, len))
        };
        saved.inputs.iter().enumerate().map(own_part).collect()
    })
}

/// `x` on another device, by way of the host, which every pair of devices can do.
pub(crate) fn transfer(x: &Tensor, device: &Device) -> Result<Tensor> {
    if x.device().same_device(device) { Ok(x.clone()) } else { x.to_device(&Device::Cpu)?.to_device(device) }
}
