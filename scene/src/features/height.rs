//! Heights relative to the extremes in a square around each point.

use super::cells::Cells;

/// Windows are five cells wide, or three where cells would otherwise be smaller than this and mostly empty.
const SMALLEST_FINE_CELL: f64 = 0.5;

pub fn above_lowest(positions: &[[f64; 3]], window: f64) -> Vec<f32> {
    let raster = Raster::new(positions, window);
    raster.distances(&raster.filter(&raster.extremes(f64::min), f64::min))
}

/// The terrain is the morphological opening of the lowest points: a minimum filter, then a maximum filter.
pub fn above_terrain(positions: &[[f64; 3]], window: f64) -> Vec<f32> {
    let raster = Raster::new(positions, window);
    raster.distances(&raster.filter(&raster.filter(&raster.extremes(f64::min), f64::min), f64::max))
}

pub fn below_highest(positions: &[[f64; 3]], window: f64) -> Vec<f32> {
    let raster = Raster::new(positions, window);
    raster.distances(&raster.filter(&raster.extremes(f64::max), f64::max))
}

struct Raster<'a> {
    positions: &'a [[f64; 3]],
    cells: Cells<2>,
    reach: i64,
}

impl<'a> Raster<'a> {
    fn new(positions: &'a [[f64; 3]], window: f64) -> Self {
        let reach = if window / 5.0 < SMALLEST_FINE_CELL { 1 } else { 2 };
        Self { positions, cells: Cells::new(positions, window / (2 * reach + 1) as f64), reach }
    }

    /// The lowest or highest z in each cell. Both `min` and `max` pass over the NaN that they start from.
    fn extremes(&self, pick: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let mut extremes = vec![f64::NAN; self.cells.keys.len()];
        for (position, &cell) in self.positions.iter().zip(&self.cells.of_point) {
            extremes[cell as usize] = pick(extremes[cell as usize], position[2]);
        }
        extremes
    }

    fn filter(&self, values: &[f64], pick: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let picked = |&key| self.cells.around(key, self.reach).map(|cell| values[cell]).fold(f64::NAN, &pick);
        self.cells.keys.iter().map(picked).collect()
    }

    /// On a scale that resolves centimetres near the surface, and stops at 40 m so that noise stays in range.
    fn distances(&self, surface: &[f64]) -> Vec<f32> {
        let distance = |(position, &cell): (&[f64; 3], &u32)| (position[2] - surface[cell as usize]).abs() as f32;
        self.positions.iter().zip(&self.cells.of_point).map(distance).map(|d| (d.min(40.0) + 0.05).ln() / 2.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terrain_follows_a_slope_and_passes_under_a_box() {
        let mut positions: Vec<[f64; 3]> = (0..60).map(|x| [x as f64 + 0.5, 0.5, 0.2 * x as f64]).collect();
        positions[40][2] += 2.0;
        positions.push([9e8, -9e8, -9e8]);
        let metres = |values: Vec<f32>, point: usize| (2.0 * values[point]).exp() - 0.05;
        assert!((metres(above_lowest(&positions, 5.0), 20) - 0.4).abs() < 1e-4);
        assert!((metres(below_highest(&positions, 5.0), 20) - 0.4).abs() < 1e-4);
        assert!(metres(above_terrain(&positions, 5.0), 20).abs() < 1e-4);
        assert!((metres(above_terrain(&positions, 5.0), 40) - 1.8).abs() < 1e-4);
    }
}
