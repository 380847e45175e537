//! A first guess at which of a raster's lowest points are ground, for a network to improve on.
//!
//! Objects are what ever wider openings take away, as in Pingel, Clarke and McBride's morphological filter. Wide ones
//! must also stand on ledges, which spares ridges and lets the windows grow to the size of a hall.

use std::collections::VecDeque;

use super::ledges::Ledges;
use super::raster::{Raster, around};

/// Half the sides of the openings, in cells. They end at the first that reaches `WIDEST` metres.
const REACHES: [usize; 13] = [1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32, 44, 60];
const WIDEST: f32 = 60.0;
/// The half-widths, in metres, from which an object needs ledges on so many of its eight sides.
const SIDES: [(f32, f32); 2] = [(18.0, 5.0), (5.0, 2.0)];
/// A step that can be walked is no higher than this many metres, and this many for each metre across.
const WALKABLE: [f32; 2] = [0.1, 0.15];

pub struct Ground {
    /// The lowest points that no opening took for an object.
    pub sure: Raster,
    /// Those, and all that can be walked onto from them, such as terraces and ramps.
    pub likely: Raster,
    /// All of them but outliers.
    pub lowest: Raster,
    /// The widest opening.
    pub base: Raster,
    pub ledges: Ledges,
}

impl Ground {
    /// `cell` is in metres.
    pub fn under(lowest: &Raster, cell: f32) -> Self {
        let lowest = without_loners(&without_pinholes(lowest, cell), cell);
        let covered = lowest.spread(1, f32::min);
        let ledges = Ledges::of(&lowest.opened(2, &covered).only_on(&covered), cell);
        let (mut sure, mut base) = (lowest.clone(), lowest.clone());
        let (mut eroded, mut reached) = (lowest.clone(), 0);
        for reach in REACHES {
            (eroded, reached) = (eroded.spread(reach - reached, f32::min), reach);
            let (opened, metres) = (eroded.only_on(&covered).spread(reach, f32::max), reach as f32 * cell);
            let least_drop = (0.1 + 0.15 * metres).min(3.0);
            let least_sides = SIDES.into_iter().find(|&(from, _)| metres > from).map_or(0.0, |(_, sides)| sides);
            for (index, z) in sure.values.iter_mut().enumerate() {
                if base.values[index] - opened.values[index] > least_drop && ledges.sides.values[index] >= least_sides {
                    *z = f32::NAN;
                }
            }
            base = opened;
            if metres >= WIDEST {
                break;
            }
        }
        Self { likely: grown(&sure, &lowest, cell), sure, lowest, base, ledges }
    }
}

fn grown(sure: &Raster, lowest: &Raster, cell: f32) -> Raster {
    let (mut ground, columns, around) = (sure.clone(), sure.size[0], around(1));
    let mut pending: VecDeque<usize> = (0..sure.values.len()).filter(|&index| !sure.values[index].is_nan()).collect();
    while let Some(index) = pending.pop_front() {
        for &(dx, dy, distance) in &around {
            let (x, y) = ((index % columns) as isize + dx, (index / columns) as isize + dy);
            let step = (lowest.get(x, y) - lowest.values[index]).abs();
            if step <= WALKABLE[0] + WALKABLE[1] * cell * distance && ground.get(x, y).is_nan() {
                let next = y as usize * columns + x as usize;
                ground.values[next] = lowest.values[next];
                pending.push_back(next);
            }
        }
    }
    ground
}

/// Empties the cells that lie far below a smooth surface. No pulse gets through one, and where such outliers are many,
/// they keep each other company.
fn without_pinholes(lowest: &Raster, cell: f32) -> Raster {
    const DEPTH: f32 = 2.0;
    /// Of the eight cells around.
    const SMOOTH: usize = 6;
    let (around, roughness) = (around(1), WALKABLE[0] + WALKABLE[1] * cell);
    Raster::from_fn(lowest.size, |x, y| {
        let z = lowest.get(x, y);
        let above = around.iter().map(|&(dx, dy, _)| lowest.get(x + dx, y + dy)).filter(|&other| other > z + DEPTH);
        let is_smooth = |level: f32| above.clone().filter(|other| (other - level).abs() <= roughness).count() >= SMOOTH;
        if above.clone().any(is_smooth) { f32::NAN } else { z }
    })
}

/// Empties the cells that have next to no others at their height around them, such as those of outliers.
fn without_loners(lowest: &Raster, cell: f32) -> Raster {
    const COMPANY: usize = 3;
    let around = around(10);
    Raster::from_fn(lowest.size, |x, y| {
        let z = lowest.get(x, y);
        let mut alike = around
            .iter()
            .filter(|&&(dx, dy, distance)| (lowest.get(x + dx, y + dy) - z).abs() <= 0.5 + 0.1 * cell * distance);
        if !z.is_nan() && alike.nth(COMPANY - 1).is_some() { z } else { f32::NAN }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_at_one_depth_are_no_ground_but_gaps_in_a_canopy_are() {
        let is_deep = |x: isize, y: isize| x % 4 == 1 && y % 4 == 1;
        let under = |top: fn(isize, isize) -> f32| {
            Ground::under(&Raster::from_fn([20, 20], |x, y| if is_deep(x, y) { 0.0 } else { top(x, y) }), 1.0).likely
        };
        assert!(under(|_, _| 15.0).get(9, 9).is_nan());
        assert_eq!(under(|x, y| 15.0 + ((x * 3 + y * 5) % 7) as f32).get(9, 9), 0.0);
    }
}
