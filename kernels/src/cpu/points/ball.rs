//! The points within a radius.
//!
//! The queries of a leaf are close together, so they share one walk of the tree. Its candidates are sorted by index
//! once, and each query then picks its own from them, already in order.

use super::scalar::Scalar;
use super::search::Rows;
use super::tree::{Block, Bounds, LANES, Point, Subtree, Tree};
use crate::cpu::tasks::vectorized;
use crate::types::points::search::Metric;

/// Queries that reach more leaves than this together may have little in common, and search one by one.
const SHARED_LEAVES: usize = 96;

pub(super) struct Ball<'a, R> {
    pub(super) tree: &'a Tree<R>,
    pub(super) radii: &'a [R],
    pub(super) inclusive: bool,
    pub(super) metric: Metric,
    pub(super) ignore_query_point: bool,
}

#[derive(Default)]
pub(super) struct Scratch<R> {
    leaves: Vec<u32>,
    /// A candidate's index, above its place among the `leaves`.
    keys: Vec<u64>,
    candidates: Vec<Block<R>>,
}

impl<R: Scalar> Ball<'_, R> {
    pub(super) fn search(&self, scratch: &mut Scratch<R>, root: Subtree, group: &Block<R>, rows: &mut Rows) {
        let bounds = Bounds::around(group.points().map(|query| query.position));
        let limit = group.points().fold(R::zero(), |limit, query| limit.at_least(self.limit(query)));
        // Identical queries have everything in common.
        let budget = if bounds.is_point() && self.radii.len() == 1 { usize::MAX } else { SHARED_LEAVES };
        let shared = self.find_candidates(scratch, root, &bounds, limit, budget);
        for query in group.points() {
            if !shared {
                self.find_candidates(scratch, root, &Bounds::point(query.position), self.limit(query), usize::MAX);
            }
            self.pick(&scratch.candidates, query, &mut rows.index);
            rows.end_row(query.index);
        }
    }

    /// A lower bound on the size of the result that is quick to get: it counts whole subtrees for whole groups.
    pub(super) fn fewest_neighbours(&self, queries: &Tree<R>) -> usize {
        let mut total = 0;
        for (leaf, group) in queries.leaves.iter().enumerate() {
            let bounds = Bounds::around(group.points().map(|query| query.position));
            let limit = group.points().fold(R::INFINITY, |limit, query| limit.at_most(self.limit(query)));
            self.tree.walk(self.tree.roots[queries.item(leaf)], |subtree, node| {
                let least = node.bounds.least_distance(&bounds, self.metric);
                let counts = node.bounds.greatest_distance(&bounds, self.metric) <= limit
                    && (least > R::zero() || !self.ignore_query_point);
                total += if counts { group.len * self.tree.size(subtree) } else { 0 };
                !counts && least <= limit && !node.bounds.is_point()
            });
        }
        total
    }

    /// The greatest distance of a neighbour.
    #[inline(always)]
    fn limit(&self, query: Point<R>) -> R {
        let threshold = self.metric.threshold(self.radii[(query.index as usize).min(self.radii.len() - 1)]);
        if self.inclusive { threshold } else { threshold.next_down() }
    }

    /// Sorts the points within `limit` of `bounds` into the scratch. False if they are in more than `budget` leaves.
    fn find_candidates(
        &self,
        scratch: &mut Scratch<R>,
        root: Subtree,
        bounds: &Bounds<R>,
        limit: R,
        budget: usize,
    ) -> bool {
        let Scratch { leaves, keys, candidates } = scratch;
        let ignored = (self.ignore_query_point && bounds.is_point()).then_some(bounds);
        leaves.clear();
        self.tree.walk(root, |subtree, node| {
            let near = node.bounds.least_distance(bounds, self.metric) <= limit && ignored != Some(&node.bounds);
            leaves.extend((near && subtree.leaves == 1).then_some(subtree.first_leaf));
            near && leaves.len() <= budget
        });
        if leaves.len() > budget {
            return false;
        }

        let leaf = |at: usize| &self.tree.leaves[leaves[at] as usize];
        keys.clear();
        vectorized(
            #[inline(always)]
            || {
                for at in 0..leaves.len() {
                    let block = leaf(at);
                    let lanes = block.within(&block.distances_to_box(bounds, self.metric), limit);
                    keys.extend(lanes.map(|lane| u64::from(block.index[lane]) << 32 | (at * LANES + lane) as u64));
                }
            },
        );
        keys.sort_unstable();
        candidates.resize(keys.len().div_ceil(LANES), Block::default());
        for (block, keys) in candidates.iter_mut().zip(keys.chunks(LANES)) {
            block.len = 0;
            let places = keys.iter().map(|&key| key as u32 as usize);
            places.for_each(|place| block.push(leaf(place / LANES).point(place % LANES)));
        }
        true
    }

    fn pick(&self, candidates: &[Block<R>], query: Point<R>, out: &mut Vec<u32>) {
        let limit = self.limit(query);
        vectorized(
            #[inline(always)]
            || {
                for block in candidates {
                    let lanes = block.within(&block.distances_to_point(query.position, self.metric), limit);
                    if self.ignore_query_point {
                        let others =
                            lanes.map(|lane| block.point(lane)).filter(|point| point.position != query.position);
                        out.extend(others.map(|point| point.index));
                    } else {
                        out.extend(lanes.map(|lane| block.index[lane]));
                    }
                }
            },
        );
    }
}
