//! Open3D's spatial hash table on the device, and the search in it.

use candle_core::{DType, Result, Tensor};

use super::search::{count_then_list, thread_per_query};
use crate::cuda::launch::Grid;
use crate::cuda::memory::output;
use crate::cuda::ptx;
use crate::cuda::rows::copy;
use crate::types::lists::RowLists;
use crate::types::points::hash::{HASH_FACTORS, HashGrid};
use crate::types::points::search::{Batch, Found, Metric};

/// The bucket of each point.
pub(crate) fn buckets(Batch { positions, items }: &Batch, grid: &HashGrid) -> Result<Tensor> {
    let (points, item_count, device) = (positions.dim(0)?, items.len() - 1, positions.device());
    assert_eq!(grid.splits.len(), items.len());
    let (items, splits) = (Tensor::new(&items[..], device)?, Tensor::new(&grid.splits[..], device)?);
    let out = output(points, DType::U32, device)?;
    // SAFETY: the items cover the points, and each has a bucket.
    unsafe {
        ptx::point_search::hash_buckets(
            Grid::over(points).on(positions),
            positions,
            points,
            &items,
            item_count,
            grid.per_unit,
            &HASH_FACTORS.map(i64::from),
            &splits,
            &out,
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
        let (Self { positions, bucket_points, order: points }, count) = (self, order.elem_count());
        let (on, device) = (thread_per_query(count).on(positions), positions.device());
        let (buckets, items) = (Tensor::new(&grid.splits[..], device)?, Tensor::new(&queries.items[..], device)?);
        let (factors, item_count, reach) = (HASH_FACTORS.map(i64::from), queries.items.len() - 1, grid.reach(metric));
        // SAFETY: the queries have the items and the type of the points, and the buckets are the grid's. A row has
        // room for the points that the same probes have just counted.
        count_then_list(count, device, |row| unsafe {
            ptx::point_search::search_table(
                on,
                positions,
                bucket_points,
                points,
                grid.per_unit,
                &factors,
                &buckets,
                &queries.positions,
                count,
                &items,
                item_count,
                order,
                metric as usize,
                ignore_query_point.into(),
                grid.radius,
                reach,
                row,
            )
        })
    }
}
