//! The shapes of land: slopes, hills, ridges, terraces, cliffs, banks and ditches.

use std::f64::consts::TAU;
use std::ops::Range;

use rand::prelude::*;

/// A value of which each doubling is as likely.
pub fn any_size(rng: &mut impl Rng, range: Range<f64>) -> f64 {
    rng.random_range(range.start.ln()..range.end.ln()).exp()
}

/// A height for each place, in metres from the middle of a scene.
pub struct Relief {
    slope: [f64; 2],
    hills: Vec<Hill>,
    terraces: Option<Terraces>,
    breaks: Vec<Break>,
}

/// A sine from -1 to 1 over the plane.
#[derive(Clone, Copy)]
pub struct Wave {
    numbers: [f64; 2],
    phase: f64,
}

impl Wave {
    pub fn draw(rng: &mut impl Rng, length: f64) -> Self {
        let (sin, cos) = rng.random_range(0.0..TAU).sin_cos();
        Self { numbers: [cos, sin].map(|part| part * TAU / length), phase: rng.random_range(0.0..TAU) }
    }

    pub fn at(self, [x, y]: [f64; 2]) -> f64 {
        (self.numbers[0] * x + self.numbers[1] * y + self.phase).sin()
    }
}

struct Hill {
    waves: [Wave; 2],
    height: f64,
    /// With a sharp crest or floor.
    is_creased: bool,
}

struct Terraces {
    rise: f64,
    /// The share of the way that is not level.
    riser: f64,
    /// They lie where this is positive.
    extent: Wave,
}

/// A winding line along which the land steps up and, if it has a `top`, down again.
struct Break {
    normal: [f64; 2],
    offset: f64,
    winding: (Wave, f64),
    height: f64,
    flank: f64,
    top: Option<f64>,
    /// It runs out where this is low.
    extent: Wave,
}

impl Relief {
    /// For a scene of this side, with slopes of about `steepness`.
    pub fn draw(rng: &mut impl Rng, side: f64, steepness: f64) -> Self {
        let ((sin, cos), tilt) = (rng.random_range(0.0..TAU).sin_cos(), steepness * rng.random::<f64>().sqrt());
        let hills = (0..rng.random_range(0..6)).map(|_| {
            let length = any_size(rng, 25.0..600.0);
            let height = rng.random_range(-0.6..0.6) * steepness * length / TAU;
            Hill { waves: [1.0, 2.5].map(|k| Wave::draw(rng, k * length)), height, is_creased: rng.random_bool(0.25) }
        });
        let hills = hills.collect();
        let terraces = rng.random_bool(0.4).then(|| {
            let (rise, riser) = (any_size(rng, 1.0..8.0 + side / 30.0), any_size(rng, 0.02..0.5));
            Terraces { rise, riser, extent: Wave::draw(rng, 1.5 * side) }
        });
        let breaks = if rng.random_bool(0.7) { rng.random_range(1..4 + (side / 40.0) as usize) } else { 0 };
        let breaks = (0..breaks).map(|_| Break::draw(rng, side)).collect();
        Self { slope: [tilt * cos, tilt * sin], hills, terraces, breaks }
    }

    pub fn at(&self, place @ [x, y]: [f64; 2]) -> f64 {
        let hill = |Hill { waves, height, is_creased }: &Hill| {
            let wave = waves[0].at(place);
            height * (0.7 + 0.3 * waves[1].at(place)) * if *is_creased { wave.abs() } else { wave }
        };
        let mut z = self.slope[0] * x + self.slope[1] * y + self.hills.iter().map(hill).sum::<f64>();
        if let Some(Terraces { rise, riser, extent }) = self.terraces {
            let part = (z / rise).rem_euclid(1.0);
            z += (3.0 * extent.at(place) + 1.0).clamp(0.0, 1.0)
                * rise
                * (((part - 0.5) / riser + 0.5).clamp(0.0, 1.0) - part);
        }
        z + self.breaks.iter().map(|line| line.at(place)).sum::<f64>()
    }
}

impl Break {
    fn draw(rng: &mut impl Rng, side: f64) -> Self {
        let ((sin, cos), length) = (rng.random_range(0.0..TAU).sin_cos(), any_size(rng, 30.0..400.0));
        let (top, size) =
            (rng.random_bool(0.5).then(|| any_size(rng, 0.5..25.0)), any_size(rng, 0.8..8.0 + side / 30.0));
        let height = if rng.random() { size } else { -size };
        // What is raised between two upright faces is a wall or a building.
        let flank = size * any_size(rng, if top.is_some() && height > 0.0 { 1.1..3.0 } else { 0.02..2.5 });
        let winding = (Wave::draw(rng, length), length * rng.random_range(-0.1..0.15f64).max(0.0));
        let (offset, run) = (side * rng.random_range(-0.5..0.5), any_size(rng, 120.0..900.0));
        Self { normal: [cos, sin], offset, winding, height, flank, top, extent: Wave::draw(rng, run) }
    }

    fn at(&self, place @ [x, y]: [f64; 2]) -> f64 {
        let across = self.normal[0] * x + self.normal[1] * y - self.offset + self.winding.1 * self.winding.0.at(place);
        let inside = self.top.map_or(across, |top| top / 2.0 + self.flank - across.abs());
        self.height * (inside / self.flank).clamp(0.0, 1.0) * (0.7 + self.extent.at(place)).clamp(0.0, 1.0)
    }
}
