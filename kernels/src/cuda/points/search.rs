//! k-d trees on the device, and searches in them.

use candle_core::{DType, Device, Result, Tensor};

use super::lists::join_runs;
use super::voxels::sort_rows;
use crate::cuda::launch::{Grid, NULL};
use crate::cuda::memory::{output, output_like, read_last, zeros};
use crate::cuda::ptx::point_search::{self, RowParameters, SearchParameters};
use crate::cuda::ptx::point_tree;
use crate::cuda::rows;
use crate::cuda::sort::scan;
use crate::types::lists::RowLists;
use crate::types::points::search::{Batch, Found, Metric, Reach, Search};
use crate::{MAX_ROWS, check};

/// The most points of a leaf, as in `TreeShape` of `points.cuh`.
const LEAF_POINTS: usize = 8;
/// The threads of a search take different paths, so small blocks give their place up sooner.
const SEARCH_THREADS: usize = 64;

/// A k-d tree per batch item.
pub(crate) struct Tree {
    positions: Tensor,
    items: Tensor,
    /// Where each item's nodes are counted from.
    roots: Tensor,
    /// The points, leaf by leaf.
    order: Tensor,
    /// Per node, the lowest and the highest corner.
    boxes: Tensor,
    /// Per node, the least index of its points.
    least_index: Tensor,
}

fn levels_below(points: usize) -> usize {
    points.div_ceil(LEAF_POINTS).next_power_of_two().ilog2() as usize
}

impl Tree {
    pub(crate) fn new(Batch { positions, items, .. }: &Batch) -> Result<Self> {
        let (points, item_count, dtype, device) =
            (positions.dim(0)?, items.len() - 1, positions.dtype(), positions.device());
        let (mut roots, mut nodes, mut depth) = (vec![0], 0, 0);
        for levels in items.windows(2).map(|item| levels_below((item[1] - item[0]) as usize)) {
            (nodes, depth) = (nodes + (2 << levels), depth.max(levels));
            roots.push(check::count("search", "tree nodes", &[nodes])? as u32);
        }
        check::count("search", "batch items", &[3, item_count])?;
        let (items, roots) = (Tensor::new(&items[..], device)?, Tensor::new(roots, device)?);
        let (boxes, least_index) = (output((nodes, 6), dtype, device)?, output(nodes, DType::U32, device)?);
        let (upper, flags) = (output(points, DType::U32, device)?, output(3 * points, DType::U32, device)?);
        let columns: Vec<_> = (0..=dtype.size_in_bytes() / 4).collect();
        let keys = output((3 * points, columns.len()), DType::I32, device)?;

        let (per_point, per_entry) = (Grid::over(points).on(positions), Grid::over(3 * points).on(positions));
        // SAFETY: the positions are finite and the items cover them, so the sort puts each point once in each list,
        // in its item's run. Each partition keeps that true, and `nodes` has counted every level of every item.
        unsafe {
            point_tree::axis_keys(per_entry, positions, points, &items, item_count, &keys)?;
            let mut lists = sort_rows(&keys, &columns)?;
            for level in 0..=depth {
                point_tree::split_nodes(
                    per_point,
                    positions,
                    points,
                    &items,
                    item_count,
                    &roots,
                    &lists,
                    level,
                    &boxes,
                    &least_index,
                    &upper,
                )?;
                if level < depth {
                    point_tree::flag_upper(per_entry, &lists, points, &upper, &flags)?;
                    let (before, next) = (scan(&flags)?, output_like(&lists)?);
                    point_tree::partition_nodes(per_entry, &lists, points, &items, item_count, level, &before, &next)?;
                    lists = next;
                }
            }
            let order = rows::copy(&lists.narrow(0, 0, points)?)?;
            point_tree::least_indices(per_point, points, &items, item_count, &roots, &order, &least_index)?;
            Ok(Self { positions: positions.clone(), items, roots, order, boxes, least_index })
        }
    }

    pub(crate) fn search(&self, queries: &Self, search: Search) -> Result<Found> {
        let Self { positions, items, roots, order, boxes, least_index } = self;
        let (count, dtype, device) = (queries.order.elem_count(), positions.dtype(), positions.device());
        let shared = SearchParameters {
            positions,
            items,
            roots,
            order,
            boxes,
            least_index,
            queries: &queries.positions,
            query_count: count,
            query_items: &queries.items,
            item_count: items.elem_count() - 1,
            query_order: &queries.order,
            metric: search.metric as usize,
            ignore_query_point: search.ignore_query_point.into(),
        };
        let on = thread_per_query(count).on(positions);
        match search.reach {
            Reach::Ball { radii, inclusive } => {
                // Both walks must see the same radii.
                let radii = rows::copy(radii)?;
                // SAFETY: both trees have the same items, and a row has room for what the same walk has just counted.
                count_then_list(count, device, |row| unsafe {
                    point_search::search_ball(on, shared, &radii, radii.elem_count(), inclusive.into(), row)
                })
            }
            Reach::Nearest(k) => {
                let (index, distances) = (output(count * k, DType::U32, device)?, output(count * k, dtype, device)?);
                let counts = output_like(&queries.order)?;
                // SAFETY: both trees have the same items, and a row has room for k points.
                unsafe { point_search::search_nearest(on, shared, k, &index, &distances, &counts)? };
                join_runs(&index, &rows::sequence(count, k, device)?, &counts).map(Some)
            }
        }
    }
}

pub(super) fn thread_per_query(queries: usize) -> Grid {
    Grid::blocks(queries.div_ceil(SEARCH_THREADS), SEARCH_THREADS)
}

/// Launches a radius search twice: to count its rows, and to fill them.
pub(super) fn count_then_list(
    queries: usize,
    device: &Device,
    launch: impl Fn(RowParameters) -> Result<()>,
) -> Result<Found> {
    let (counts, total) = (output(queries, DType::U32, device)?, zeros(1, DType::I64, device)?);
    launch(RowParameters { counts: &counts, total: &total, splits: NULL, index: NULL })?;
    let total = read_last::<i64>(&total, 1)?[0] as usize;
    if total > MAX_ROWS {
        return Ok(None);
    }
    let (splits, index) = (scan(&counts)?, output(total, DType::U32, device)?);
    launch(RowParameters { counts: NULL, total: NULL, splits: &splits, index: &index })?;
    Ok(Some((splits, index)))
}

pub(crate) fn distances(
    points: &Tensor,
    queries: &Tensor,
    lists: &RowLists,
    metric: Metric,
    radii: Option<&Tensor>,
) -> Result<Tensor> {
    let (entries, radius_count) = (lists.index.elem_count(), radii.map_or(0, Tensor::elem_count));
    let out = output(entries, points.dtype(), points.device())?;
    let (on, RowLists { splits, index, .. }) = (Grid::over(entries).on(points), lists);
    // SAFETY: there is a list per query, and the kernel checks each entry against the points.
    unsafe {
        point_search::edge_distances(
            on,
            points,
            points.dim(0)?,
            queries,
            queries.dim(0)?,
            splits,
            index,
            entries,
            metric as usize,
            &radii,
            radius_count,
            &out,
        )?
    };
    Ok(out)
}
