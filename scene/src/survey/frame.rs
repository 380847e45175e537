//! The space in which a network sees a district, and what its terrain says about each point.

use rayon::prelude::*;

use super::grid::{Grid, Place};
use super::ground::Ground;
use super::ledges::Ledges;
use super::raster::Raster;
use super::{District, PHASE};
use crate::Config;
use crate::regions::Metres;
use crate::vector::Vector;

pub const TERRAIN_CHANNELS: usize = 12;
/// Metres below the ground from which a point would spoil the windows of its neighbours.
const PIT_DEPTH: f32 = 1.5;

pub struct Frame {
    grid: Grid,
    /// The terrain without its detail.
    trend: Raster,
    /// Heights over the trend: the likely and the sure ground, and openings from narrow to wide.
    surfaces: [Raster; 2],
    openings: [Raster; 4],
    ledges: Ledges,
    /// How far the lowest points lie from their neighbours.
    roughness: Raster,
    scale: f64,
    /// Where the trend lies, if it is levelled: inside a layer of voxels, rather than between two.
    level: Option<f64>,
}

/// Points in the network's space.
pub struct Placed {
    pub positions: Vec<Vector>,
    /// The same, with those far below the ground lifted onto it.
    pub without_pits: Vec<Vector>,
}

impl Frame {
    pub fn new(metres: Metres, district: &District, config: &Config) -> Self {
        let grid = district.grid(metres);
        let (places, cell) = (district.positions(metres).map(|position| grid.place(position)), grid.cell as f32);
        let lowest = grid.lowest(places.clone());
        let tilt = lowest.tilt();
        let ground = Ground::under(&lowest.zip(&tilt, |z, tilt| z - tilt), cell);
        let bend = ground.likely.without_gaps().blurred(3).blurred(3);
        let trend = bend.zip(&tilt, |bend, tilt| bend + tilt);
        // On a slope, the lowest point of a cell lies at its edge. Over the trend it stands for the whole cell.
        let lowest = grid.lowest(places.map(|place| place.above(&trend))).only_on(&ground.lowest);
        let (covered, whole) = (lowest.spread(1, f32::min), lowest.without_gaps());
        let [narrow, middle, wide] = [1, 3, 10].map(|reach| lowest.opened(reach, &covered));
        let roughness = Raster::from_fn(whole.size, |x, y| (whole.get(x, y) - whole.mean_beside(x, y)).abs().min(1.0));
        Self {
            grid,
            trend,
            surfaces: [ground.likely, ground.sure].map(|cells| lowest.only_on(&cells).without_gaps()),
            openings: [narrow, middle, wide, ground.base.zip(&bend, |base, bend| base - bend)],
            ledges: ground.ledges,
            roughness: roughness.blurred(1),
            scale: district.scale,
            level: config.survey.level.then_some(0.3 * config.voxel_size),
        }
    }

    pub fn scale(&self) -> f64 {
        self.scale
    }

    pub fn place(&self, metres: &[Vector]) -> Placed {
        let both = |&position: &Vector| {
            let place = self.grid.place(position).above(&self.trend);
            let [x, y, z] = position.map(|value| (value + PHASE) / self.scale);
            let z = self.level.map_or(z, |level| f64::from(place.z) / self.scale + level);
            let depth = -place.above(&self.surfaces[0]).z;
            ([x, y, z], [x, y, if depth > PIT_DEPTH { z + f64::from(depth) / self.scale } else { z }])
        };
        let (positions, without_pits) = metres.par_iter().with_min_len(4096).map(both).unzip();
        Placed { positions, without_pits }
    }

    /// The channels of [`Feature::Terrain`](crate::config::Feature::Terrain).
    pub fn channels(&self, metres: &[Vector]) -> Vec<Vec<f32>> {
        let row = |&position: &Vector| self.row(self.grid.place(position).above(&self.trend));
        let rows: Vec<_> = metres.par_iter().with_min_len(4096).map(row).collect();
        (0..TERRAIN_CHANNELS).map(|channel| rows.iter().map(|row| row[channel]).collect()).collect()
    }

    fn row(&self, place: Place) -> [f32; TERRAIN_CHANNELS] {
        let Self { surfaces: [likely, sure], openings, ledges, roughness, .. } = self;
        let in_cell = |raster: &Raster| raster.values[place.cell];
        let over_opening = |index: usize| compressed(place.z - in_cell(&openings[index]), 0.1);
        let [x, y] = place.at.map(|at| (at + 0.5) as isize);
        let rise = |dx: isize, dy: isize| self.trend.clamped(x + dx, y + dy) - self.trend.clamped(x - dx, y - dy);
        let slope = (rise(1, 0).powi(2) + rise(0, 1).powi(2)).sqrt() / (2.0 * self.grid.cell as f32);
        [
            compressed(place.above(likely).z, 0.05),
            compressed(place.above(sure).z, 0.05),
            over_opening(0),
            over_opening(1),
            over_opening(2),
            over_opening(3),
            in_cell(&ledges.sides) / 4.0,
            compressed(in_cell(&ledges.least), 0.5),
            compressed(in_cell(&ledges.both_sides), 0.5),
            compressed(in_cell(roughness), 0.01),
            slope.min(2.0),
            (self.scale as f32).ln(),
        ]
    }
}

/// Metres on a scale that is linear up to `detail`, and logarithmic beyond.
fn compressed(metres: f32, detail: f32) -> f32 {
    ((metres.abs().clamp(0.0, 100.0) / detail + 1.0).ln() / 2.5).copysign(metres)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Model;
    use crate::regions::Region;
    use crate::survey::Districts;

    #[test]
    fn the_ground_passes_under_a_hall_and_over_a_ridge_and_an_outlier() {
        let land = |x: f64, y: f64| 0.6 * x - 0.4 * (y - 200.0).abs().min(30.0);
        let is_hall = |x: f64, y: f64| (30.0..130.0).contains(&x) && (30.0..130.0).contains(&y);
        let at = |x: f64, y: f64| [x, y, land(x, y) + if is_hall(x, y) { 6.0 } else { 0.0 }];
        let mut positions: Vec<Vector> =
            (0..320 * 500).map(|k| at(f64::from(k % 320) / 2.0, f64::from(k / 320) / 2.0)).collect();
        positions.push([15.0, 80.0, land(15.0, 80.0) - 12.0]);
        let (metres, config) =
            (Metres { positions: &positions, scale: [1.0; 3] }, Model::built_in().unwrap().config().clone());
        let all = Region { own: (0..positions.len() as u32).collect(), context: Vec::new() };
        let frame = Frame::new(metres, &Districts::new(metres, all, &config).next().unwrap(), &config);
        for (x, y, expected) in [(80.0, 80.0, 6.0), (15.0, 80.5, 0.0), (80.0, 200.0, 0.0), (159.0, 10.0, 0.0)] {
            let height = frame.grid.place(at(x, y)).above(&frame.trend).above(&frame.surfaces[0]).z;
            assert!((height - expected).abs() < 0.5, "({x}, {y}) is {height} m above the ground");
        }
    }
}
