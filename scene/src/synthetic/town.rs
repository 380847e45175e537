//! Small towns as an airborne lidar would see them.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::footprint::Footprint;
use crate::{Config, Field, PointCloud, Units};

const GROUND: u8 = 2;
const TREE: u8 = 5;
const BUILDING: u8 = 6;
const POWER_LINE: u8 = 14;
const CAR: u8 = 20;

/// The side of a plot, in metres. Each holds a house, a grove or parked cars.
const PLOT: f64 = 20.0;
/// Points per square metre of open surface.
const DENSITY: f64 = 12.0;

/// Classes and a short schedule for the scenes of [`town`].
pub fn config() -> Config {
    Config::from_toml(include_str!("../../presets/demo.toml")).expect("presets are valid")
}

/// A town of `plots` by `plots` plots of 20 m on rolling ground, labelled in the field `classification`.
///
/// Each seed gives another town. From two plots a side, every class occurs.
pub fn town(seed: u64, plots: u8) -> PointCloud {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let hills =
        [(); 3].map(|()| [rng.random_range(-0.09..0.09), rng.random_range(-0.09..0.09), rng.random_range(0.0..TAU)]);
    let mut town = Town { rng, hills, footprints: Vec::new(), positions: Vec::new(), labels: Vec::new() };
    let plots = usize::from(plots);
    let mut uses: Vec<usize> = (0..plots * plots).map(|plot| plot % 4).collect();
    uses.shuffle(&mut town.rng);
    for (plot, kind) in uses.into_iter().enumerate() {
        let centre = [plot % plots, plot / plots].map(|index| (index as f64 + 0.5) * PLOT);
        match kind {
            0 | 2 => town.house(centre),
            1 => town.grove(centre),
            _ => town.car_park(centre),
        }
        town.ground(centre);
    }
    town.power_line(plots);

    let mut cloud = PointCloud::new(town.positions).expect("255 plots a side are within the limit");
    cloud.fields.push(Field::new("classification", town.labels));
    cloud.set_units(Units::METRES);
    cloud
}

struct Town {
    rng: ChaCha8Rng,
    /// Waves in the ground: two wave numbers and a phase each.
    hills: [[f64; 3]; 3],
    /// What hides the ground in the current plot.
    footprints: Vec<Footprint>,
    positions: Vec<[f64; 3]>,
    labels: Vec<u8>,
}

impl Town {
    fn between(&mut self, low: f64, high: f64) -> f64 {
        self.rng.random_range(low..high)
    }

    fn near(&mut self, centre: [f64; 2], reach: f64) -> [f64; 2] {
        centre.map(|value| value + self.between(-reach, reach))
    }

    fn elevation(&self, [x, y]: [f64; 2]) -> f64 {
        self.hills.iter().map(|[u, v, phase]| 0.9 * (u * x + v * y + phase).sin()).sum()
    }

    fn measure(&mut self, [x, y]: [f64; 2], z: f64, label: u8) {
        let position = [x, y, z].map(|value| value + self.between(-0.04, 0.04));
        self.positions.push(position);
        self.labels.push(label);
    }

    fn ground(&mut self, centre: [f64; 2]) {
        let footprints = std::mem::take(&mut self.footprints);
        for _ in 0..(PLOT * PLOT * DENSITY) as usize {
            let place = self.near(centre, PLOT / 2.0);
            if !footprints.iter().any(|footprint| footprint.contains(place, 0.0)) {
                self.measure(place, self.elevation(place), GROUND);
            }
        }
    }

    /// A dense top at the `height` of each place, and the sparser sides that slanted pulses reach.
    fn solid(&mut self, footprint: Footprint, label: u8, height: impl Fn(f64, f64) -> f64) {
        let (base, [length, width]) = (self.elevation(footprint.centre), footprint.half);
        for _ in 0..(4.0 * length * width * DENSITY * 1.2) as usize {
            let (along, across) = (self.between(-1.0, 1.0), self.between(-1.0, 1.0));
            self.measure(footprint.at(along, across), base + height(along, across), label);
        }
        for _ in 0..(4.0 * (length + width) * height(1.0, 1.0) * DENSITY / 2.0) as usize {
            let (free, side) = (self.between(-1.0, 1.0), if self.rng.random() { 1.0 } else { -1.0 });
            let (along, across) =
                if self.rng.random_bool(length / (length + width)) { (free, side) } else { (side, free) };
            let share = self.between(0.1, 1.0);
            self.measure(footprint.at(along, across), base + share * height(along, across), label);
        }
        self.footprints.push(footprint);
    }

    fn house(&mut self, plot: [f64; 2]) {
        let half = [self.between(4.0, 6.5), self.between(3.0, 4.5)];
        let footprint = Footprint { centre: self.near(plot, 1.0), half, angle: self.between(0.0, TAU) };
        let (eaves, ridge) = (self.between(3.0, 9.0), self.between(-1.0, 4.0).max(0.0));
        self.solid(footprint, BUILDING, |_, across| eaves + ridge * (1.0 - across.abs()));
        self.car(footprint.at(0.0, 1.0 + 2.2 / half[1]), footprint.angle);
        if self.rng.random() {
            self.tree(footprint.at(0.5, -1.0 - 3.5 / half[1]));
        }
    }

    fn grove(&mut self, plot: [f64; 2]) {
        for _ in 0..self.rng.random_range(3..7) {
            let place = self.near(plot, 7.5);
            self.tree(place);
        }
    }

    fn tree(&mut self, place: [f64; 2]) {
        let (base, radius, trunk) = (self.elevation(place), self.between(1.4, 3.4), self.between(1.0, 3.5));
        let (crown, conifer) = (radius * self.between(1.8, 3.2), self.rng.random_bool(0.35));
        for _ in 0..(radius * crown * DENSITY * 3.5) as usize {
            let (up, angle, depth) = (self.between(0.0, 1.0), self.between(0.0, TAU), self.between(0.0, 1.0));
            let outline = if conifer { 1.0 - up } else { 2.0 * (up * (1.0 - up)).sqrt() };
            let reach = radius * outline * depth.powf(0.25) * self.between(0.85, 1.15);
            self.measure(
                [place[0] + reach * angle.cos(), place[1] + reach * angle.sin()],
                base + trunk + up * crown,
                TREE,
            );
        }
        for _ in 0..(6.0 * trunk) as usize {
            let (place, up) = (self.near(place, 0.12), self.between(0.2, trunk));
            self.measure(place, base + up, TREE);
        }
    }

    fn car_park(&mut self, plot: [f64; 2]) {
        let row = Footprint { centre: plot, half: [7.0, 4.0], angle: self.between(0.0, TAU) };
        for bay in 0..10 {
            if bay == 0 || self.rng.random_bool(0.6) {
                self.car(row.at(f64::from(bay / 2) / 2.0 - 1.0, f64::from(bay % 2) * 2.0 - 1.0), row.angle + TAU / 4.0);
            }
        }
    }

    fn car(&mut self, centre: [f64; 2], angle: f64) {
        let footprint = Footprint { centre, half: [self.between(1.9, 2.4), self.between(0.8, 1.0)], angle };
        let roof = self.between(1.4, 1.9);
        self.solid(footprint, CAR, |along, _| (roof + 1.0 - 2.4 * (along + 0.15).abs()).clamp(0.95, roof));
    }

    /// Poles along a border between plots, and three sagging wires.
    fn power_line(&mut self, plots: usize) {
        let (x, height) = ((plots / 2) as f64 * PLOT, self.between(10.0, 13.0));
        for pole in 0..=plots {
            let place = [x, pole as f64 * PLOT];
            let (foot, next_foot) = (self.elevation(place), self.elevation([x, place[1] + PLOT]));
            for _ in 0..70 {
                let (up, across) = (self.between(0.3, height * 1.3), self.between(-1.3, 1.3));
                self.measure([if up > height { x + across } else { x }, place[1]], foot + up.min(height), POWER_LINE);
            }
            for point in (0..360).take_while(|_| pole < plots) {
                let along = self.between(0.0, 1.0);
                let z = foot + (next_foot - foot) * along + height - 4.0 * along * (1.0 - along);
                self.measure([x + 1.2 * f64::from(point % 3 - 1), place[1] + along * PLOT], z, POWER_LINE);
            }
        }
    }
}
