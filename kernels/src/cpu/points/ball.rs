//! The points within a radius.
//!
//! The queries of a group are close together, so they share one look into the index. Its candidates are sorted by
//! index once, and each query then picks its own from them, already in order.

use super::block::{Block, Bounds, LANES, Point};
use super::collect::{Allocation, Rows};
use super::scalar::Scalar;
use crate::cpu::tasks::vectorized;
use crate::types::points::search::Metric;

/// Queries that reach more blocks than this together may have little in common, and search one by one.
const SHARED_BLOCKS: usize = 96;

/// Points in blocks, and a way to tell the blocks that matter to a query.
pub(super) trait Index<R>: Sync {
    fn blocks(&self) -> &[Block<R>];

    /// Lists, once each, the blocks that may hold a point of `region`. It may give up after `budget`, with false.
    fn blocks_near(&self, region: &Region<R>, budget: usize, found: &mut Vec<u32>) -> Allocation<bool>;
}

/// The points of a batch item that are within `limit` of the box around some queries.
#[derive(Clone, Copy)]
pub(super) struct Region<R> {
    pub(super) item: usize,
    pub(super) bounds: Bounds<R>,
    pub(super) limit: R,
    pub(super) metric: Metric,
    pub(super) ignore_query_point: bool,
}

pub(super) struct Ball<'a, R> {
    pub(super) index: &'a dyn Index<R>,
    pub(super) radii: &'a [R],
    pub(super) inclusive: bool,
    pub(super) metric: Metric,
    pub(super) ignore_query_point: bool,
}

#[derive(Default)]
pub(super) struct Scratch<R> {
    near: Vec<u32>,
    /// A candidate's index, above its place in the blocks that are `near`.
    keys: Vec<u64>,
    candidates: Vec<Block<R>>,
}

impl<R: Scalar> Ball<'_, R> {
    pub(super) fn search(
        &self,
        scratch: &mut Scratch<R>,
        item: usize,
        group: &Block<R>,
        rows: &mut Rows,
    ) -> Allocation {
        let bounds = Bounds::around(group.points().map(|query| query.position));
        let limit = group.points().fold(R::zero(), |limit, query| limit.at_least(self.limit(query)));
        let region = Region { item, bounds, limit, metric: self.metric, ignore_query_point: self.ignore_query_point };
        // Identical queries have everything in common.
        let budget = if bounds.is_point() && self.radii.len() == 1 { usize::MAX } else { SHARED_BLOCKS };
        let shared = self.find_candidates(scratch, &region, budget, rows.counting)?;
        for query in group.points() {
            if !shared {
                let own = Region { bounds: Bounds::point(query.position), limit: self.limit(query), ..region };
                self.find_candidates(scratch, &own, usize::MAX, rows.counting)?;
            }
            let len = if rows.counting {
                self.count(&scratch.near, query)
            } else {
                self.pick(&scratch.candidates, query, &mut rows.index)?
            };
            rows.end_row(query.index, len)?;
        }
        Ok(())
    }

    /// The greatest distance of a neighbour.
    #[inline(always)]
    fn limit(&self, query: Point<R>) -> R {
        let threshold = self.metric.threshold(self.radii[(query.index as usize).min(self.radii.len() - 1)]);
        if self.inclusive { threshold } else { threshold.next_down() }
    }

    /// Lists the blocks near `region` and, unless `counting`, sorts its points. False if the index gives up.
    fn find_candidates(
        &self,
        Scratch { near, keys, candidates }: &mut Scratch<R>,
        region: &Region<R>,
        budget: usize,
        counting: bool,
    ) -> Allocation<bool> {
        near.clear();
        let complete = self.index.blocks_near(region, budget, near)?;
        if counting || !complete {
            return Ok(complete);
        }

        let blocks = self.index.blocks();
        let block = |at: usize| &blocks[near[at] as usize];
        keys.clear();
        keys.try_reserve(near.len() * LANES)?;
        vectorized(
            #[inline(always)]
            || {
                for at in 0..near.len() {
                    let block = block(at);
                    let inside = block.within(&block.distances_to_box(&region.bounds, self.metric), region.limit);
                    keys.extend(inside.map(|lane| u64::from(block.index[lane]) << 32 | (at * LANES + lane) as u64));
                }
            },
        );
        keys.sort_unstable();
        let needed = keys.len().div_ceil(LANES);
        candidates.try_reserve(needed.saturating_sub(candidates.len()))?;
        candidates.resize(needed, Block::default());
        for (sorted, keys) in candidates.iter_mut().zip(keys.chunks(LANES)) {
            sorted.len = 0;
            let places = keys.iter().map(|&key| key as u32 as usize);
            places.for_each(|place| sorted.push(block(place / LANES).point(place % LANES)));
        }
        Ok(true)
    }

    fn count(&self, near: &[u32], query: Point<R>) -> usize {
        let (blocks, limit, mut count) = (self.index.blocks(), self.limit(query), 0);
        vectorized(
            #[inline(always)]
            || {
                for block in near.iter().map(|&block| &blocks[block as usize]) {
                    let lanes = block.within(&block.distances_to_point(query.position, self.metric), limit);
                    if self.ignore_query_point {
                        count += lanes.filter(|&lane| block.point(lane).position != query.position).count();
                    } else {
                        count += lanes.len();
                    }
                }
            },
        );
        count
    }

    /// Adds the neighbours of `query` to `out`, and counts them.
    fn pick(&self, candidates: &[Block<R>], query: Point<R>, out: &mut Vec<u32>) -> Allocation<usize> {
        let (limit, start) = (self.limit(query), out.len());
        out.try_reserve(candidates.len() * LANES)?;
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
        Ok(out.len() - start)
    }
}
