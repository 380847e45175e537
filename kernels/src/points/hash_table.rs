//! Open3D's spatial hash table, and the radius search that probes it.
//!
//! A query looks into the bucket of every cell that it can reach, and tests what it finds there as the k-d tree's
//! search does. The queries are hashed too, which brings those of one cell together.

use std::sync::Arc;

use candle_core::{DType, Device, Result, bail};

use super::search::{Cloud, Metric};
use crate::check;
use crate::cpu::points::hash_table::Table as CpuTable;
use crate::cpu::points::search::in_table;
use crate::lists::RowLists;
use crate::types::points::hash::HashGrid;
use crate::types::points::search::Batch;

/// The points of a [`Cloud`] in buckets, for searches with one radius.
pub struct HashTable {
    cloud: Arc<Cloud>,
    grid: HashGrid,
    table: Table,
}

enum Table {
    F32(CpuTable<f32>),
    F64(CpuTable<f64>),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::points::hash_table::Table),
}

impl HashTable {
    /// The table in which each batch item has so many buckets, and the points of each bucket, which it does not keep.
    pub fn new(op: &str, cloud: &Arc<Cloud>, radius: f64, sizes: &[usize]) -> Result<(Self, RowLists)> {
        let (batch, dtype) = (&cloud.batch, cloud.positions().dtype());
        if sizes.len() != batch.items.len() - 1 || sizes.contains(&0) {
            bail!("{op}: each of the {} batch items needs a bucket, but the sizes are {sizes:?}", batch.items.len() - 1)
        }
        let grid = HashGrid::new(op, radius, dtype, bucket_splits(op, sizes.iter().copied())?)?;
        let buckets = sort_into_buckets(batch, &grid)?;
        let table = match batch.positions.device() {
            Device::Cpu if dtype == DType::F32 => Table::F32(CpuTable::new(batch, &buckets)?),
            Device::Cpu => Table::F64(CpuTable::new(batch, &buckets)?),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Table::Cuda(crate::cuda::points::hash_table::Table::new(batch, &buckets)?),
            other => return Err(check::unsupported_device(other)),
        };
        Ok((Self { cloud: cloud.clone(), grid, table }, buckets))
    }

    /// The points within the radius of each query, inclusive, by ascending index.
    pub fn search(&self, op: &str, queries: &Cloud, metric: Metric, ignore_query_point: bool) -> Result<RowLists> {
        self.cloud.check_queries(op, queries)?;
        let (grid, queries) = (&self.grid, &queries.batch);
        // With a bucket per query, few hold more than one cell.
        let mut fine = grid.clone();
        fine.splits = bucket_splits(op, queries.items.windows(2).map(|item| (item[1] - item[0]).max(1) as usize))?;
        self.cloud.lists_from(op, || {
            let order = sort_into_buckets(queries, &fine)?.index;
            match &self.table {
                Table::F32(table) => in_table(table, grid, queries, &order, metric, ignore_query_point),
                Table::F64(table) => in_table(table, grid, queries, &order, metric, ignore_query_point),
                #[cfg(feature = "cuda")]
                Table::Cuda(table) => table.search(grid, queries, &order, metric, ignore_query_point),
            }
        })
    }
}

fn bucket_splits(op: &str, sizes: impl Iterator<Item = usize>) -> Result<Vec<u32>> {
    let (mut splits, mut total) = (vec![0], 0usize);
    for size in sizes {
        total = check::count(op, "buckets", &[total.saturating_add(size)])?;
        splits.push(total as u32);
    }
    Ok(splits)
}

fn sort_into_buckets(batch: &Batch, grid: &HashGrid) -> Result<RowLists> {
    RowLists::group(&on_device!(batch.positions.device(), points::hash_table::buckets(batch, grid))?, grid.buckets())
}
