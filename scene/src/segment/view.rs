//! The turned views that a prediction is averaged over.

use std::f64::consts::{GOLDEN_RATIO, TAU};

/// View 0 is the cloud as it is. The others are turned about the origin, which all blocks share, and lifted by part of
/// a voxel. Golden-ratio steps keep any two from meeting the grid in the same way.
pub struct View {
    sin: f64,
    cos: f64,
    lift: f64,
}

impl View {
    pub fn new(number: usize, voxel_size: f64) -> Self {
        let share = (number as f64 * GOLDEN_RATIO).fract();
        let (sin, cos) = (share * TAU).sin_cos();
        Self { sin, cos, lift: share * voxel_size }
    }

    pub fn place(&self, [x, y, z]: [f64; 3]) -> [f64; 3] {
        [x * self.cos - y * self.sin, x * self.sin + y * self.cos, z + self.lift]
    }

    /// Turns a direction, whose x and y are at these places of a row, into the view.
    pub fn turn(&self, row: &mut [f32], [x, y]: [usize; 2]) {
        let turned = self.place([row[x].into(), row[y].into(), 0.0]);
        (row[x], row[y]) = (turned[0] as f32, turned[1] as f32);
    }

    pub fn inverse(&self) -> Self {
        Self { sin: -self.sin, cos: self.cos, lift: -self.lift }
    }
}
