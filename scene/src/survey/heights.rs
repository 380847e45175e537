//! Heights above the points that are known to be ground.

use super::District;
use super::grid::Grid;
use super::raster::{Raster, around};
use crate::regions::Metres;
use crate::vector::Vector;

/// A terrain model.
pub struct Surface {
    grid: Grid,
    heights: Raster,
    /// The height in each cell below which no ground can be, where there is a point below it.
    floor: Raster,
}

impl Surface {
    /// Through those points of a district that are ground, if there are any.
    pub fn new(metres: Metres, district: &District, is_ground: impl Fn(u32) -> bool) -> Option<Self> {
        let (grid, region) = (district.grid(metres), &district.region);
        let ground = region.own.iter().chain(&region.context).filter(|&&point| is_ground(point));
        let mut places: Vec<_> = ground.map(|&point| grid.place(metres.at(point))).collect();
        places.first()?;
        let tilt = grid.mean(places.iter().copied()).tilt();
        let floor = floor(&grid.lowest(places.iter().map(|place| place.above(&tilt))), grid.cell as f32)
            .zip(&tilt, |z, tilt| z + tilt);
        places.retain(|place| floor.values[place.cell].is_nan() || place.z >= floor.values[place.cell]);
        // Points do not lie at the centres of their cells, which matters less with each slope that is taken out.
        let refined = |surface: Raster, blur| {
            let rest = grid.mean(places.iter().map(|place| place.above(&surface))).without_gaps();
            surface.zip(&rest.blurred(blur), |z, rest| z + rest)
        };
        let heights = [1, 0].into_iter().fold(tilt, refined);
        Some(Self { grid, heights, floor })
    }

    /// In metres.
    pub fn height_of(&self, position: Vector) -> f32 {
        self.grid.place(position).above(&self.heights).z
    }

    /// Whether a point that was taken for ground lies too far under the rest of it.
    pub fn is_pit(&self, position: Vector) -> bool {
        let place = self.grid.place(position);
        place.z < self.floor.values[place.cell]
    }
}

fn floor(lowest: &Raster, cell: f32) -> Raster {
    /// A pit is this many metres deeper than all but a few cells around it, and this many for each metre across.
    const DEPTH: [f32; 2] = [1.8, 0.15];
    const FEW: usize = 2;
    let around = around(4);
    Raster::from_fn(lowest.size, |x, y| {
        let limits =
            around.iter().map(|&(dx, dy, distance)| lowest.get(x + dx, y + dy) - DEPTH[0] - DEPTH[1] * cell * distance);
        let z = lowest.get(x, y);
        if z.is_nan() || limits.clone().filter(|&limit| limit <= z).nth(FEW).is_some() {
            return f32::NAN;
        }
        let mut limits: Vec<f32> = limits.filter(|limit| !limit.is_nan()).collect();
        if limits.len() < 4 * FEW { f32::NAN } else { *limits.select_nth_unstable_by(FEW, f32::total_cmp).1 }
    })
}
