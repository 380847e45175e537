//! Farthest-point sampling, and nearest rows by brute force.

use candle_core::{DType, Result, Tensor};

use crate::cuda::launch::{Grid, THREADS};
use crate::cuda::memory::output;
use crate::cuda::ptx;
use crate::types::points::search::Batch;

pub(crate) fn farthest(Batch { positions, items }: &Batch, splits: &[u32]) -> Result<Tensor> {
    let (device, dtype) = (positions.device(), positions.dtype());
    let index = output(splits[splits.len() - 1] as usize, DType::U32, device)?;
    let (distances, grid) = (output(positions.dim(0)?, dtype, device)?, Grid::blocks(items.len() - 1, THREADS));
    let (items, splits) = (Tensor::new(&items[..], device)?, Tensor::new(splits, device)?);
    // SAFETY: no item is asked for more samples than it has points.
    unsafe { ptx::point_sampling::farthest(grid.on(positions), positions, &items, &splits, &distances, &index)? };
    Ok(index)
}

pub(crate) fn nearest(rows: &Batch, queries: &Batch, splits: &[u32]) -> Result<Tensor> {
    let ((count, channels), device, dtype) =
        (queries.positions.dims2()?, rows.positions.device(), rows.positions.dtype());
    let (edges, item_count) = (splits[splits.len() - 1] as usize, rows.items.len() - 1);
    let (distances, index) = (output(edges, dtype, device)?, output(edges, DType::U32, device)?);
    let [items, query_items, splits] =
        [&rows.items[..], &queries.items[..], splits].map(|ends| Tensor::new(ends, device));
    // SAFETY: a query's list is empty only if its item is, and is no longer than that.
    unsafe {
        ptx::point_sampling::nearest(
            Grid::over(count).on(&rows.positions),
            &rows.positions,
            &items?,
            &queries.positions,
            &query_items?,
            item_count,
            count,
            channels,
            &splits?,
            &distances,
            &index,
        )?
    };
    Ok(index)
}
