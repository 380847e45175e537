//! The random changes that a config asks for.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand_distr::StandardNormal;

use super::crop::Crop;
use crate::Config;
use crate::config::{Elastic, Feature};
use crate::features::{normal_channels, placed};
use crate::vector::Vector;

/// The changes that every crop gets. They are drawn before its points are read.
pub struct Variation {
    warp: Warp,
    /// A gain and a shift for each feature channel.
    fading: Vec<(f32, f32)>,
}

impl Variation {
    pub fn draw(config: &Config, rng: &mut impl Rng) -> Self {
        let (warp, normals, mut fading) =
            (Warp::draw(config, rng), normal_channels(&config.features).concat(), Vec::new());
        for (first, feature) in placed(&config.features) {
            let fades = feature.is_radiometric() && !normals.contains(&first);
            let strength = if fades { config.augmentation.fading as f32 } else { 0.0 };
            let gain = 1.0 + strength * rng.random_range(-1.0..0.3);
            fading
                .extend((0..feature.channels()).map(|_| (gain, strength * 0.2 * rng.sample::<f32, _>(StandardNormal))));
        }
        Self { warp, fading }
    }

    pub fn apply(&self, crop: &mut Crop, config: &Config, rng: &mut impl Rng) {
        crop.transform(|position| self.warp.apply(position));
        for row in crop.features_mut() {
            row.iter_mut().zip(&self.fading).for_each(|(value, (gain, shift))| *value = *value * gain + shift);
        }
        for (first, feature) in placed(&config.features).filter(|_| config.augmentation.colour_jitter > 0.0) {
            let Feature::Colour { scale, .. } = feature else { continue };
            let spread = (scale * config.augmentation.colour_jitter) as f32;
            for value in crop.features_mut().flat_map(|row| &mut row[first..first + 3]) {
                *value += spread * rng.sample::<f32, _>(StandardNormal);
            }
        }
        for &elastic in &config.augmentation.elastic {
            let (seed, phase) = rng.random();
            crop.transform(|position| bent(position, elastic, seed, phase));
        }
    }
}

/// An affine map that keeps vertical lines vertical and lengths along them, so that height features stay true.
struct Warp {
    /// How x and y contribute to each axis.
    weights: [[f64; 2]; 3],
    shift: [f64; 3],
}

impl Warp {
    fn draw(config: &Config, rng: &mut impl Rng) -> Self {
        let settings = &config.augmentation;
        let mut within = |reach: f64| reach * rng.random_range(-1.0..1.0);
        let (sin, cos) = within(if settings.turn { TAU / 2.0 } else { 0.0 }).sin_cos();
        let along = 1.0 + within(settings.stretch);
        let across = if settings.mirror && within(1.0) < 0.0 { -along } else { along };
        Self {
            weights: [
                [across * cos, -along * sin],
                [across * sin, along * cos],
                [(); 2].map(|()| within(settings.tilt)),
            ],
            // Any position within the coarsest voxels of the network.
            shift: [(); 3].map(|()| within(8.0 * config.voxel_size)),
        }
    }

    fn apply(&self, [x, y, z]: Vector) -> Vector {
        let moved = |axis: usize| self.weights[axis][0] * x + self.weights[axis][1] * y + self.shift[axis];
        [moved(0), moved(1), moved(2) + z]
    }
}

/// Blends the shifts of the lattice's nodes around a position. Each is a hash, so a far outlier needs no large grid.
fn bent(position: Vector, Elastic { spacing, shift }: Elastic, seed: u64, phase: Vector) -> Vector {
    let place = [0, 1, 2].map(|axis| position[axis] / spacing + phase[axis]);
    let shares = place.map(|value| value - value.floor()).map(|part| part * part * (3.0 - 2.0 * part));
    (0..8).fold(position, |moved, corner: i64| {
        let (mut weight, mut hash) = (shift, seed);
        for axis in 0..3 {
            let upper = corner >> axis & 1;
            weight *= if upper == 1 { shares[axis] } else { 1.0 - shares[axis] };
            hash = (hash ^ (place[axis].floor() as i64).wrapping_add(upper) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            hash ^= hash >> 29;
        }
        [0, 1, 2].map(|axis| moved[axis] + weight * f64::from((hash >> (16 + 16 * axis)) as i16) / 32768.0)
    })
}

/// LaserMix's cut of a sweep into alternate bands of inclination from the sensor, which is at the origin.
pub struct Bands {
    width: f64,
    phase: f64,
}

impl Bands {
    pub fn draw(rng: &mut impl Rng) -> Self {
        Self { width: rng.random_range(4f64..9.0).to_radians(), phase: rng.random_range(0.0..2.0) }
    }

    pub fn is_odd(&self, [x, y, z]: Vector) -> bool {
        (z.atan2(x.hypot(y)) / self.width + self.phase).rem_euclid(2.0) >= 1.0
    }
}

/// Mix3D: puts another crop into the same space, with their lowest points level.
pub fn overlay(crop: &mut Crop, mut other: Crop) {
    let lowest = |crop: &Crop| crop.positions.iter().map(|position| position[2]).reduce(f64::min);
    let lift = lowest(crop).zip(lowest(&other)).map_or(0.0, |(own, theirs)| own - theirs);
    other.positions.iter_mut().for_each(|position| position[2] += lift);
    crop.append(other);
}
