//! A simulated airborne survey of a generated landscape.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};

use super::land::Land;
use super::relief::any_size;
use crate::codes::{GROUND, OTHER, VEGETATION};
use crate::{Field, PointCloud, Units};

/// Land that labelled surveys seldom have, with the standard codes in `classification`: towns on slopes, terraces,
/// quarries, embankments, bridges, and halls up to 120 m wide, at 0.15 to 14 pulses per square metre.
///
/// Each seed gives other land and another sensor. Some have outliers, whose code is 1, and some have intensity or
/// return numbers.
pub fn landscape(seed: u64) -> PointCloud {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (density, has_halls) = (any_size(&mut rng, 0.15..14.0), rng.random_bool(0.25));
    let least_side = if has_halls { rng.random_range(70.0..170.0) } else { 60.0 };
    let side = (any_size(&mut rng, 12_000.0..50_000.0) / density).sqrt().max(least_side);
    let land = Land::draw(&mut rng, side, if has_halls { 1 + (side * side / 4e4) as usize } else { 0 });
    let sensor = Sensor::draw(&mut rng, density);

    // Lines of pulses, which are as regular as this flight happens to be.
    let (stretch, scatter) = (any_size(&mut rng, 1.0..1.8), rng.random_range(0.1..2.0));
    let spacing = [stretch, 1.0 / stretch].map(|factor| factor / density.sqrt());
    let ([lines, pulses], mut echoes) = (spacing.map(|spacing| (side / spacing) as usize), Vec::new());
    for pulse in 0..lines * pulses {
        let indices = [pulse / pulses, pulse % pulses];
        let place = [0, 1].map(|k| (indices[k] as f64 + scatter * rng.random::<f64>()) * spacing[k] - side / 2.0);
        sensor.fire(&land, place, &mut rng, &mut echoes);
    }

    let mut cloud = PointCloud::new(echoes.iter().map(|echo| echo.position).collect()).expect("it is small");
    cloud.set_units(Units::METRES);
    cloud.fields.push(Field::new("classification", echoes.iter().map(|echo| echo.code)));
    let [has_intensity, has_returns] = [(); 2].map(|()| rng.random_bool(0.4));
    let stated = |is_stated: bool, value: u8| if is_stated { value } else { 0 };
    cloud.fields.extend([
        Field::new("intensity", echoes.iter().map(|echo| stated(has_intensity, (100.0 * echo.brightness) as u8))),
        Field::new("return_number", echoes.iter().map(|echo| stated(has_returns, echo.number))),
        Field::new("number_of_returns", echoes.iter().map(|echo| stated(has_returns, echo.count))),
    ]);
    cloud
}

struct Echo {
    position: [f64; 3],
    code: u16,
    brightness: f64,
    number: u8,
    count: u8,
}

/// Which returns of a pulse are recorded.
#[derive(Clone, Copy, PartialEq)]
enum Recorded {
    All,
    First,
    Last,
}

struct Sensor {
    recorded: Recorded,
    /// The standard deviation of heights, and of places, in metres.
    noise: [f64; 2],
    /// How far a pulse moves sideways per metre of its fall.
    lean: [f64; 2],
    /// The mean metres of foliage that a pulse falls before a return, and the odds that it goes on after one.
    free_fall: f64,
    persistence: f64,
    outliers: f64,
    /// How much the brightness depends on what is hit.
    contrast: f64,
}

impl Sensor {
    fn draw(rng: &mut impl Rng, density: f64) -> Self {
        let noise = any_size(rng, 0.01..0.04 + 0.07 / density.sqrt());
        let ((sin, cos), lean) = (rng.random_range(0.0..TAU).sin_cos(), rng.random_range(-0.1..0.3f64).max(0.0));
        Self {
            recorded: [Recorded::All, Recorded::All, Recorded::First, Recorded::Last, Recorded::Last]
                [rng.random_range(0..5)],
            noise: [noise, noise * rng.random_range(0.0..2.0)],
            lean: [lean * cos, lean * sin],
            free_fall: any_size(rng, 0.8..5.0),
            persistence: rng.random_range(0.3..0.8),
            outliers: if rng.random_bool(0.4) { any_size(rng, 2e-4..6e-3) } else { 0.0 },
            contrast: rng.random_range(-0.5..1.0f64).max(0.0),
        }
    }

    /// Adds the returns of the pulse that is aimed at a place on the ground.
    fn fire(&self, land: &Land, place: [f64; 2], rng: &mut impl Rng, echoes: &mut Vec<Echo>) {
        let (things, ground) = (land.near(place), land.ground(place));
        let mut stop = (ground, GROUND, 0.5);
        for solid in &things.solids {
            let depths = solid.footprint.depths(place);
            let (outside, top) = (-depths[0].min(depths[1]), solid.top(depths));
            // A slanted pulse that would land behind a wall hits it, from this side or none.
            let towards = (0..2).map(|k| (solid.footprint.centre[k] - place[k]) * self.lean[k]).sum::<f64>() > 0.0;
            let wall = outside / self.lean[0].hypot(self.lean[1]);
            let is_wall = solid.has_walls && towards && outside > 0.0 && outside < 0.3 && wall < top - ground;
            let z = if outside <= 0.0 {
                top
            } else if is_wall {
                rng.random_range(ground..top)
            } else {
                continue;
            };
            if z > stop.0.max(ground + 0.3) {
                stop = (z, solid.code, solid.brightness);
            }
        }
        let mut hits = Vec::new();
        for [bottom, top] in things.crowns.iter().filter_map(|crown| crown.span(place)) {
            let mut z = top;
            for _ in 0..2 {
                z -= (self.free_fall * rng.sample::<f64, _>(Exp1)).min(rng.random_range(0.0..2.0) * (top - bottom));
                if z > bottom.max(stop.0 + 0.4) {
                    hits.push((z, VEGETATION[usize::from(z > ground + 0.5) + usize::from(z > ground + 1.5)], 0.3));
                }
            }
        }
        hits.sort_by(|a, b| b.0.total_cmp(&a.0));
        hits.push(stop);
        hits.dedup_by(|lower, upper| upper.0 - lower.0 < 1.0);
        hits.truncate(1 + (0..4).take_while(|_| rng.random_bool(self.persistence)).count());
        if rng.random_bool(self.outliers) {
            hits = vec![(outlier(rng, ground), OTHER, rng.random())];
        }
        let count = hits.len() as u8;
        for (number, (z, code, brightness)) in (1..).zip(hits) {
            let is_recorded = match self.recorded {
                Recorded::All => true,
                Recorded::First => number == 1,
                Recorded::Last => number == count,
            };
            let mut blurred = |value: f64, spread: f64| value + spread * rng.sample::<f64, _>(StandardNormal);
            let position =
                [blurred(place[0], self.noise[1]), blurred(place[1], self.noise[1]), blurred(z, self.noise[0])];
            let brightness = blurred(1.0 + self.contrast * (brightness - 0.5), 0.15);
            echoes.extend(is_recorded.then_some(Echo { position, code, brightness, number, count }));
        }
    }
}

/// The height of a false return, far under or over the ground.
pub fn outlier(rng: &mut impl Rng, ground: f64) -> f64 {
    ground + if rng.random_bool(0.65) { -any_size(rng, 2.0..60.0) } else { any_size(rng, 45.0..500.0) }
}
