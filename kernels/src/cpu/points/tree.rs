//! A k-d tree that halves its points along their widest axis, so that no outlier or duplicate can unbalance it.

use std::array::from_fn;
use std::cmp::Ordering;

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::scalar::Scalar;
use crate::cpu::memory::{fill_elements, read};
use crate::types::points::search::{Batch, Metric};

/// The points of a block, one per bit of a mask.
pub(super) const LANES: usize = 32;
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
    /// No point below has a lower index. It is tight where all are identical, so that ties there end a search.
    pub(super) least_index: u32,
}

/// A node and the run of leaves below it.
#[derive(Clone, Copy)]
pub(super) struct Subtree {
    pub(super) node: u32,
    pub(super) first_leaf: u32,
    pub(super) leaves: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Bounds<R> {
    pub(super) low: [R; 3],
    pub(super) high: [R; 3],
}

/// Up to [`LANES`] points, laid out for vector instructions.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub(super) struct Block<R> {
    coordinates: [[R; LANES]; 3],
    pub(super) index: [u32; LANES],
    pub(super) len: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Point<R> {
    pub(super) position: [R; 3],
    pub(super) index: u32,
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

    /// The number of points below.
    pub(super) fn size(&self, Subtree { first_leaf, leaves, .. }: Subtree) -> usize {
        (leaves as usize - 1) * LANES + self.leaves[(first_leaf + leaves - 1) as usize].len
    }

    /// The batch item that a leaf belongs to.
    pub(super) fn item(&self, leaf: usize) -> usize {
        self.roots.partition_point(|root| (root.first_leaf + root.leaves) as usize <= leaf)
    }

    /// Goes down from `root` into every subtree for which `enter` is true.
    #[inline(always)]
    pub(super) fn walk(&self, root: Subtree, mut enter: impl FnMut(Subtree, &Node<R>) -> bool) {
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

fn build<R: Scalar>(points: &mut [Point<R>], nodes: &mut [Node<R>], leaves: &mut [Block<R>]) {
    let bounds = Bounds::around(points.iter().map(|point| point.position));
    let least = bounds.is_point().then(|| points.iter().map(|point| point.index).min()).flatten();
    nodes[0] = Node { bounds, least_index: least.unwrap_or(0) };
    if let [leaf] = leaves {
        return points.iter().for_each(|&point| leaf.push(point));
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
    let (points, nodes, leaves) =
        (points.split_at_mut(half * LANES), nodes[1..].split_at_mut(2 * half - 1), leaves.split_at_mut(half));
    let (mut left, mut right) = (|| build(points.0, nodes.0, leaves.0), || build(points.1, nodes.1, leaves.1));
    if parallel {
        rayon::join(left, right);
    } else {
        left();
        right();
    }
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

impl<R: Scalar> Bounds<R> {
    #[inline(always)]
    pub(super) fn point(position: [R; 3]) -> Self {
        Self { low: position, high: position }
    }

    #[inline(always)]
    pub(super) fn around(positions: impl Iterator<Item = [R; 3]>) -> Self {
        let nothing = Self { low: [R::INFINITY; 3], high: [R::zero() - R::INFINITY; 3] };
        positions.fold(nothing, |Self { low, high }, position| Self {
            low: from_fn(|axis| low[axis].at_most(position[axis])),
            high: from_fn(|axis| high[axis].at_least(position[axis])),
        })
    }

    #[inline(always)]
    pub(super) fn is_point(&self) -> bool {
        self.low == self.high
    }

    /// No point of this box is nearer to one of `other`.
    #[inline(always)]
    pub(super) fn least_distance(&self, other: &Self, metric: Metric) -> R {
        let gap = |axis| self.gap(axis, other.low[axis], other.high[axis]);
        metric.measure([gap(0), gap(1), gap(2)])
    }

    /// No point of this box is farther from one of `other`.
    pub(super) fn greatest_distance(&self, other: &Self, metric: Metric) -> R {
        metric.measure(from_fn(|axis| (self.high[axis] - other.low[axis]).at_least(other.high[axis] - self.low[axis])))
    }

    #[inline(always)]
    fn gap(&self, axis: usize, low: R, high: R) -> R {
        (self.low[axis] - high).at_least(low - self.high[axis]).at_least(R::zero())
    }
}

impl Metric {
    /// The distance, from the absolute difference on each axis.
    #[inline(always)]
    pub(super) fn measure<R: Scalar>(self, [x, y, z]: [R; 3]) -> R {
        match self {
            Self::L1 => x + y + z,
            Self::L2 => x * x + y * y + z * z,
            Self::Linf => x.at_least(y).at_least(z),
        }
    }

    /// The distance of a point at `radius`.
    #[inline(always)]
    pub(super) fn threshold<R: Scalar>(self, radius: R) -> R {
        if self == Self::L2 { radius * radius } else { radius }
    }
}

impl<R: Scalar> Block<R> {
    #[inline(always)]
    pub(super) fn push(&mut self, point: Point<R>) {
        (0..3).for_each(|axis| self.coordinates[axis][self.len] = point.position[axis]);
        self.index[self.len] = point.index;
        self.len += 1;
    }

    #[inline(always)]
    pub(super) fn point(&self, lane: usize) -> Point<R> {
        let [x, y, z] = &self.coordinates;
        Point { position: [x[lane], y[lane], z[lane]], index: self.index[lane] }
    }

    #[inline(always)]
    pub(super) fn points(&self) -> impl Iterator<Item = Point<R>> {
        (0..self.len).map(|lane| self.point(lane))
    }

    #[inline(always)]
    pub(super) fn distances_to_point(&self, query: [R; 3], metric: Metric) -> [R; LANES] {
        self.distances(
            metric,
            #[inline(always)]
            |axis, value| (value - query[axis]).abs(),
        )
    }

    #[inline(always)]
    pub(super) fn distances_to_box(&self, bounds: &Bounds<R>, metric: Metric) -> [R; LANES] {
        self.distances(
            metric,
            #[inline(always)]
            |axis, value| bounds.gap(axis, value, value),
        )
    }

    /// A loop per metric, so that each runs on vectors.
    #[inline(always)]
    fn distances(&self, metric: Metric, gap: impl Fn(usize, R) -> R) -> [R; LANES] {
        let ([x, y, z], mut out) = (&self.coordinates, [R::zero(); LANES]);
        macro_rules! fill {
            ($metric:expr) => {
                for lane in 0..LANES {
                    out[lane] = $metric.measure([gap(0, x[lane]), gap(1, y[lane]), gap(2, z[lane])]);
                }
            };
        }
        match metric {
            Metric::L1 => fill!(Metric::L1),
            Metric::L2 => fill!(Metric::L2),
            Metric::Linf => fill!(Metric::Linf),
        }
        out
    }

    /// The lanes, ascending, that hold a point whose distance is at most `limit`.
    #[inline(always)]
    pub(super) fn within(&self, distances: &[R; LANES], limit: R) -> impl Iterator<Item = usize> + use<R> {
        let mut mask = 0u32;
        for (lane, &distance) in distances.iter().enumerate() {
            mask |= u32::from(distance <= limit) << lane;
        }
        mask &= ((1u64 << self.len) - 1) as u32;
        (0..mask.count_ones()).map(move |_| {
            let lane = mask.trailing_zeros() as usize % LANES;
            mask &= mask - 1;
            lane
        })
    }
}
