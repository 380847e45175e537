//! Random crops of the training data, augmented and joined into a batch.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::dataset::{Dataset, Window};
use crate::input::Input;
use crate::{Config, Result};

pub struct Batch {
    pub input: Input,
    pub classes: Vec<u32>,
}

/// A crop that is chosen but not yet read.
struct Crop {
    window: Window,
    /// The share of the window's points that is kept.
    kept: f64,
    /// Guesses at what it holds.
    points: f64,
    voxels: f64,
    rng: ChaCha8Rng,
}

impl Crop {
    /// A crop depends only on the seed and on its number in the run, so a count of crops is all the random state that
    /// a checkpoint needs, and processes share no generator.
    fn choose(dataset: &Dataset, config: &Config, number: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(config.training.seed);
        rng.set_stream(number);
        let window = dataset.draw_window(&mut rng);
        let (available, voxels) = dataset.estimate(window);
        let wanted = available * (1.0 - config.augmentation.thinning * rng.random::<f64>());
        // Thinning a handful of points could leave none.
        let points = wanted.max(100.0).min(config.training.crop_points as f64);
        let kept = points / available;
        // Voxels take most of the time. Thinning removes one only when it removes all of its points.
        let voxels_left = voxels * (1.0 - (1.0 - kept.min(1.0)).powf(available / voxels));
        Self { window, kept, points, voxels: voxels_left, rng }
    }

    /// A guess at the work that it takes.
    fn cost(&self) -> f64 {
        self.voxels + 0.1 * self.points
    }
}

impl Batch {
    /// About how many points and voxels a batch has, without reading one.
    pub fn estimate(dataset: &Dataset, config: &Config) -> (f64, f64) {
        let crops = (0..config.training.batch as u64).map(|number| Crop::choose(dataset, config, number));
        crops.fold((0.0, 0.0), |(points, voxels), crop| (points + crop.points, voxels + crop.voxels))
    }

    /// One member's share of the crops of a step, which are numbered from `first`.
    ///
    /// Members wait for each other at every norm, so in each round the costliest crop goes to the least loaded.
    pub fn draw(dataset: &Dataset, config: &Config, first: u64, rank: usize, members: usize) -> Result<Self> {
        let numbers = first..first + (config.training.batch * members) as u64;
        let mut crops: Vec<Crop> = numbers.map(|number| Crop::choose(dataset, config, number)).collect();
        crops.sort_by(|a, b| b.cost().total_cmp(&a.cost()));
        let mut batch = Self { input: Input::new(config), classes: Vec::new() };
        let mut loads: Vec<(usize, f64)> = (0..members).map(|member| (member, 0.0)).collect();
        for round in crops.chunks_mut(members) {
            loads.sort_by(|a, b| a.1.total_cmp(&b.1));
            for ((member, load), crop) in loads.iter_mut().zip(round) {
                *load += crop.cost();
                if *member == rank {
                    batch.add(dataset, config, crop)?;
                }
            }
        }
        Ok(batch)
    }

    fn add(&mut self, dataset: &Dataset, config: &Config, crop: &mut Crop) -> Result<()> {
        let (window, kept, rng) = (crop.window, crop.kept, &mut crop.rng);
        let (warp, fade) = (Warp::draw(config, rng), draw_fading(config, rng));

        let (mut positions, mut features) = (Vec::new(), Vec::new());
        dataset.read(window, |point| {
            if rng.random::<f64>() < kept {
                let [x, y, z] = point.position;
                positions.push(warp.apply([x - window.centre[0], y - window.centre[1], z]));
                features.extend(point.features().zip(&fade).map(|(value, (gain, shift))| value * gain + shift));
                self.classes.push(point.class.into());
            }
        })?;
        self.input.push_sample(&positions, &features);
        Ok(())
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

    fn apply(&self, [x, y, z]: [f64; 3]) -> [f64; 3] {
        let moved = |axis: usize| self.weights[axis][0] * x + self.weights[axis][1] * y + self.shift[axis];
        [moved(0), moved(1), moved(2) + z]
    }
}

/// A gain and a shift for each feature channel.
fn draw_fading(config: &Config, rng: &mut impl Rng) -> Vec<(f32, f32)> {
    let mut channels = Vec::new();
    for feature in &config.features {
        let strength = if feature.is_radiometric() { config.augmentation.fading as f32 } else { 0.0 };
        let gain = 1.0 + strength * rng.random_range(-1.0..0.3);
        channels.extend((0..feature.channels()).map(|_| (gain, strength * 0.2 * rng.sample::<f32, _>(StandardNormal))));
    }
    channels
}
