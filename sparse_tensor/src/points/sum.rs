//! Ragged sums.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::{check, rows};

use crate::autograd::attach;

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
    const OP: &str = "reduce_subarrays_sum";
    let Some((&len, trailing)) = values.dims().split_first() else { bail!("{OP}: a scalar has no rows") };
    check::device(OP, "the row splits", row_splits, values.device())?;
    let runs = runs(&values::row_splits(OP, "the row splits", row_splits, len)?, len)?;
    let sums =
        lists::sum(OP, &runs, &rows::packed(values)?.reshape((len, trailing.iter().product::<usize>()))?, false)?
            .reshape([&[runs.lists()], trailing].concat())?;
    attach(OP, &[values], sums, move |saved| Ok(vec![Some(rows::gather(saved.gradient, &runs.owners()?)?)]))
}

/// Lists that cut `0..len` at `splits`.
pub(super) fn runs(splits: &Tensor, len: usize) -> Result<RowLists> {
    RowLists::new(splits, &rows::sequence(len, 1, splits.device())?, len)
}
