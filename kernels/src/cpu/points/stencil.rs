//! From a neighbour's relative position to the slots of the filter and their weights, for several edges at once.

use std::f64::consts::FRAC_PI_4;

use super::scalar::Scalar;
use crate::types::points::conv::{CoordinateMapping, Geometry, Interpolation};

/// The edges that are worked on together.
pub(super) const BATCH: usize = 8;
/// Relative positions are cut off here, far outside any filter, so that their squares stay finite.
const FARTHEST: f64 = 1e18;

type Lanes<R> = [R; BATCH];

/// A filter's grid of slots.
pub(super) struct Stencil<R> {
    mapping: CoordinateMapping,
    interpolation: Interpolation,
    size: [R; 3],
    scale: [R; 3],
    shift: [R; 3],
    /// How far each corner of a cell is from its first, in slots.
    pub(super) corners: [usize; 8],
}

/// Where a batch of edges falls.
pub(super) struct Taps<R> {
    /// The slot of the first corner.
    pub(super) first: Lanes<R>,
    /// Per corner. The nearest neighbour is always the first.
    pub(super) weights: [Lanes<R>; 8],
}

// Index loops over the lanes become vector instructions; adapters would not inherit the caller's instruction set.
#[allow(clippy::needless_range_loop)]
impl<R: Scalar> Stencil<R> {
    pub(super) fn new(&Geometry { size, scale, shift, mapping, interpolation, .. }: &Geometry) -> Self {
        let strides = [1, size[0], size[0] * size[1]];
        let step = |corner: usize, axis: usize| if size[axis] > 1 { (corner >> axis & 1) * strides[axis] } else { 0 };
        let corners = std::array::from_fn(|corner| (0..3).map(|axis| step(corner, axis)).sum());
        let [size, scale, shift] = [size.map(|len| len as f64), scale, shift].map(|values| values.map(R::of));
        Self { mapping, interpolation, size, scale, shift, corners }
    }

    pub(super) fn interpolates(&self) -> bool {
        self.interpolation != Interpolation::NearestNeighbor
    }

    /// `offsets` are the neighbours' positions less the centres', and `factors` scale each edge's weights.
    #[inline(always)]
    pub(super) fn taps(&self, offsets: &[Lanes<R>; 3], extents: &[Lanes<R>; 3], factors: &Lanes<R>) -> Taps<R> {
        let mut unit = *offsets;
        for axis in 0..3 {
            for lane in 0..BATCH {
                let value = R::of(2.0) * offsets[axis][lane] / extents[axis][lane];
                unit[axis][lane] = value.at_least(R::of(-FARTHEST)).at_most(R::of(FARTHEST));
            }
        }
        let [x, y, z] = &mut unit;
        match self.mapping {
            CoordinateMapping::Identity => {}
            CoordinateMapping::BallToCubeRadial => {
                for lane in 0..BATCH {
                    [x[lane], y[lane], z[lane]] = radial(x[lane], y[lane], z[lane]);
                }
            }
            CoordinateMapping::BallToCubeVolumePreserving => {
                for lane in 0..BATCH {
                    [x[lane], y[lane], z[lane]] = volume_preserving(x[lane], y[lane], z[lane]);
                }
            }
        }

        let mut taps = Taps { first: [R::zero(); BATCH], weights: [*factors; 8] };
        for axis in [2, 1, 0] {
            let (low, pair) = self.on_axis(axis, &unit[axis]);
            for lane in 0..BATCH {
                taps.first[lane] = taps.first[lane] * self.size[axis] + low[lane];
            }
            for corner in 0..8 {
                for lane in 0..BATCH {
                    taps.weights[corner][lane] *= pair[corner >> axis & 1][lane];
                }
            }
        }
        taps
    }

    /// The lower of the two slots around each mapped coordinate, and the weights of both.
    #[inline(always)]
    fn on_axis(&self, axis: usize, mapped: &Lanes<R>) -> (Lanes<R>, [Lanes<R>; 2]) {
        let (zero, one, last) = (R::zero(), R::one(), self.size[axis] - R::one());
        let (mut place, mut low, mut pair) = (*mapped, [zero; BATCH], [[one; BATCH], [zero; BATCH]]);
        // A faded border is zero from one slot beyond the outer ones.
        let margin = if self.interpolation == Interpolation::LinearBorder { one } else { zero };
        for lane in 0..BATCH {
            let unclamped = mapped[lane] * self.scale[axis] + self.shift[axis];
            place[lane] = unclamped.at_least(zero - margin).at_most(last + margin);
        }
        if self.interpolates() {
            let has_second = last.at_most(one);
            for lane in 0..BATCH {
                low[lane] = place[lane].floor().at_most(last - one).at_least(zero);
                let beyond = place[lane] - low[lane];
                pair[0][lane] = (one - beyond.abs()).at_least(zero);
                pair[1][lane] = (one - (beyond - one).abs()).at_least(zero) * has_second;
            }
        } else {
            for lane in 0..BATCH {
                let floor = place[lane].floor();
                low[lane] = if place[lane] - floor >= R::of(0.5) { floor + one } else { floor };
            }
        }
        (low, pair)
    }
}

#[inline(always)]
fn radial<R: Scalar>(x: R, y: R, z: R) -> [R; 3] {
    let longest = x.abs().at_least(y.abs()).at_least(z.abs());
    let stretch = (x * x + y * y + z * z).sqrt() / longest;
    let stretch = if longest < R::of(1e-8) { R::zero() } else { stretch };
    [x * stretch, y * stretch, z * stretch]
}

/// From the ball to a cylinder along z, then from each of its discs to a square.
fn volume_preserving<R: Scalar>(x: R, y: R, z: R) -> [R; 3] {
    let (flat, tiny) = (x * x + y * y, R::of(1e-12));
    if flat + z * z < tiny {
        return [R::zero(); 3];
    }
    let length = (flat + z * z).sqrt();
    let (stretch, height) = if R::of(1.25) * z * z > flat {
        ((R::of(3.0) * length / (length + z.abs())).sqrt(), length.copysign(z))
    } else {
        (length / flat.sqrt(), R::of(1.5) * z)
    };
    let (a, b) = (x * stretch, y * stretch);
    if a * a + b * b < tiny {
        return [R::zero(), R::zero(), height];
    }
    let square = |major: R, minor: R| {
        let side = (a * a + b * b).sqrt().copysign(major);
        (side, side * (minor / major).atan() / R::of(FRAC_PI_4))
    };
    if b.abs() <= a.abs() {
        let (x, y) = square(a, b);
        [x, y, height]
    } else {
        let (y, x) = square(b, a);
        [x, y, height]
    }
}
