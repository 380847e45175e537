//! The k nearest points: a depth-first walk, nearer half first, that skips what cannot beat the k-th best so far.

use super::block::{Block, Bounds, LANES};
use super::collect::{Allocation, Rows};
use super::scalar::Scalar;
use super::tree::{Subtree, Tree};
use crate::cpu::tasks::vectorized;
use crate::types::points::search::Metric;

pub(super) struct Nearest<'a, R> {
    pub(super) tree: &'a Tree<R>,
    pub(super) positions: &'a [[R; 3]],
    pub(super) k: usize,
    pub(super) metric: Metric,
    pub(super) ignore_query_point: bool,
}

pub(super) struct Scratch<R: Scalar> {
    /// The subtrees that were put off, each with the best rank that it could hold.
    pending: Vec<(R::Rank, Subtree)>,
    best: Vec<R::Rank>,
}

impl<R: Scalar> Default for Scratch<R> {
    fn default() -> Self {
        Self { pending: Vec::new(), best: Vec::new() }
    }
}

impl<R: Scalar> Nearest<'_, R> {
    pub(super) fn search(
        &self,
        scratch: &mut Scratch<R>,
        item: usize,
        group: &Block<R>,
        rows: &mut Rows,
    ) -> Allocation {
        // Fewer than 2k ranks wait when a leaf adds its own, and at most one subtree per level is put off.
        scratch.best.clear();
        scratch.best.try_reserve(2 * self.k + LANES)?;
        scratch.pending.try_reserve(u32::BITS as usize)?;
        rows.index.try_reserve(group.len * self.k)?;
        let root = self.tree.roots[item];
        for query in group.points() {
            vectorized(
                #[inline(always)]
                || self.find(scratch, root, query.position),
            );
            let start = rows.index.len();
            let found = scratch.best.iter().map(|&rank| R::unrank(rank).1);
            if self.ignore_query_point {
                rows.index.extend(found.filter(|&point| self.positions[point as usize] != query.position));
            } else {
                rows.index.extend(found);
            }
            rows.end_row(query.index, rows.index.len() - start)?;
        }
        Ok(())
    }

    /// Leaves the ranks of the nearest points in the scratch, ascending.
    #[inline(always)]
    fn find(&self, Scratch { pending, best }: &mut Scratch<R>, root: Subtree, query: [R; 3]) {
        let ranked = |subtree| {
            let node = self.tree.node(subtree);
            (node.bounds.least_distance(&Bounds::point(query), self.metric).rank(node.least_index), subtree)
        };
        let (mut worst, mut room) = (R::INFINITY.rank(u32::MAX), self.k);
        best.clear();
        pending.extend((root.leaves > 0).then(|| ranked(root)));
        while let Some((mut rank, mut subtree)) = pending.pop() {
            while rank < worst && subtree.leaves > 1 {
                let [left, right] = subtree.halves();
                let (left, right) = (ranked(left), ranked(right));
                let (near, far) = if left.0 <= right.0 { (left, right) } else { (right, left) };
                pending.push(far);
                (rank, subtree) = near;
            }
            if rank >= worst {
                continue;
            }
            let leaf = &self.tree.leaves[subtree.first_leaf as usize];
            let distances = leaf.distances_to_point(query, self.metric);
            let close = leaf.within(&distances, R::unrank(worst).0);
            best.extend(close.map(|lane| distances[lane].rank(leaf.index[lane])));
            // Selecting now and then costs a constant per candidate, whatever k is.
            if best.len() >= room {
                worst = *best.select_nth_unstable(self.k - 1).1;
                best.truncate(self.k);
                room = 2 * self.k;
            }
        }
        best.sort_unstable();
        best.truncate(self.k);
    }
}
