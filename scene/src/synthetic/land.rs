//! What stands on a generated landscape: houses, halls, bridges, cars, trees and bushes.

use std::f64::consts::TAU;

use hashbrown::HashMap;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::footprint::Footprint;
use super::relief::{Relief, Wave, any_size};
use crate::codes::{BUILDING, GROUND, OTHER};

/// The side of the squares by which things are found.
const SQUARE: f64 = 12.0;
/// How far beyond its footprint a thing matters.
const VERGE: f64 = 8.0;

/// Something that stops a pulse.
#[derive(Clone, Copy)]
pub struct Solid {
    pub footprint: Footprint,
    pub code: u16,
    pub brightness: f64,
    eaves: f64,
    /// The rise of the roof per metre from the ends and from the sides. The lower counts.
    pitch: [f64; 2],
    /// The height of the levelled ground around it, and how far that reaches.
    yard: Option<(f64, f64)>,
    pub has_walls: bool,
}

impl Solid {
    pub fn top(&self, depths: [f64; 2]) -> f64 {
        self.eaves + (self.pitch[0] * depths[0]).min(self.pitch[1] * depths[1]).max(0.0)
    }
}

/// Something that a pulse may go through.
#[derive(Clone, Copy)]
pub struct Crown {
    centre: [f64; 2],
    radius: f64,
    bottom: f64,
    top: f64,
    is_cone: bool,
}

impl Crown {
    /// The lowest and the highest foliage over a place.
    pub fn span(&self, [x, y]: [f64; 2]) -> Option<[f64; 2]> {
        let out = (x - self.centre[0]).hypot(y - self.centre[1]) / self.radius;
        let share = if self.is_cone { 1.0 - out } else { (1.0 - out * out).sqrt() };
        (out < 1.0).then_some([self.bottom, self.bottom + (self.top - self.bottom) * share])
    }
}

/// The things in or near a square.
#[derive(Default)]
pub struct Things {
    pub solids: Vec<Solid>,
    pub crowns: Vec<Crown>,
}

pub struct Land {
    side: f64,
    relief: Relief,
    bumps: Vec<(Wave, Wave, f64)>,
    squares: HashMap<[i64; 2], Things>,
}

impl Land {
    /// A square around the origin.
    pub fn draw(rng: &mut ChaCha8Rng, side: f64, halls: usize) -> Self {
        let steepness =
            if rng.random_bool(if halls > 0 { 0.6 } else { 0.2 }) { 0.03 } else { rng.random_range(0.1..0.8) };
        let roughness = any_size(rng, 0.002..0.02 + 0.12 * steepness);
        let mut bump =
            |length: f64| (Wave::draw(rng, length), Wave::draw(rng, 1.7 * length), roughness * length.powf(0.75));
        let bumps = [2.0, 3.5, 6.0, 10.0, 17.0, 30.0].map(&mut bump).into();
        let mut land = Self { side, relief: Relief::draw(rng, side, steepness), bumps, squares: HashMap::new() };
        let hectares = side * side / 1e4;
        let mut count = |odds: f64, per_hectare| {
            if rng.random_bool(odds) { (hectares * any_size(rng, per_hectare)).ceil() as usize } else { 0 }
        };
        let [plots, houses, bridges, cars, trees, bushes] = [
            count(0.6, 0.5..12.0),
            count(0.75, 1.5..45.0),
            count(0.6, 0.1..0.3),
            count(0.6, 2.0..40.0),
            count(0.85, 4.0..350.0),
            count(0.7, 5.0..250.0),
        ];
        let streets = rng.random_range(0.0..TAU);
        (0..plots).for_each(|_| land.plot(rng, streets));
        (0..halls).for_each(|_| land.building(rng, streets, true));
        (0..houses).for_each(|_| land.building(rng, streets, false));
        (0..60 * bridges).filter(|_| land.bridge(rng)).take(bridges).for_each(drop);
        (0..cars).for_each(|_| land.car(rng, streets));
        let (woods, tallest) = ([0.7, 1.1].map(|share| Wave::draw(rng, share * side)), rng.random_range(7.0..32.0));
        (0..trees).for_each(|_| land.plant(rng, woods, 0.4 * tallest..tallest));
        (0..bushes).for_each(|_| land.plant(rng, woods, 0.8..4.0));
        land
    }

    pub fn near(&self, place: [f64; 2]) -> &Things {
        static NOTHING: Things = Things { solids: Vec::new(), crowns: Vec::new() };
        self.squares.get(&square_of(place)).unwrap_or(&NOTHING)
    }

    pub fn ground(&self, place: [f64; 2]) -> f64 {
        let bumps: f64 = self.bumps.iter().map(|(a, b, height)| height * a.at(place) * b.at(place)).sum();
        self.near(place).solids.iter().fold(self.relief.at(place) + bumps, |z, solid| {
            let Some((level, reach)) = solid.yard else { return z };
            let [ends, sides] = solid.footprint.depths(place);
            z + (level - z) * ((ends.min(sides) + reach) / (0.3 * reach)).clamp(0.0, 1.0)
        })
    }

    fn anywhere(&self, rng: &mut impl Rng) -> [f64; 2] {
        [(); 2].map(|()| self.side * rng.random_range(-0.52..0.52))
    }

    fn is_free(&self, place: [f64; 2], margin: f64) -> bool {
        !self.near(place).solids.iter().any(|solid| solid.code != GROUND && solid.footprint.contains(place, margin))
    }

    fn around(&mut self, centre: [f64; 2], reach: f64, mut add: impl FnMut(&mut Things)) {
        let [low, high] = [-reach, reach].map(|reach| square_of(centre.map(|value| value + reach)));
        for column in low[0]..=high[0] {
            (low[1]..=high[1]).for_each(|row| add(self.squares.entry([column, row]).or_default()));
        }
    }

    fn add(&mut self, solid: Solid) {
        let Footprint { centre, half, .. } = solid.footprint;
        self.around(centre, (half[0] + VERGE).hypot(half[1] + VERGE), |things| things.solids.push(solid));
    }

    /// A garden, a square or a road that is cut into the land and built out over it, or a sunken yard.
    fn plot(&mut self, rng: &mut impl Rng, angle: f64) {
        let footprint =
            Footprint { centre: self.anywhere(rng), half: [any_size(rng, 5.0..40.0), any_size(rng, 2.0..16.0)], angle };
        let corners =
            [0, 1, 2, 3].map(|k| self.ground(footprint.at(f64::from(k % 2 * 2 - 1), f64::from(k / 2 * 2 - 1))));
        let fall = corners.into_iter().fold(f64::MIN, f64::max) - corners.into_iter().fold(f64::MAX, f64::min);
        let level = corners[0].midpoint(self.ground(footprint.centre)) - rng.random_range(-12.0..6.0f64).max(0.0);
        if fall < 16.0 {
            let (yard, eaves) = (Some((level, any_size(rng, 0.3..VERGE))), f64::NEG_INFINITY);
            self.add(Solid {
                footprint,
                code: GROUND,
                brightness: 0.5,
                eaves,
                pitch: [0.0; 2],
                yard,
                has_walls: false,
            });
        }
    }

    /// A body with wings, and with fittings on its roof if that is flat.
    fn building(&mut self, rng: &mut impl Rng, streets: f64, is_hall: bool) {
        let length = if is_hall { rng.random_range(12.0..62.0) } else { any_size(rng, 2.5..16.0) };
        let half = [
            length,
            if is_hall { length * rng.random_range(0.35..1.0) } else { length.min(rng.random_range(3.0..8.0)) },
        ];
        let angle = if rng.random_bool(0.7) { streets } else { rng.random_range(0.0..TAU) };
        let footprint =
            Footprint { centre: self.anywhere(rng).map(|at| if is_hall { 0.7 * at } else { at }), half, angle };
        if !is_hall && !self.is_free(footprint.centre, half[1].min(4.0)) {
            return;
        }
        let floor = self.ground(footprint.centre);
        let yard = rng.random_bool(0.5).then(|| (floor, rng.random_range(2.0..VERGE)));
        let uphill =
            (0..9).map(|k| self.ground(footprint.at(f64::from(k % 3 - 1), f64::from(k / 3 - 1)))).fold(floor, f64::max);
        let height = any_size(rng, if is_hall { 3.5..22.0 } else { 2.3..2.5 + 1.6 * length });
        let eaves = if yard.is_some() { floor + height } else { (floor + height).max(uphill + 0.3 * height) };
        let slope = if is_hall { rng.random_range(-0.25..0.2f64) } else { rng.random_range(-0.4..1.1) }.max(0.0);
        let pitch = [if rng.random_bool(0.3) { slope } else { f64::MAX }, slope];
        let body = Solid { footprint, code: BUILDING, brightness: rng.random(), eaves, pitch, yard, has_walls: true };
        self.add(body);
        for _ in 0..rng.random_range(0..4) {
            let centre = footprint.at(rng.random_range(-1.0..1.0), if rng.random() { 1.0 } else { -1.0 });
            let half = [rng.random_range(0.6..1.5) * half[1], rng.random_range(0.4..0.9) * half[1]];
            let eaves = (eaves + height * rng.random_range(-0.5..0.4)).max(self.ground(centre) + 2.2);
            self.add(Solid {
                footprint: Footprint { centre, half, angle: angle + TAU / 4.0 },
                eaves,
                yard: None,
                ..body
            });
        }
        let fittings =
            if slope == 0.0 && rng.random() { rng.random_range(0.0..half[0] * half[1] / 30.0) as usize } else { 0 };
        for _ in 0..fittings {
            let centre = footprint.at(rng.random_range(-0.8..0.8), rng.random_range(-0.8..0.8));
            let footprint = Footprint { centre, half: [(); 2].map(|()| any_size(rng, 0.5..4.0)), angle };
            self.add(Solid { footprint, eaves: eaves + any_size(rng, 0.3..3.5), yard: None, ..body });
        }
    }

    /// A level deck over a hollow, if the place that is tried has one.
    fn bridge(&mut self, rng: &mut impl Rng) -> bool {
        let half = [any_size(rng, 8.0..40.0), rng.random_range(2.0..7.0)];
        let footprint = Footprint { centre: self.anywhere(rng), half, angle: rng.random_range(0.0..TAU) };
        let [start, middle, end] = [-1.0, 0.0, 1.0].map(|along| self.ground(footprint.at(along, 0.0)));
        let (eaves, pitch) = (start.min(end), [0.0; 2]);
        let fits = (start - end).abs() < 2.0 && eaves > middle + 2.5;
        if fits {
            self.add(Solid {
                footprint,
                code: OTHER,
                brightness: rng.random(),
                eaves,
                pitch,
                yard: None,
                has_walls: false,
            });
        }
        fits
    }

    fn car(&mut self, rng: &mut impl Rng, angle: f64) {
        let half = [rng.random_range(1.9..2.5), rng.random_range(0.8..1.0)];
        let footprint = Footprint { centre: self.anywhere(rng), half, angle };
        let [back, front] = [-1.0, 1.0].map(|along| self.ground(footprint.at(along, 0.0)));
        if self.is_free(footprint.centre, 2.5) && (front - back).abs() < 0.6 {
            let (eaves, pitch) = (front.midpoint(back) + rng.random_range(0.7..1.1), [0.4, 1.2]);
            self.add(Solid {
                footprint,
                code: OTHER,
                brightness: rng.random(),
                eaves,
                pitch,
                yard: None,
                has_walls: true,
            });
        }
    }

    fn plant(&mut self, rng: &mut impl Rng, woods: [Wave; 2], heights: std::ops::Range<f64>) {
        let (centre, height) = (self.anywhere(rng), rng.random_range(heights));
        let is_wooded = woods[0].at(centre) + woods[1].at(centre) > 0.0 || rng.random_bool(0.15);
        if is_wooded && self.is_free(centre, 1.5) {
            let (foot, is_cone) = (self.ground(centre), height > 5.0 && rng.random_bool(0.35));
            let radius = rng.random_range(0.6..1.4) * if is_cone { 1.0 + 0.12 * height } else { 1.0 + 0.22 * height };
            let crown = Crown {
                centre,
                radius,
                bottom: foot + height * rng.random_range(0.15..0.55),
                top: foot + height,
                is_cone,
            };
            self.around(centre, radius, |things| things.crowns.push(crown));
        }
    }
}

fn square_of(place: [f64; 2]) -> [i64; 2] {
    place.map(|value| (value / SQUARE).floor() as i64)
}
