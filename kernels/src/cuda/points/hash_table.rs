//! Open3D's spatial hash table on the device, and the search in it.

use candle_core::{DType, Result, Tensor};

use super::search::{SEARCH, count_then_list, thread_per_query};
use crate::cuda::launch::{Argument, Grid, Numbers, output, typed};
use crate::cuda::rows::copy;
use crate::types::lists::RowLists;
use crate::types::points::hash::{HASH_FACTORS, HashGrid};
use crate::types::points::search::{Batch, Found, Metric};

/// The bucket of each point.
pub(crate) fn buckets(Batch { positions, items }: &Batch, grid: &HashGrid) -> Result<Tensor> {
    let (points, item_count, device) = (positions.dim(0)?, items.len() - 1, positions.device());
    assert_eq!(grid.splits.len(), items.len());
    let (items, splits) = (Tensor::new(&items[..], device)?, Tensor::new(&grid.splits[..], device)?);
    let (factors, out) = (Numbers::new(HASH_FACTORS)?, output(points, DType::U32, device)?);
    // SAFETY: the items cover the points, and each has a bucket.
    unsafe {
        SEARCH.launch(
            &typed("hash_buckets", positions.dtype()),
            device,
            Grid::over(points),
            &[positions, &points, &items, &item_count, &grid.per_unit, &factors, &splits, &out],
        )?
    };
    Ok(out)
}

/// The search trusts these tensors, so no caller shares them.
pub(crate) struct Table {
    positions: Tensor,
    /// Where each bucket starts in `order`.
    bucket_points: Tensor,
    /// The points, bucket by bucket.
    order: Tensor,
}

impl Table {
    pub(crate) fn new(batch: &Batch, buckets: &RowLists) -> Result<Self> {
        let positions = batch.positions.clone();
        Ok(Self { positions, bucket_points: copy(&buckets.splits)?, order: copy(&buckets.index)? })
    }

    /// `grid` is the one that the table was made with, and `order` lists each query once.
    pub(crate) fn search(
        &self,
        grid: &HashGrid,
        queries: &Batch,
        order: &Tensor,
        metric: Metric,
        ignore_query_point: bool,
    ) -> Result<Found> {
        let (count, device) = (order.elem_count(), self.positions.device());
        let arguments: [&dyn Argument; _] = [
            &self.positions,
            &self.bucket_points,
            &self.order,
            &grid.per_unit,
            &Numbers::new(HASH_FACTORS)?,
            &Tensor::new(&grid.splits[..], device)?,
            &queries.positions,
            &count,
            &Tensor::new(&queries.items[..], device)?,
            &(queries.items.len() - 1),
            order,
            &(metric as usize),
            &ignore_query_point,
            &grid.radius,
            &grid.reach(metric),
        ];
        let name = typed("search_table", self.positions.dtype());
        // SAFETY: the queries have the items and the type of the points, and the buckets are the grid's. A row has
        // room for the points that the same probes have just counted.
        count_then_list(count, device, |outputs| unsafe {
            SEARCH.launch(&name, device, thread_per_query(count), &[&arguments[..], outputs].concat())
        })
    }
}
