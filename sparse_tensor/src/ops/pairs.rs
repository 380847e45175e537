//! Pooling over pairs of rows that the caller lists.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::row_map::RowMap;
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, rows as raw};

use super::rows;
use crate::Pooling;

/// `rows` rows, of which row `targets[i]` pools row `sources[i]` of `x`. A row that no pair names is zero.
///
/// With `weights`, one per pair and without a gradient, a sum is the product with a sparse matrix and an average is a
/// weighted one. A maximum ignores them.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_sparse_tensor::{Pooling, pool_pairs};
/// let [sources, targets] = [[0i64, 1, 1], [2, 2, 0]].map(|rows| Tensor::new(&rows, &Device::Cpu));
/// let x = Tensor::new(&[[1f32], [10.]], &Device::Cpu)?;
/// assert_eq!(pool_pairs(&x, &sources?, &targets?, None, 3, Pooling::Sum)?.to_vec2::<f32>()?, [[10.], [0.], [11.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn pool_pairs(
    x: &Tensor,
    sources: &Tensor,
    targets: &Tensor,
    weights: Option<&Tensor>,
    rows: usize,
    pooling: Pooling,
) -> Result<Tensor> {
    const OP: &str = "pool_pairs";
    let (inputs, _) = check::matrix(OP, "the features", x)?;
    check::shape(OP, "the targets", targets, sources.dims())?;
    let pairs = RowLists::group(&values::indices(OP, "the targets", targets, rows)?, rows)?;
    let sources = raw::gather(&values::indices(OP, "the sources", sources, inputs)?, pairs.index())?;
    let mut lists = RowLists::new(pairs.splits(), &sources, inputs)?;
    if let Some(weights) = weights {
        values::constant(OP, "the weights", weights)?;
        check::shape(OP, "the weights", weights, sources.dims())?;
        lists = lists.with_weights(&raw::gather(weights, pairs.index())?)?;
    }
    rows::reduce(x, &RowMap::new(lists), pooling)
}
