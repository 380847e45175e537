//! How positions become the 32-bit integers of a LAS file.

use crate::cloud::{are_strays, is_finite};
use crate::error::ensure;
use crate::{PointCloud, Result};

pub struct Grid {
    pub scale: f64,
    pub offset: [f64; 3],
}

impl Grid {
    /// The most that a position moves when it is written.
    pub const ROUNDING: f64 = 0.000_501;

    /// The finest grid, from a millionth to a thousandth of a unit, that covers the cloud. Failing that, one of
    /// hundredths if the points lie on it anyway, or else one that covers all but some strays.
    pub fn covering(cloud: &PointCloud) -> Result<Self> {
        let finite = || cloud.positions().iter().copied().filter(is_finite);
        let [min, max] = cloud.bounds().unwrap_or_default();
        let offset = [0, 1, 2].map(|axis| min[axis].midpoint(max[axis]).round());
        let is_exact = |grid: &Self| finite().all(|p| grid.snap(p).iter().zip(p).all(|(a, b)| (a - b).abs() < 1e-6));
        let mut grids = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2].into_iter().map(|scale| Self { scale, offset });
        if let Some(grid) = grids.find(|g| g.holds(min) && g.holds(max) && (g.scale <= 1e-3 || is_exact(g))) {
            return Ok(grid);
        }
        let median = |axis: usize| {
            let mut values: Vec<f64> = finite().map(|position| position[axis]).collect();
            let middle = values.len() / 2;
            values.select_nth_unstable_by(middle, f64::total_cmp).1.round()
        };
        let grid = Self { scale: 1e-3, offset: [0, 1, 2].map(median) };
        let far = finite().filter(|&position| !grid.holds(position)).count();
        ensure!(are_strays(far, finite().count()), "LAS cannot hold points this far apart: write PLY, PCD or csv");
        Ok(grid)
    }

    /// The points that have a place on the grid.
    pub fn held(&self, cloud: &PointCloud) -> Vec<usize> {
        (0..cloud.len()).filter(|&point| self.holds(cloud.positions()[point])).collect()
    }

    pub fn check_holds_all(&self, cloud: &PointCloud) -> Result<()> {
        let lost = cloud.positions().iter().filter(|&&position| !self.holds(position)).count();
        ensure!(lost == 0, "LAS cannot hold {}: write PLY, PCD or csv", Self::name_unheld(lost));
        Ok(())
    }

    pub(super) fn name_unheld(count: usize) -> String {
        format!("the {count} points whose position is not finite or is far from the rest")
    }

    pub(super) fn steps(&self, position: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|axis| ((position[axis] - self.offset[axis]) / self.scale).round())
    }

    pub(super) fn snap(&self, position: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|axis| self.steps(position)[axis] * self.scale + self.offset[axis])
    }

    fn holds(&self, position: [f64; 3]) -> bool {
        self.steps(position).iter().all(|steps| steps.abs() <= f64::from(i32::MAX))
    }
}

/// The decimals that it takes to spell any whole multiple of `scale` plus `offset`.
pub fn decimals(scale: f64, offset: f64) -> usize {
    let of = |value: f64| value.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
    of(scale).max(of(offset))
}

/// A value that has no more than these decimals, without the error that computing it left in its last bits.
pub fn on_grid(value: f64, decimals: usize) -> f64 {
    let factor = 10f64.powi(decimals as i32);
    // Beyond this, the product is itself too coarse to round.
    if decimals <= 15 && (value * factor).abs() < 1e15 { (value * factor).round() / factor } else { value }
}
