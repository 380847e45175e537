//! Choosing the random crops of a batch, and reading them.

use std::sync::Arc;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::augment::{Bands, Variation, overlay};
use super::crop::{Columns, Crop};
use super::store::{Store, Window};
use crate::{Config, Result};

pub type Augmenter<'a> = Arc<dyn Fn(&mut Crop, u64) + Send + Sync + 'a>;

pub struct Sampler<'a> {
    pub store: Store,
    pub config: Config,
    pub columns: Arc<Columns>,
    pub augmenters: Vec<Augmenter<'a>>,
    pub rank: usize,
    pub members: usize,
}

/// A crop that is chosen but not yet read.
struct Choice {
    window: Window,
    /// The share of the window's points that is kept.
    kept: f64,
    /// Guesses at what it holds.
    points: f64,
    voxels: f64,
    rng: ChaCha8Rng,
}

impl Choice {
    /// A guess at the work that it takes.
    fn cost(&self) -> f64 {
        self.voxels + 0.1 * self.points
    }
}

impl Sampler<'_> {
    /// The crops of all members in one batch.
    pub fn crops_per_batch(&self) -> usize {
        self.config.training.batch * self.members
    }

    /// About how many points and voxels a batch has, without reading one.
    pub fn estimate(&self) -> (f64, f64) {
        let choices = (0..self.config.training.batch as u64).map(|number| self.choose(number));
        choices.fold((0.0, 0.0), |(points, voxels), choice| (points + choice.points, voxels + choice.voxels))
    }

    /// This member's share of the crops of a batch, which are numbered from `first`.
    ///
    /// Members wait for each other at every norm, so in each round the costliest crop goes to the least loaded.
    pub fn draw(&self, first: u64) -> Result<Vec<Crop>> {
        let mut choices: Vec<_> = (first..).take(self.crops_per_batch()).map(|number| self.choose(number)).collect();
        choices.sort_by(|a, b| b.cost().total_cmp(&a.cost()));
        let (mut crops, mut is_single) = (Vec::new(), false);
        let mut loads: Vec<(usize, f64)> = (0..self.members).map(|member| (member, 0.0)).collect();
        for round in choices.chunks_mut(self.members) {
            loads.sort_by(|a, b| a.1.total_cmp(&b.1));
            for ((member, load), choice) in loads.iter_mut().zip(round) {
                *load += choice.cost();
                if *member == self.rank {
                    let crop = self.read(choice)?;
                    is_single = !(is_single && choice.rng.random_bool(self.config.augmentation.mix3d));
                    match crops.last_mut() {
                        Some(last) if !is_single => overlay(last, crop),
                        _ => crops.push(crop),
                    }
                }
            }
        }
        Ok(crops)
    }

    /// A crop depends only on the seed and on its number in the run, so a count of crops is all the random state that
    /// a checkpoint needs, and processes share no generator.
    fn choose(&self, number: u64) -> Choice {
        let mut rng = ChaCha8Rng::seed_from_u64(self.config.training.seed);
        rng.set_stream(number);
        let window = self.store.draw_window(&mut rng);
        let (available, voxels) = self.store.estimate(window);
        let wanted = available * (1.0 - self.config.augmentation.thinning * rng.random::<f64>());
        // Thinning a handful of points could leave none.
        let points = wanted.max(100.0).min(self.config.training.crop_points as f64);
        let kept = points / available;
        // Voxels take most of the time. Thinning removes one only when it removes all of its points.
        let voxels_left = voxels * (1.0 - (1.0 - kept.min(1.0)).powf(available / voxels));
        Choice { window, kept, points, voxels: voxels_left, rng }
    }

    fn read(&self, Choice { window, kept, rng, .. }: &mut Choice) -> Result<Crop> {
        let (config, [east, north]) = (&self.config, window.centre);
        let variation = Variation::draw(config, rng);
        let mut crop = self.thinned(*window, *kept, rng)?;
        if config.augmentation.laser_mix > 0.0 && rng.random_bool(config.augmentation.laser_mix) {
            let (bands, elsewhere) = (Bands::draw(rng), self.store.in_another_scene(*window, rng));
            let most = config.training.crop_points as f64 / self.store.estimate(elsewhere).0;
            let mut other = self.thinned(elsewhere, kept.min(most), rng)?;
            other.retain(|_, [x, y, z]| bands.is_odd([x + east, y + north, z]));
            if !other.positions.is_empty() {
                crop.retain(|_, [x, y, z]| !bands.is_odd([x + east, y + north, z]));
                crop.append(other);
            }
        }
        variation.apply(&mut crop, config, rng);
        self.augmenters.iter().for_each(|augment| augment(&mut crop, rng.random()));
        Ok(crop)
    }

    fn thinned(&self, window: Window, kept: f64, rng: &mut impl Rng) -> Result<Crop> {
        let mut crop = Crop::new(self.columns.clone(), self.config.classes.len());
        self.store.read(window, |point| {
            if rng.random::<f64>() < kept {
                let [x, y, z] = point.position;
                crop.push([x - window.centre[0], y - window.centre[1], z], &point);
            }
        })?;
        Ok(crop)
    }
}
