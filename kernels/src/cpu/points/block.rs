//! Points in blocks for vector instructions, boxes around them, and the distances between those.

use std::array::from_fn;

use super::scalar::Scalar;
use crate::types::points::search::Metric;

/// The points of a block, one per bit of a mask.
pub(super) const LANES: usize = 32;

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
    pub(super) fn within(&self, distances: &[R; LANES], limit: R) -> impl ExactSizeIterator<Item = usize> + use<R> {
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
