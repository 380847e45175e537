//! k-d trees on the device, and searches in them.

use candle_core::{DType, Device, Result, Tensor};

use super::lists::join_runs;
use super::voxels::sort_rows;
use crate::cuda::launch::{Argument, Grid, Module, output, output_like, read_last, typed};
use crate::cuda::rows;
use crate::cuda::sort::scan;
use crate::types::lists::RowLists;
use crate::types::points::search::{Batch, Found, Metric, Reach, Search};
use crate::{MAX_ROWS, check};

const TREE: Module = module!("point_tree");
pub(super) const SEARCH: Module = module!("point_search");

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

        // SAFETY: the positions are finite and the items cover them, so the sort puts each point once in each list,
        // in its item's run. Each partition keeps that true, and `nodes` has counted every level of every item.
        let run = |name, threads, arguments: &[&dyn Argument]| unsafe {
            TREE.launch(&typed(name, dtype), device, Grid::over(threads), arguments)
        };
        run("axis_keys", 3 * points, &[positions, &points, &items, &item_count, &keys])?;
        let mut lists = sort_rows(&keys, &columns)?;
        for level in 0..=depth {
            let arguments: [&dyn Argument; _] =
                [positions, &points, &items, &item_count, &roots, &lists, &level, &boxes, &least_index, &upper];
            run("split_nodes", points, &arguments)?;
            if level < depth {
                run("flag_upper", 3 * points, &[&lists, &points, &upper, &flags])?;
                let (before, next) = (scan(&flags)?, output_like(&lists)?);
                run("partition_nodes", 3 * points, &[&lists, &points, &items, &item_count, &level, &before, &next])?;
                lists = next;
            }
        }
        let order = rows::copy(&lists.narrow(0, 0, points)?)?;
        run("least_indices", points, &[&points, &items, &item_count, &roots, &order, &least_index])?;
        Ok(Self { positions: positions.clone(), items, roots, order, boxes, least_index })
    }

    pub(crate) fn search(&self, queries: &Self, search: Search) -> Result<Found> {
        let (count, dtype, device) = (queries.order.elem_count(), self.positions.dtype(), self.positions.device());
        let (item_count, metric) = (self.items.elem_count() - 1, search.metric as usize);
        let shared: [&dyn Argument; _] = [
            &self.positions,
            &self.items,
            &self.roots,
            &self.order,
            &self.boxes,
            &self.least_index,
            &queries.positions,
            &count,
            &queries.items,
            &item_count,
            &queries.order,
            &metric,
            &search.ignore_query_point,
        ];
        let grid = thread_per_query(count);
        // SAFETY: both trees have the same items and type. A row has room for k points, or for those that the same
        // walk has just counted.
        let run = |name, own: &[&dyn Argument]| unsafe {
            SEARCH.launch(&typed(name, dtype), device, grid, &[&shared[..], own].concat())
        };
        match search.reach {
            Reach::Ball { radii, inclusive } => {
                // Both walks must see the same radii.
                let radii = rows::copy(radii)?;
                let ball: [&dyn Argument; _] = [&radii, &radii.elem_count(), &inclusive];
                count_then_list(count, device, |outputs| run("search_ball", &[&ball[..], outputs].concat()))
            }
            Reach::Nearest(k) => {
                let (index, distances) = (output(count * k, DType::U32, device)?, output(count * k, dtype, device)?);
                let counts = output_like(&queries.order)?;
                run("search_nearest", &[&k, &index, &distances, &counts])?;
                join_runs(&index, &rows::sequence(count, k, device)?, &counts).map(Some)
            }
        }
    }
}

pub(super) fn thread_per_query(queries: usize) -> Grid {
    Grid::blocks(queries.div_ceil(SEARCH_THREADS), SEARCH_THREADS)
}

/// Launches a radius search twice, with the `ROW_PARAMETERS` of `point_search.cu`: to count its rows, and to fill them.
pub(super) fn count_then_list(
    queries: usize,
    device: &Device,
    launch: impl Fn(&[&dyn Argument]) -> Result<()>,
) -> Result<Found> {
    let (counts, total) = (output(queries, DType::U32, device)?, Tensor::zeros(1, DType::I64, device)?);
    let absent = None::<Tensor>;
    launch(&[&counts, &total, &absent, &absent])?;
    let total = read_last::<i64>(&total, 1)?[0] as usize;
    if total > MAX_ROWS {
        return Ok(None);
    }
    let (splits, index) = (scan(&counts)?, output(total, DType::U32, device)?);
    launch(&[&absent, &absent, &splits, &index])?;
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
    let ends: [&dyn Argument; _] = [points, &points.dim(0)?, queries, &queries.dim(0)?];
    let rest: [&dyn Argument; _] =
        [&lists.splits, &lists.index, &entries, &(metric as usize), &radii, &radius_count, &out];
    let name = typed("edge_distances", points.dtype());
    // SAFETY: there is a list per query, and the kernel checks each entry against the points.
    unsafe { SEARCH.launch(&name, points.device(), Grid::over(entries), &[&ends[..], &rest].concat())? };
    Ok(out)
}
