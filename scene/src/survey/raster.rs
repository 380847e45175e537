//! Heights on a grid. NaN marks a cell without one.

use rayon::prelude::*;

#[derive(Clone)]
pub struct Raster {
    /// Columns and rows.
    pub size: [usize; 2],
    pub values: Vec<f32>,
}

impl Raster {
    pub fn filled(size: [usize; 2], value: f32) -> Self {
        Self { size, values: vec![value; size[0] * size[1]] }
    }

    pub fn from_fn(size: [usize; 2], value: impl Fn(isize, isize) -> f32 + Sync) -> Self {
        let mut raster = Self::filled(size, 0.0);
        raster.values.par_chunks_mut(size[0]).enumerate().with_min_len(32).for_each(|(y, row)| {
            row.iter_mut().enumerate().for_each(|(x, cell)| *cell = value(x as isize, y as isize));
        });
        raster
    }

    pub fn zip(&self, other: &Self, join: impl Fn(f32, f32) -> f32) -> Self {
        Self { size: self.size, values: self.values.iter().zip(&other.values).map(|(&a, &b)| join(a, b)).collect() }
    }

    /// NaN beyond the edge.
    pub fn get(&self, x: isize, y: isize) -> f32 {
        let is_inside = (x as usize) < self.size[0] && (y as usize) < self.size[1];
        if is_inside { self.values[y as usize * self.size[0] + x as usize] } else { f32::NAN }
    }

    /// The nearest cell.
    #[inline]
    pub fn clamped(&self, x: isize, y: isize) -> f32 {
        let [x, y] = [(x.max(0) as usize).min(self.size[0] - 1), (y.max(0) as usize).min(self.size[1] - 1)];
        self.values[y * self.size[0] + x]
    }

    /// Bilinear between the centres of cells, and on beyond the outer ones.
    #[inline]
    pub fn sample(&self, [x, y]: [f32; 2]) -> f32 {
        let [left, top] =
            [(x, 0), (y, 1)].map(|(at, axis)| (at as usize).min(self.size[axis].saturating_sub(2)) as isize);
        let blend = |a: f32, b: f32, share: f32| a + (b - a) * share;
        let along = |row| blend(self.clamped(left, row), self.clamped(left + 1, row), x - left as f32);
        blend(along(top), along(top + 1), y - top as f32)
    }

    /// The least or the greatest value within `reach` cells. `pick` passes over NaN, as `f32::min` does.
    pub fn spread(&self, reach: usize, pick: impl Fn(f32, f32) -> f32 + Sync) -> Self {
        let (mut spread, mut covered) = (self.clone(), 0);
        while covered < reach {
            let step = (2 * covered + 1).min(reach - covered);
            for [dx, dy] in [[step as isize, 0], [0, step as isize]] {
                let at = |x, y| spread.clamped(x, y);
                spread = Self::from_fn(self.size, |x, y| pick(pick(at(x - dx, y - dy), at(x, y)), at(x + dx, y + dy)));
            }
            covered += step;
        }
        spread
    }

    /// Without the cells that are empty in `other`.
    pub fn only_on(&self, other: &Self) -> Self {
        self.zip(other, |z, other| if other.is_nan() { f32::NAN } else { z })
    }

    /// Without whatever a window of this reach does not fit under. Windows are centred on `covered` cells, since those
    /// beyond the data would keep all that stands at its edge.
    pub fn opened(&self, reach: usize, covered: &Self) -> Self {
        self.spread(reach, f32::min).only_on(covered).spread(reach, f32::max)
    }

    /// The mean within `reach` cells.
    pub fn blurred(&self, reach: isize) -> Self {
        let along = |raster: &Self, [dx, dy]: [isize; 2]| {
            let sum = |x, y| (-reach..=reach).map(|k| raster.clamped(x + k * dx, y + k * dy)).sum::<f32>();
            Self::from_fn(self.size, |x, y| sum(x, y) / (2 * reach + 1) as f32)
        };
        along(&along(self, [1, 0]), [0, 1])
    }

    /// With a smooth membrane over each gap, from a raster of half the size.
    pub fn without_gaps(&self) -> Self {
        if self.values.len() == 1 {
            return self.zip(self, |value, _| if value.is_nan() { 0.0 } else { value });
        }
        let coarse = Self::from_fn(self.size.map(|side| side.div_ceil(2)), |x, y| {
            let known =
                [0, 1, 2, 3].map(|k| self.get(2 * x + k % 2, 2 * y + k / 2)).into_iter().filter(|z| !z.is_nan());
            known.clone().sum::<f32>() / known.count() as f32
        });
        let coarse = coarse.without_gaps();
        let guessed = self.or_else(|x, y| coarse.sample([x, y].map(|at| at as f32 / 2.0 - 0.25)));
        (0..4).fold(guessed, |guessed, _| self.or_else(|x, y| guessed.mean_beside(x, y)))
    }

    /// The mean of a cell's four neighbours.
    pub fn mean_beside(&self, x: isize, y: isize) -> f32 {
        (self.clamped(x - 1, y) + self.clamped(x + 1, y) + self.clamped(x, y - 1) + self.clamped(x, y + 1)) / 4.0
    }

    /// A plane through zero with the median slope, which walls and trees do not move.
    pub fn tilt(&self) -> Self {
        const LAG: isize = 5;
        let [along, across] = [[LAG, 0], [0, LAG]].map(|[dx, dy]| {
            let mut rises = Self::from_fn(self.size, |x, y| self.get(x + dx, y + dy) - self.get(x, y)).values;
            rises.retain(|rise| !rise.is_nan());
            let middle = rises.len() / 2;
            if middle < 10 { 0.0 } else { *rises.select_nth_unstable_by(middle, f32::total_cmp).1 / LAG as f32 }
        });
        Self::from_fn(self.size, |x, y| along * x as f32 + across * y as f32)
    }

    fn or_else(&self, guess: impl Fn(isize, isize) -> f32 + Sync) -> Self {
        Self::from_fn(self.size, |x, y| Some(self.get(x, y)).filter(|z| !z.is_nan()).unwrap_or_else(|| guess(x, y)))
    }
}

/// The ways to the other cells within `reach`, with their lengths, the nearest first.
pub fn around(reach: isize) -> Vec<(isize, isize, f32)> {
    let mut ways: Vec<_> = (-reach..=reach).flat_map(|dx| (-reach..=reach).map(move |dy| (dx, dy))).collect();
    ways.sort_by_key(|(dx, dy)| dx * dx + dy * dy);
    ways[1..].iter().map(|&(dx, dy)| (dx, dy, ((dx * dx + dy * dy) as f32).sqrt())).collect()
}

#[cfg(test)]
mod tests {
    use super::Raster;

    #[test]
    fn spreading_is_the_extreme_of_each_window() {
        let raster =
            Raster::from_fn([23, 9], |x, y| if (x + y) % 5 == 0 { f32::NAN } else { ((x * 37 + y * 91) % 53) as f32 });
        for reach in [1, 2, 6, 14isize] {
            let window =
                |x, y| (0..(2 * reach + 1).pow(2)).map(move |k| [x + k % (2 * reach + 1), y + k / (2 * reach + 1)]);
            let least = |x, y| window(x - reach, y - reach).map(|[x, y]| raster.get(x, y)).fold(f32::NAN, f32::min);
            assert_eq!(raster.spread(reach as usize, f32::min).values, Raster::from_fn(raster.size, least).values);
        }
    }
}
