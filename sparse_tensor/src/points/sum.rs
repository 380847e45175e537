//! Ragged sums.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::{check, rows};

use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

const OP: &str = "reduce_subarrays_sum";

/// Sums each run `values[row_splits[i]..row_splits[i + 1]]` along the first axis. An empty run gives zeros.
///
/// Floats have a gradient. `i32` and `i64` sums are exact, or an error if they do not fit.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_sparse_tensor::points::reduce_subarrays_sum;
/// let (values, row_splits) = (Tensor::new(&[1, 2, 4], &Device::Cpu)?, Tensor::new(&[0, 2, 2, 3], &Device::Cpu)?);
/// assert_eq!(reduce_subarrays_sum(&values, &row_splits)?.to_vec1::<i32>()?, [3, 0, 4]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn reduce_subarrays_sum(values: &Tensor, row_splits: &Tensor) -> Result<Tensor> {
    let Some(&len) = values.dims().first() else { bail!("{OP}: a scalar has no rows") };
    check::device(OP, "the row splits", row_splits, values.device())?;
    apply(SumRuns(runs(&values::row_splits(OP, "the row splits", row_splits, len)?, len)?), &[values])
}

struct SumRuns(RowLists);

impl Op for SumRuns {
    const NAME: &'static str = OP;
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        let trailing = &inputs[0].dims()[1..];
        let matrix = inputs[0].packed()?.reshape((self.0.sources(), trailing.iter().product::<usize>()))?;
        Ok((lists::sum(OP, &self.0, &matrix, false)?.reshape([&[self.0.lists()], trailing].concat())?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(rows::gather(output.gradient, &self.0.owners()?)?)])
    }
}

/// Lists that cut `0..len` at `splits`.
pub(super) fn runs(splits: &Tensor, len: usize) -> Result<RowLists> {
    RowLists::new(splits, &rows::sequence(len, 1, splits.device())?, len)
}
