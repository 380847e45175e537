//! Neighbour searches in a k-d tree per batch item.
//!
//! A subtree is skipped by the distance to its bounding box. That distance goes through the same roundings as the
//! distance to a point, and rounding is monotonic, so a search finds exactly what brute force finds, on any device.
//! The queries get a tree too: in its order, consecutive queries visit the same nodes.

use std::sync::OnceLock;

use candle_core::{DType, Device, Error, Result, Tensor, bail};

use super::values;
use crate::cpu::points::tree::Tree as CpuTree;
use crate::lists::RowLists;
use crate::rows::{copy, packed};
use crate::types::points::search::{Batch, Found};
pub use crate::types::points::search::{Metric, Reach, Search};
use crate::{MAX_ROWS, check, cpu};

/// Finite `[points, 3]` positions, cut into batch items.
pub struct Cloud {
    pub(super) batch: Batch,
    tree: OnceLock<Tree>,
}

enum Tree {
    F32(CpuTree<f32>),
    F64(CpuTree<f64>),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::points::search::Tree),
}

impl Cloud {
    /// Item `b` is the rows `splits[b]..splits[b + 1]`. The positions are copied, so they stay as they were checked.
    pub fn new(op: &str, positions: &Tensor, splits: &[usize]) -> Result<Self> {
        let (rows, _) = check::matrix(op, "the positions", positions)?;
        check::shape(op, "the positions", positions, &[rows, 3])?;
        check::count(op, "coordinates", &[rows, 3])?;
        let positions = copy(positions)?;
        values::finite(op, "the positions", &positions)?;
        let items = item_splits(op, splits, rows)?;
        Ok(Self { batch: Batch { positions, items }, tree: OnceLock::new() })
    }

    /// The positions, contiguous. The searches rely on their values, so hand out only copies.
    pub fn positions(&self) -> &Tensor {
        &self.batch.positions
    }

    /// The number of points.
    pub fn rows(&self) -> usize {
        self.batch.positions.dims()[0]
    }

    /// The neighbours of each query among the points of its own item.
    pub fn search(&self, op: &str, queries: &Self, search: Search) -> Result<RowLists> {
        self.check_queries(op, queries)?;
        let packed_radii;
        let reach = match search.reach {
            Reach::Ball { radii, inclusive } => {
                packed_radii = queries.checked_radii(op, radii)?;
                Reach::Ball { radii: &packed_radii, inclusive }
            }
            Reach::Nearest(0) => bail!("{op}: k must be at least 1"),
            Reach::Nearest(k) => {
                let largest = self.batch.items.windows(2).map(|item| (item[1] - item[0]) as usize).max().unwrap_or(0);
                check::count(op, "neighbours", &[queries.rows(), k.min(largest)])?;
                Reach::Nearest(k.min(largest).max(1))
            }
        };
        let search = Search { reach, ..search };
        self.lists_from(op, || match (self.tree()?, queries.tree()?) {
            (Tree::F32(tree), Tree::F32(groups)) => cpu::points::search::in_tree(tree, groups, search),
            (Tree::F64(tree), Tree::F64(groups)) => cpu::points::search::in_tree(tree, groups, search),
            #[cfg(feature = "cuda")]
            (Tree::Cuda(tree), Tree::Cuda(groups)) => tree.search(groups, search),
            _ => bail!("the points and the queries differ in type"),
        })
    }

    /// Runs a device's search among these points, and names `op` if it fails.
    pub(super) fn lists_from(&self, op: &str, search: impl FnOnce() -> Result<Found>) -> Result<RowLists> {
        match search().map_err(|error| named(op, error))? {
            Some((splits, index)) => RowLists::new(&splits, &index, self.rows()),
            None => bail!("{op}: the search finds more than the limit of {MAX_ROWS} neighbours"),
        }
    }

    /// The distance of each entry from its query, over the threshold of that query's radius if there are `radii`.
    pub fn distances(
        &self,
        queries: &Self,
        lists: &RowLists,
        metric: Metric,
        radii: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.check_queries("distances", queries)?;
        check::shape("distances", "the row splits", &lists.splits, &[queries.rows() + 1])?;
        check::device("distances", "the list", &lists.splits, self.batch.positions.device())?;
        let radii = radii.map(|radii| queries.checked_radii("distances", radii)).transpose()?;
        let (points, queries) = (&self.batch.positions, &queries.batch.positions);
        on_device!(points.device(), points::search::distances(points, queries, lists, metric, radii.as_ref()))
    }

    fn tree(&self) -> Result<&Tree> {
        if let Some(tree) = self.tree.get() {
            return Ok(tree);
        }
        let tree = match self.batch.positions.device() {
            Device::Cpu if self.batch.positions.dtype() == DType::F32 => Tree::F32(CpuTree::new(&self.batch)?),
            Device::Cpu => Tree::F64(CpuTree::new(&self.batch)?),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Tree::Cuda(crate::cuda::points::search::Tree::new(&self.batch)?),
            other => return Err(check::unsupported_device(other)),
        };
        Ok(self.tree.get_or_init(|| tree))
    }

    pub(super) fn check_queries(&self, op: &str, queries: &Self) -> Result<()> {
        let (own, other) = (self.batch.items.len() - 1, queries.batch.items.len() - 1);
        if own != other {
            bail!("{op}: the points have {own} batch items, but the queries have {other}")
        }
        check::dtype(op, "the queries", &queries.batch.positions, self.batch.positions.dtype())?;
        check::device(op, "the queries", &queries.batch.positions, self.batch.positions.device())
    }

    fn checked_radii(&self, op: &str, radii: &Tensor) -> Result<Tensor> {
        if radii.dims() != [1] {
            check::shape(op, "the radii", radii, &[self.rows()])?;
        }
        check::dtype(op, "the radii", radii, self.batch.positions.dtype())?;
        check::device(op, "the radii", radii, self.batch.positions.device())?;
        packed(radii)
    }
}

/// `error` after the name of `op`. A backtrace stays unprinted, since that takes memory which may just have run out.
fn named(op: &str, error: Error) -> Error {
    match error {
        Error::WithBacktrace { inner, backtrace } => {
            Error::WithBacktrace { inner: named(op, *inner).into(), backtrace }
        }
        error => Error::Msg(format!("{op}: {error}")),
    }
}

/// `splits` as `u32`, if they cut `rows` rows into batch items.
pub(crate) fn item_splits(op: &str, splits: &[usize], rows: usize) -> Result<Vec<u32>> {
    check::count(op, "points", &[rows])?;
    if splits.first() != Some(&0) || splits.last() != Some(&rows) || !splits.is_sorted() {
        bail!("{op}: the row splits must go from 0 to {rows} and never decrease, but are {splits:?}")
    }
    Ok(splits.iter().map(|&split| split as u32).collect())
}
