//! The searches, and the distances of what they find.

use candle_core::{Result, Tensor};

use super::ball::Ball;
use super::collect::collect;
use super::hash_table::{CellGroups, Probe, Table};
use super::lists::entries;
use super::nearest::Nearest;
use super::scalar::Scalar;
use super::tree::Tree;
use crate::cpu::memory::{fill_elements, read, read_some, reserve};
use crate::types::lists::RowLists;
use crate::types::points::hash::HashGrid;
use crate::types::points::search::{Batch, Found, Metric, Reach, Search};

/// The neighbours that a radius search holds before it knows that all of them fit.
const KEPT_NEIGHBOURS: usize = 1 << 26;

pub(crate) fn in_tree<R: Scalar>(tree: &Tree<R>, queries: &Tree<R>, search: Search) -> Result<Found> {
    let (Search { metric, ignore_query_point, .. }, count) = (search, queries.positions.dim(0)?);
    match search.reach {
        Reach::Ball { radii, inclusive } => {
            let ball = Ball { index: tree, radii: &read(radii)?, inclusive, metric, ignore_query_point };
            collect(queries, count, KEPT_NEIGHBOURS, |scratch, item, group, rows| {
                ball.search(scratch, item, group, rows)
            })
        }
        Reach::Nearest(k) => {
            // The size of the result is known, so a lack of memory can show before the work.
            reserve::<[u32; 2]>(count * k)?;
            let positions = read::<R>(&tree.positions)?;
            let nearest = Nearest { tree, positions: positions.as_chunks().0, k, metric, ignore_query_point };
            collect(queries, count, usize::MAX, |scratch, item, group, rows| nearest.search(scratch, item, group, rows))
        }
    }
}

/// `order` lists each query once, item by item.
pub(crate) fn in_table<R: Scalar>(
    table: &Table<R>,
    grid: &HashGrid,
    queries: &Batch,
    order: &Tensor,
    metric: Metric,
    ignore_query_point: bool,
) -> Result<Found> {
    let (positions, order) = (read::<R>(&queries.positions)?, &*read::<u32>(order)?);
    let groups = CellGroups { grid, positions: positions.as_chunks().0, items: &queries.items, order };
    let index = &Probe { table, grid, reach: R::of(grid.reach(metric)) };
    let ball = Ball { index, radii: &[R::of(grid.radius)], inclusive: true, metric, ignore_query_point };
    collect(&groups, order.len(), KEPT_NEIGHBOURS, |scratch, item, group, rows| ball.search(scratch, item, group, rows))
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
