//! Choosing rows by their distances: far apart in space, or near in features.

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::points::sampling;

use super::{NeighborList, Points};

/// A row per batch item with `count` of its points, or all of them: its first, and then each time the one that is
/// farthest from those so far, or the earliest of several.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let points = Points::new(&Tensor::new(&[[0f32, 0., 0.], [1., 0., 0.], [4., 0., 0.], [9., 0., 0.]], &Device::Cpu)?)?;
/// assert_eq!(farthest_point_sampling(&points, 3)?.to_rows()?, [[0, 3, 2]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn farthest_point_sampling(points: &Points, count: usize) -> Result<NeighborList> {
    points.cloud.farthest_points(count).map(NeighborList::trusted)
}

/// For each query, the `k` rows of `features` in its batch item that are nearest to it, or all of them, by ascending
/// Euclidean distance and then index.
///
/// Both are `[rows, channels]`, with row splits as in [`Points::batched`]. They may be tracked: a choice has no gradient.
/// Every pair is compared, since no tree helps in many dimensions.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let features = Tensor::new(&[[0f32, 0.], [5., 5.], [1., 0.]], &Device::Cpu)?;
/// assert_eq!(feature_knn_search(&features, &[0, 3], &features, &[0, 3], 2)?.to_rows()?, [[0, 2], [1, 2], [2, 0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn feature_knn_search(
    features: &Tensor,
    row_splits: &[usize],
    queries: &Tensor,
    query_splits: &[usize],
    k: usize,
) -> Result<NeighborList> {
    sampling::nearest_rows("feature_knn_search", (features, row_splits), (queries, query_splits), k)
        .map(NeighborList::trusted)
}
