//! Between positions in metres and the cells of rasters.

use super::PHASE;
use super::raster::Raster;
use crate::cloud::bounds;
use crate::vector::Vector;

pub struct Grid {
    /// The corner of the first cell, and a typical height, so that what is left fits f32.
    origin: Vector,
    pub cell: f64,
    size: [usize; 2],
}

/// A position in a grid.
#[derive(Clone, Copy)]
pub struct Place {
    /// In cells, from the centre of the first.
    pub at: [f32; 2],
    pub cell: usize,
    /// Metres above the grid's origin.
    pub z: f32,
}

impl Place {
    /// The same, with its height counted from a surface.
    #[inline]
    pub fn above(self, surface: &Raster) -> Self {
        Self { z: self.z - surface.sample(self.at), ..self }
    }
}

impl Grid {
    pub fn covering(positions: impl Iterator<Item = Vector> + Clone, cell: f64) -> Self {
        let [min, max] = bounds(positions.clone()).unwrap_or_default();
        let [x, y] = [0, 1].map(|axis| ((min[axis] + PHASE) / cell).floor() * cell - PHASE);
        let mut heights: Vec<f64> = positions.step_by(64).map(|position| position[2]).collect();
        heights.sort_unstable_by(f64::total_cmp);
        let origin = [x, y, heights.get(heights.len() / 2).map_or(0.0, |z| z.round())];
        Self { origin, cell, size: [0, 1].map(|axis| ((max[axis] - origin[axis]) / cell) as usize + 1) }
    }

    #[inline]
    pub fn place(&self, position: Vector) -> Place {
        let cells = [0, 1].map(|axis| (position[axis] - self.origin[axis]) / self.cell);
        let [column, row] = [0, 1].map(|axis| (cells[axis] as usize).min(self.size[axis] - 1));
        let z = (position[2] - self.origin[2]) as f32;
        Place { at: cells.map(|cells| cells as f32 - 0.5), cell: row * self.size[0] + column, z }
    }

    /// The least height in each cell.
    pub fn lowest(&self, places: impl Iterator<Item = Place>) -> Raster {
        let mut lowest = Raster::filled(self.size, f32::NAN);
        places.for_each(|place| lowest.values[place.cell] = lowest.values[place.cell].min(place.z));
        lowest
    }

    /// The mean height in each cell.
    pub fn mean(&self, places: impl Iterator<Item = Place>) -> Raster {
        let mut sums = vec![(0.0, 0.0); self.size[0] * self.size[1]];
        places.for_each(|place| sums[place.cell] = (sums[place.cell].0 + f64::from(place.z), sums[place.cell].1 + 1.0));
        Raster { size: self.size, values: sums.into_iter().map(|(sum, count)| (sum / count) as f32).collect() }
    }
}
