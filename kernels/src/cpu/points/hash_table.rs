//! Open3D's spatial hash table.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::ball::{Index, Region};
use super::block::{Block, LANES, Point};
use super::collect::{Allocation, Groups, TASK_QUERIES};
use super::scalar::Scalar;
use crate::cpu::memory::{fill_elements, fill_rows, read};
use crate::cpu::rows::vector;
use crate::cpu::tasks;
use crate::types::lists::RowLists;
use crate::types::points::hash::{HASH_FACTORS, HashGrid};
use crate::types::points::search::Batch;

/// The bucket of each point.
pub(crate) fn buckets(Batch { positions, items }: &Batch, grid: &HashGrid) -> Result<Tensor> {
    with_real!(positions.dtype(), R => {
        let positions = read::<R>(positions)?;
        let positions = positions.as_chunks::<3>().0;
        vector(fill_rows(
            positions.len(),
            1,
            #[inline(always)]
            |point, out| out[0] = grid.bucket(run_of(items, point), grid.cell(positions[point])),
        )?)
    })
}

/// Which of the runs between `splits` holds `at`.
#[inline(always)]
fn run_of(splits: &[u32], at: usize) -> usize {
    splits[1..].partition_point(|&end| end as usize <= at)
}

impl HashGrid {
    #[inline(always)]
    fn cell<R: Scalar>(&self, position: [R; 3]) -> [i32; 3] {
        position.map(|value| (value * R::of(self.per_unit)).floor().to_f64() as i32)
    }

    #[inline(always)]
    fn bucket(&self, item: usize, cell: [i32; 3]) -> u32 {
        let hash = (0..3).fold(0, |hash, axis| hash ^ cell[axis].wrapping_mul(HASH_FACTORS[axis]));
        let (start, end) = (self.splits[item], self.splits[item + 1]);
        start + (i64::from(hash) as u64 % u64::from(end - start)) as u32
    }
}

pub(crate) struct Table<R> {
    /// The points, bucket by bucket. A block may hold several buckets, but only one batch item.
    blocks: Vec<Block<R>>,
    /// Where each item's blocks start.
    item_blocks: Vec<u32>,
    /// Where each bucket's points start.
    bucket_points: Vec<u32>,
}

impl<R: Scalar> Table<R> {
    pub(crate) fn new(Batch { positions, items }: &Batch, buckets: &RowLists) -> Result<Self> {
        let (positions, splits, order) =
            (read::<R>(positions)?, &*read::<u32>(&buckets.splits)?, &*read::<u32>(&buckets.index)?);
        let (positions, mut item_blocks, mut count) = (positions.as_chunks::<3>().0, vec![0], 0);
        for item in items.windows(2) {
            count += (item[1] - item[0]).div_ceil(LANES as u32);
            item_blocks.push(count);
        }
        let blocks = fill_rows(count as usize, 1, |block, out: &mut [Block<R>]| {
            let item = run_of(&item_blocks, block);
            let first = items[item] as usize + (block - item_blocks[item] as usize) * LANES;
            for &index in order[first..items[item + 1] as usize].iter().take(LANES) {
                out[0].push(Point { position: positions[index as usize], index });
            }
        })?;
        let bucket_points = fill_elements(splits.len(), |range, out| out.copy_from_slice(&splits[range]))?;
        Ok(Self { blocks, item_blocks, bucket_points })
    }
}

/// A table as one search sees it.
pub(super) struct Probe<'a, R> {
    pub(super) table: &'a Table<R>,
    pub(super) grid: &'a HashGrid,
    /// How far along an axis a neighbour can be.
    pub(super) reach: R,
}

impl<R> Probe<'_, R> {
    /// The blocks that hold the points of some of an item's buckets.
    fn blocks_of(&self, item: usize, buckets: Range<u32>) -> Range<u32> {
        let Table { item_blocks, bucket_points, .. } = self.table;
        let first_point = bucket_points[self.grid.splits[item] as usize];
        let [start, end] = [buckets.start, buckets.end].map(|bucket| bucket_points[bucket as usize] - first_point);
        let (first, lanes) = (item_blocks[item], LANES as u32);
        if start == end { 0..0 } else { first + start / lanes..first + end.div_ceil(lanes) }
    }
}

impl<R: Scalar> Index<R> for Probe<'_, R> {
    fn blocks(&self) -> &[Block<R>] {
        &self.table.blocks
    }

    /// The queries of a group share a cell, so giving up on it would gain nothing.
    fn blocks_near(
        &self,
        &Region { item, bounds, .. }: &Region<R>,
        _: usize,
        found: &mut Vec<u32>,
    ) -> Allocation<bool> {
        let low = self.grid.cell(bounds.low.map(|value| value - self.reach));
        let high = self.grid.cell(bounds.high.map(|value| value + self.reach));
        let cells: f64 = (0..3).map(|axis| f64::from(high[axis]) - f64::from(low[axis]) + 1.0).product();
        let mut add = |buckets| {
            let blocks = self.blocks_of(item, buckets);
            found.try_reserve(blocks.len()).map(|()| found.extend(blocks))
        };
        let all = self.grid.splits[item]..self.grid.splits[item + 1];
        if cells >= all.len() as f64 {
            return add(all).map(|()| true);
        }
        for x in low[0]..=high[0] {
            for y in low[1]..=high[1] {
                for z in low[2]..=high[2] {
                    let bucket = self.grid.bucket(item, [x, y, z]);
                    add(bucket..bucket + 1)?;
                }
            }
        }
        // Cells can share a bucket, and buckets a block.
        found.sort_unstable();
        found.dedup();
        Ok(true)
    }
}

/// Queries, in an `order` whose runs of one cell are the groups.
pub(super) struct CellGroups<'a, R> {
    pub(super) grid: &'a HashGrid,
    pub(super) positions: &'a [[R; 3]],
    pub(super) items: &'a [u32],
    pub(super) order: &'a [u32],
}

impl<R: Scalar> Groups<R> for CellGroups<'_, R> {
    fn tasks(&self) -> usize {
        self.order.len().div_ceil(TASK_QUERIES)
    }

    fn for_each(&self, task: usize, mut visit: impl FnMut(usize, &Block<R>) -> Allocation) -> Allocation {
        let (mut group, mut shared) = (Block::default(), (0, [0; 3]));
        for &index in &self.order[tasks::part(task, TASK_QUERIES, self.order.len())] {
            let position = self.positions[index as usize];
            let own = (run_of(self.items, index as usize), self.grid.cell(position));
            if group.len == LANES || (group.len > 0 && own != shared) {
                visit(shared.0, &group)?;
                group.len = 0;
            }
            group.push(Point { position, index });
            shared = own;
        }
        visit(shared.0, &group)
    }
}
