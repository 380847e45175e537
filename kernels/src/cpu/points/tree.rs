//! A k-d tree that halves its points along their widest axis, so that no outlier or duplicate can unbalance it.

use std::cmp::Ordering;

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::ball::{Index, Region};
use super::block::{Block, Bounds, LANES, Point};
use super::collect::{Allocation, Groups, TASK_QUERIES, push};
use super::scalar::Scalar;
use crate::cpu::memory::{fill_elements, read};
use crate::cpu::tasks;
use crate::types::points::search::Batch;

/// A subtree with fewer points is built by one thread.
const PARALLEL_POINTS: usize = 1 << 12;

pub(crate) struct Tree<R> {
    /// Each subtree's root, then its left half, then its right half.
    pub(super) nodes: Vec<Node<R>>,
    /// All are full but the last of each item.
    pub(super) leaves: Vec<Block<R>>,
    /// The tree of each batch item.
    pub(super) roots: Vec<Subtree>,
    /// The points in their own order.
    pub(super) positions: Tensor,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Node<R> {
    pub(super) bounds: Bounds<R>,
    /// The least index of a point below, which lets a search skip the subtrees that can only lose a tie.
    pub(super) least_index: u32,
}

/// A node and the run of leaves below it.
#[derive(Clone, Copy)]
pub(super) struct Subtree {
    pub(super) node: u32,
    pub(super) first_leaf: u32,
    pub(super) leaves: u32,
}

impl<R: Scalar> Tree<R> {
    pub(crate) fn new(batch: &Batch) -> Result<Self> {
        let positions = read::<R>(&batch.positions)?;
        let positions = positions.as_chunks::<3>().0;
        let mut points = fill_elements(positions.len(), |range, out| {
            range.zip(out).for_each(|(at, out)| *out = Point { position: positions[at], index: at as u32 });
        })?;
        let sizes = || batch.items.windows(2).map(|item| (item[1] - item[0]) as usize);
        let leaf_count = sizes().map(|size| size.div_ceil(LANES)).sum();
        let (mut nodes, mut leaves) =
            (fill_elements(2 * leaf_count, |_, _| ())?, fill_elements(leaf_count, |_, _| ())?);

        let (mut roots, mut jobs, mut first_leaf) = (Vec::new(), Vec::new(), 0);
        let mut rest = (&mut points[..], &mut nodes[..], &mut leaves[..]);
        for size in sizes() {
            let count = size.div_ceil(LANES);
            let parts = (rest.0.split_at_mut(size), rest.1.split_at_mut(2 * count), rest.2.split_at_mut(count));
            rest = (parts.0.1, parts.1.1, parts.2.1);
            jobs.extend((size > 0).then_some((parts.0.0, parts.1.0, parts.2.0)));
            roots.push(Subtree { node: 2 * first_leaf, first_leaf, leaves: count as u32 });
            first_leaf += count as u32;
        }
        jobs.into_par_iter().for_each(|(points, nodes, leaves)| build(points, nodes, leaves));
        Ok(Self { nodes, leaves, roots, positions: batch.positions.clone() })
    }

    #[inline(always)]
    pub(super) fn node(&self, subtree: Subtree) -> &Node<R> {
        &self.nodes[subtree.node as usize]
    }

    /// The batch item that a leaf belongs to.
    fn item(&self, leaf: usize) -> usize {
        self.roots.partition_point(|root| (root.first_leaf + root.leaves) as usize <= leaf)
    }

    /// Goes down from `root` into every subtree for which `enter` is true.
    #[inline(always)]
    fn walk(&self, root: Subtree, mut enter: impl FnMut(Subtree, &Node<R>) -> bool) {
        // Halving fewer than 2^32 leaves ends within 32 levels.
        let (mut stack, mut len) = ([root; 33], usize::from(root.leaves > 0));
        while len > 0 {
            len -= 1;
            let mut subtree = stack[len];
            while enter(subtree, self.node(subtree)) && subtree.leaves > 1 {
                [subtree, stack[len]] = subtree.halves();
                len += 1;
            }
        }
    }
}

impl<R: Scalar> Index<R> for Tree<R> {
    fn blocks(&self) -> &[Block<R>] {
        &self.leaves
    }

    fn blocks_near(&self, region: &Region<R>, budget: usize, found: &mut Vec<u32>) -> Allocation<bool> {
        let Region { item, bounds, limit, metric, ignore_query_point } = *region;
        let (ignored, mut room) = ((ignore_query_point && bounds.is_point()).then_some(bounds), Ok(()));
        self.walk(self.roots[item], |subtree, node| {
            let near = node.bounds.least_distance(&bounds, metric) <= limit && ignored != Some(node.bounds);
            if near && subtree.leaves == 1 && room.is_ok() {
                room = push(found, subtree.first_leaf);
            }
            near && found.len() <= budget
        });
        room.map(|()| found.len() <= budget)
    }
}

/// The queries of a leaf are close together.
impl<R: Scalar> Groups<R> for Tree<R> {
    fn tasks(&self) -> usize {
        self.leaves.len().div_ceil(TASK_QUERIES / LANES)
    }

    fn for_each(&self, task: usize, mut visit: impl FnMut(usize, &Block<R>) -> Allocation) -> Allocation {
        let mut leaves = tasks::part(task, TASK_QUERIES / LANES, self.leaves.len());
        leaves.try_for_each(|leaf| visit(self.item(leaf), &self.leaves[leaf]))
    }
}

fn build<R: Scalar>(points: &mut [Point<R>], nodes: &mut [Node<R>], leaves: &mut [Block<R>]) {
    let bounds = Bounds::around(points.iter().map(|point| point.position));
    if let [leaf] = leaves {
        points.iter().for_each(|&point| leaf.push(point));
        nodes[0] = Node { bounds, least_index: points.iter().fold(u32::MAX, |least, point| least.min(point.index)) };
        return;
    }
    let half = leaves.len() / 2;
    if bounds.is_point() {
        points.select_nth_unstable_by_key(half * LANES, |point| point.index);
    } else {
        let width = |axis: usize| bounds.high[axis] - bounds.low[axis];
        let axis = (1..3).fold(0, |widest, axis| if width(axis) > width(widest) { axis } else { widest });
        let order = |a: &Point<R>, b: &Point<R>| a.position[axis].partial_cmp(&b.position[axis]);
        points.select_nth_unstable_by(half * LANES, |a, b| order(a, b).unwrap_or(Ordering::Equal));
    }
    let parallel = points.len() >= PARALLEL_POINTS;
    let (points, below, leaves) =
        (points.split_at_mut(half * LANES), nodes[1..].split_at_mut(2 * half - 1), leaves.split_at_mut(half));
    let (mut left, mut right) = (|| build(points.0, below.0, leaves.0), || build(points.1, below.1, leaves.1));
    if parallel {
        rayon::join(left, right);
    } else {
        left();
        right();
    }
    nodes[0] = Node { bounds, least_index: nodes[1].least_index.min(nodes[2 * half].least_index) };
}

impl Subtree {
    #[inline(always)]
    pub(super) fn halves(self) -> [Self; 2] {
        let (Self { node, first_leaf, leaves }, half) = (self, self.leaves / 2);
        [
            Self { node: node + 1, first_leaf, leaves: half },
            Self { node: node + 2 * half, first_leaf: first_leaf + half, leaves: leaves - half },
        ]
    }
}
