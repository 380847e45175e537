//! Parts of a survey that are small enough for rasters, and have one density each.

use super::density;
use super::grid::Grid;
use crate::Config;
use crate::regions::{Metres, Region, Surroundings, longer_side};
use crate::vector::Vector;

const MOST_POINTS: usize = 4_000_000;
const MOST_CELLS: f64 = 2e6;
/// Rasters that would be emptier than this are cut, so that time follows the points and not the space between them.
const CELLS_PER_POINT: f64 = 16.0;
const FREE_CELLS: f64 = 1e5;
/// Scales come in steps of this power of two, so that adjoining tiles mostly get the same.
const SCALE_STEP: f64 = 0.25;
const LARGEST_SCALE: f64 = 16.0;

pub struct District {
    pub region: Region,
    /// The factor by which the network sees it smaller.
    pub scale: f64,
    /// The side of a raster's cell, in metres.
    cell: f64,
}

impl District {
    /// How far the terrain of a point depends on other points, in metres.
    pub const REACH: f64 = 120.0;

    /// Its own points, then those around it.
    pub fn positions(&self, metres: Metres) -> impl Iterator<Item = Vector> + Clone {
        metres.of(&self.region.own).chain(metres.of(&self.region.context))
    }

    pub(super) fn grid(&self, metres: Metres) -> Grid {
        Grid::covering(self.positions(metres), self.cell)
    }
}

pub struct Districts<'a> {
    metres: Metres<'a>,
    config: &'a Config,
    pending: Vec<Region>,
}

const AROUND: Surroundings =
    Surroundings { reach: [District::REACH, District::REACH, f64::INFINITY], most: 2 * MOST_POINTS };

impl<'a> Districts<'a> {
    pub fn new(metres: Metres<'a>, mut all: Region, config: &'a Config) -> Self {
        if !all.context.is_empty() {
            all = Region::among(metres, &all.own, &[&all.context], AROUND);
        }
        Self { metres, config, pending: vec![all] }
    }

    fn scale_of(&self, points: &[u32]) -> f64 {
        let density = density(self.metres.of(points), points.len());
        let wanted = density.map_or(1.0, |density| (self.config.survey.full_density / density).sqrt());
        ((wanted.clamp(1.0, LARGEST_SCALE).log2() / SCALE_STEP).round() * SCALE_STEP).exp2()
    }
}

impl Iterator for Districts<'_> {
    type Item = District;

    fn next(&mut self) -> Option<District> {
        loop {
            let region = self.pending.pop()?;
            let extent = region.extent(self.metres)?;
            let cut = match region.share(extent, MOST_POINTS) {
                Some(cut) => cut,
                None => {
                    let scale = self.scale_of(&region.own);
                    let cell = (0.35 * scale).max(1.0);
                    let cells: f64 = extent[..2].iter().map(|side| side / cell + 32.0).product();
                    if cells <= MOST_CELLS.min(FREE_CELLS + CELLS_PER_POINT * region.own.len() as f64) {
                        return Some(District { region, scale, cell });
                    }
                    region.middle(self.metres, longer_side(extent))
                }
            };
            self.pending.extend(region.split(self.metres, cut, AROUND));
        }
    }
}
