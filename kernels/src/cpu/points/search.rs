//! Running a search over the leaves of the queries' tree, and putting its rows in the order of the queries.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{Result, Tensor};

use super::ball::Ball;
use super::lists::entries;
use super::nearest::Nearest;
use super::scalar::Scalar;
use super::tree::{Block, Subtree, Tree};
use crate::MAX_ROWS;
use crate::cpu::memory::{Scattered, fill_elements, read, read_some, reserve};
use crate::cpu::rows::vector;
use crate::cpu::tasks;
use crate::lists::RowLists;
use crate::types::points::search::{Metric, Reach, Search};

/// The leaves of queries that a task takes.
const TASK_LEAVES: usize = 16;
/// Once a search has found this many neighbours, it makes sure that the rest can fit before it takes more memory.
const MANY_NEIGHBOURS: usize = 1 << 25;

/// The rows that a task has found.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) index: Vec<u32>,
    /// Each row's query, and its end in `index`.
    ends: Vec<(u32, usize)>,
}

impl Rows {
    /// Makes the entries since the last row the row of `query`.
    #[inline(always)]
    pub(super) fn end_row(&mut self, query: u32) {
        self.ends.push((query, self.index.len()));
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &[u32])> {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|&(_, end)| end));
        starts.zip(&self.ends).map(|(start, &(query, end))| (query as usize, &self.index[start..end]))
    }

    /// A copy without spare room. These rows are left empty, to be used again.
    fn take(&mut self) -> Result<Self> {
        let mut index = reserve(self.index.len())?;
        index.append(&mut self.index);
        Ok(Self { index, ends: self.ends.drain(..).collect() })
    }
}

/// The splits and the index of the result, or `None` if it has too many entries.
pub(crate) fn run<R: Scalar>(tree: &Tree<R>, queries: &Tree<R>, search: Search) -> Result<Option<(Tensor, Tensor)>> {
    let (Search { metric, ignore_query_point, .. }, count) = (search, queries.positions.dim(0)?);
    let found = match search.reach {
        Reach::Ball { radii, inclusive } => {
            let ball = Ball { tree, radii: &read(radii)?, inclusive, metric, ignore_query_point };
            let can_fit = || ball.fewest_neighbours(queries) <= MAX_ROWS;
            collect(tree, queries, can_fit, |scratch, root, group, rows| ball.search(scratch, root, group, rows))
        }
        Reach::Nearest(k) => {
            // The size of the result is known, so a lack of memory can show before the work.
            reserve::<[u32; 2]>(count * k)?;
            let positions = read::<R>(&tree.positions)?;
            let nearest = Nearest { tree, positions: positions.as_chunks().0, k, metric, ignore_query_point };
            collect(tree, queries, || true, |scratch, root, group, rows| nearest.search(scratch, root, group, rows))
        }
    };
    found?.map(|found| assemble(&found, count)).transpose()
}

fn collect<R: Scalar, S: Default>(
    tree: &Tree<R>,
    queries: &Tree<R>,
    can_fit: impl Fn() -> bool + Sync,
    search: impl Fn(&mut S, Subtree, &Block<R>, &mut Rows) + Sync,
) -> Result<Option<Vec<Rows>>> {
    let (total, fits) = (AtomicUsize::new(0), OnceLock::new());
    let hopeless = |total| total > MAX_ROWS || (total > MANY_NEIGHBOURS && !fits.get_or_init(&can_fit));
    let tasks = queries.leaves.len().div_ceil(TASK_LEAVES);
    let found = tasks::map_with(tasks, <(S, Rows)>::default, |(scratch, rows), task| {
        for leaf in tasks::part(task, TASK_LEAVES, queries.leaves.len()) {
            if hopeless(total.load(Ordering::Relaxed) + rows.index.len()) {
                total.fetch_max(MAX_ROWS + 1, Ordering::Relaxed);
                return Ok(Rows::default());
            }
            search(scratch, tree.roots[queries.item(leaf)], &queries.leaves[leaf], rows);
        }
        total.fetch_add(rows.index.len(), Ordering::Relaxed);
        rows.take()
    });
    (total.into_inner() <= MAX_ROWS).then(|| found.into_iter().collect()).transpose()
}

fn assemble(found: &[Rows], queries: usize) -> Result<(Tensor, Tensor)> {
    let mut splits = fill_elements::<u32>(queries + 1, |_, _| ())?;
    found.iter().flat_map(Rows::iter).for_each(|(query, row)| splits[query + 1] = row.len() as u32);
    (0..queries).for_each(|query| splits[query + 1] += splits[query]);
    let index = Scattered::new(splits[queries] as usize)?;
    tasks::for_each(found.len(), |task| {
        for (query, row) in found[task].iter() {
            // SAFETY: a query is in one leaf, so it has one row, and the splits give that row its own range.
            unsafe { index.part(splits[query] as usize, row.len()) }.write_copy_of_slice(row);
        }
    });
    // SAFETY: the splits are the sums of the lengths of the rows that were written.
    Ok((vector(splits)?, vector(unsafe { index.finish() })?))
}

pub(crate) fn distances(
    points: &Tensor,
    queries: &Tensor,
    lists: &RowLists,
    metric: Metric,
    radii: Option<&Tensor>,
) -> Result<Tensor> {
    let (splits, index) = (&*read::<u32>(&lists.splits)?, &*read::<u32>(&lists.index)?);
    with_real!(points.dtype(), R => {
        let (points, queries, radii) = (read::<R>(points)?, read::<R>(queries)?, read_some::<R>(radii)?);
        let (points, queries, radii) = (points.as_chunks::<3>().0, queries.as_chunks::<3>().0, radii.as_deref());
        let distances = fill_elements(index.len(), |part, out: &mut [R]| {
            let first = splits[1..].partition_point(|&end| end as usize <= part.start);
            for list in (first..queries.len()).take_while(|&list| (splits[list] as usize) < part.end) {
                let (query, own) = (queries[list], entries(splits, list, index));
                let unit = radii.map(|radii| metric.threshold(radii[list.min(radii.len() - 1)]));
                for entry in own.start.max(part.start)..own.end.min(part.end) {
                    let Some(point) = points.get(index[entry] as usize) else { continue };
                    let distance = metric.measure([0, 1, 2].map(|axis| (point[axis] - query[axis]).abs()));
                    out[entry - part.start] = unit.map_or(distance, |unit| distance / unit);
                }
            }
        })?;
        crate::cpu::memory::tensor(distances, index.len())
    })
}
