//! Cutting a set of points into overlapping parts.

use crate::cloud::bounds;
use crate::vector::Vector;

/// The positions of a cloud, in metres.
#[derive(Clone, Copy)]
pub struct Metres<'a> {
    pub positions: &'a [Vector],
    /// Metres per unit on each axis.
    pub scale: Vector,
}

impl Metres<'_> {
    pub fn at(self, point: u32) -> Vector {
        let position = self.positions[point as usize];
        [0, 1, 2].map(|axis| position[axis] * self.scale[axis])
    }

    pub fn of(self, points: &[u32]) -> impl Iterator<Item = Vector> + Clone {
        points.iter().map(move |&point| self.at(point))
    }
}

/// Some points of a cloud, and others that surround them.
#[derive(Clone, Default)]
pub struct Region {
    pub own: Vec<u32>,
    pub context: Vec<u32>,
}

/// Where to cut a region.
#[derive(Clone, Copy)]
pub struct Cut {
    axis: usize,
    /// The number of points before it.
    count: usize,
}

/// Which points surround a part.
#[derive(Clone, Copy)]
pub struct Surroundings {
    /// In metres, along each axis.
    pub reach: Vector,
    /// They are thinned to this many, or to as many as the part has.
    pub most: usize,
}

impl Region {
    /// The size of the box around its own points, if it has any.
    pub fn extent(&self, metres: Metres) -> Option<Vector> {
        bounds(metres.of(&self.own)).map(|[min, max]| [0, 1, 2].map(|axis| max[axis] - min[axis]))
    }

    /// Halfway along an axis on which its points differ.
    pub fn middle(&self, metres: Metres, axis: usize) -> Cut {
        let [min, max] = bounds(metres.of(&self.own)).unwrap_or_default();
        let middle = min[axis].midpoint(max[axis]);
        Cut { axis, count: metres.of(&self.own).filter(|position| position[axis] < middle).count() }
    }

    /// A cut towards parts of even size, unless it has no more than `most` points. Whole columns stay together.
    pub fn share(&self, extent: Vector, most: usize) -> Option<Cut> {
        let parts = self.own.len().div_ceil(most);
        (parts > 1).then(|| Cut { axis: longer_side(extent), count: self.own.len() / parts * (parts / 2) })
    }

    /// The far part, then the near one, as a stack takes them.
    pub fn split(mut self, metres: Metres, Cut { axis, count }: Cut, around: Surroundings) -> [Self; 2] {
        let along = |point: u32| metres.at(point)[axis];
        self.own.select_nth_unstable_by(count, |&a, &b| along(a).total_cmp(&along(b)).then(a.cmp(&b)));
        let (low, high) = self.own.split_at(count);
        [[high, low], [low, high]].map(|[own, other]| Self::among(metres, own, &[other, &self.context], around))
    }

    /// The region of `own`, whose context is those `others` that are near.
    pub fn among(metres: Metres, own: &[u32], others: &[&[u32]], Surroundings { reach, most }: Surroundings) -> Self {
        let [min, max] = bounds(metres.of(own)).unwrap_or_default();
        let is_near = |&point: &u32| {
            let position = metres.at(point);
            (0..3).all(|axis| (min[axis] - reach[axis]..=max[axis] + reach[axis]).contains(&position[axis]))
        };
        let mut context: Vec<u32> = others.iter().copied().flatten().copied().filter(is_near).collect();
        // In a very dense scan the margin would take in everything, for every part. A sample of it is enough.
        let most = own.len().max(most);
        if context.len() > most {
            context.sort_unstable();
            context = (0..most).map(|k| context[k * context.len() / most]).collect();
        }
        Self { own: own.to_vec(), context }
    }
}

/// The axis, x or y.
pub fn longer_side(extent: Vector) -> usize {
    usize::from(extent[1] > extent[0])
}
