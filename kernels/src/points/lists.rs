//! What neighbour lists need beyond [`RowLists`] itself.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::Operand;
use crate::check;
use crate::elementwise::{Operator, combine};
use crate::lists::{RowLists, SumOptions};
use crate::rows::{cast, packed, packed_view, transfer};

/// For each source row, the lists that name it, ascending, and if asked for the entry that each came from.
pub fn invert(lists: &RowLists, with_origins: bool) -> Result<(RowLists, Option<Tensor>)> {
    let (splits, index, origins) = on_device!(lists.device(), points::lists::invert(lists, with_origins))?;
    Ok((RowLists::new(&splits, &index, lists.lists())?, origins))
}

/// The splits of a few lists, such as a batch's items, on the host.
pub fn host_splits(lists: &RowLists) -> Result<Vec<usize>> {
    Ok(lists.splits.to_vec1::<u32>()?.into_iter().map(|split| split as usize).collect())
}

/// Shows `look` the elements of a `u32` vector, which are copied only from a GPU. It must not use the thread pool.
pub fn on_host<R>(vector: &Tensor, look: impl FnOnce(&[u32]) -> R) -> Result<R> {
    let vector = transfer(vector, &Device::Cpu)?;
    Ok(look(&crate::cpu::memory::read(&vector)?))
}

/// The length of each list, as `f64`.
pub fn lengths(lists: &RowLists) -> Result<Tensor> {
    let (splits, count) = (cast(&lists.splits, DType::F64)?.unsqueeze(1)?, lists.lists());
    combine(&splits.narrow(0, 1, count)?, Operator::Sub, &splits.narrow(0, 0, count)?, None)?.reshape(count)
}

/// The first `limit` entries of each of the `chosen` lists, which must be distinct.
pub fn prefixes(lists: &RowLists, chosen: &Tensor, limit: usize) -> Result<RowLists> {
    check::index("lists", chosen, lists.device())?;
    let (splits, index) = on_device!(lists.device(), points::lists::prefixes(lists, &packed(chosen)?, limit))?;
    RowLists::new(&splits, &index, lists.sources)
}

/// The sum or the mean of each list's rows of `x`. Integers are exact, and their mean is truncated toward zero.
pub fn sum(op: &str, lists: &RowLists, x: &impl Operand, mean: bool) -> Result<Tensor> {
    let x = &packed_view(x)?;
    if x.dtype().is_float() {
        let lengths = mean.then(|| lengths(lists)).transpose()?;
        return lists.sum(x, SumOptions { list_divisors: lengths.as_ref(), ..Default::default() });
    }
    if !matches!(x.dtype(), DType::I32 | DType::I64) {
        bail!("{op}: the values must be floats, i32 or i64, not {}", x.dtype().as_str())
    }
    check::shape(op, "the values", x, &[lists.sources, check::matrix(op, "the values", x)?.1])?;
    check::device(op, "the values", x, lists.device())?;
    match on_device!(x.device(), points::lists::sum_integers(lists, &x.to_tensor()?, mean))? {
        Some(sums) => Ok(sums),
        None => bail!("{op}: a sum leaves the range of {}", x.dtype().as_str()),
    }
}
