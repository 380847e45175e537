//! A labelled cloud as another survey of other land might have been.

use std::f64::consts::TAU;

use rand::prelude::*;
use rand_distr::StandardNormal;

use crate::blocks::taking_part;
use crate::codes::{GROUND, OTHER};
use crate::excluded::Excluded;
use crate::labels::NO_CLASS;
use crate::regions::Metres;
use crate::synthetic::{Relief, any_size, outlier};
use crate::{Config, PointCloud, Result};

/// The fewest points per square metre.
const SPARSEST: f64 = 0.13;
/// Above this density, thinning changes little.
const DENSE: f64 = 12.0;
/// The points of a variant, as far as its cloud has them.
const POINTS: [f64; 2] = [2_500.0, 90_000.0];

/// A cloud to make variants of.
pub struct Original<'a> {
    cloud: &'a PointCloud,
    labels: &'a [u8],
    config: &'a Config,
    metres: Metres<'a>,
    points: Vec<u32>,
    density: f64,
}

impl<'a> Original<'a> {
    /// `None` if it is too small to have any.
    pub fn new(
        cloud: &'a PointCloud,
        labels: &'a [u8],
        config: &'a Config,
        excluded: &Excluded,
    ) -> Result<Option<Self>> {
        let (metres, all) = taking_part(cloud, excluded)?;
        let density = cloud.density().filter(|_| all.own.len() as f64 >= POINTS[0]);
        Ok(density.map(|density| Self { cloud, labels, config, metres, points: all.own, density }))
    }

    /// A variant, with the label of each of its points.
    pub fn vary(&self, rng: &mut impl Rng) -> (PointCloud, Vec<u8>) {
        let stretch = if rng.random_bool(0.2) { rng.random_range(1.2..2.2) } else { 1.0f64 };
        let available = self.density / stretch.powi(2);
        let is_thinned = available > 1.1 * SPARSEST && rng.random_bool(0.65);
        let wanted = if is_thinned { any_size(rng, SPARSEST..available.min(DENSE)) } else { available };
        let kept = (wanted / available).clamp(POINTS[0] / self.points.len() as f64, 1.0);
        // Small parts have buildings that an edge cuts through.
        let count = any_size(rng, 8.0 * POINTS[0]..POINTS[1]) * if kept == 1.0 { 2.0 } else { 1.0 };
        let side = (count / (kept * self.density)).sqrt().max(40.0);
        let centre = self.metres.at(self.points[rng.random_range(0..self.points.len())]);

        let [numbers, counts] = ["return_number", "number_of_returns"].map(|name| self.cloud.field(name));
        let recorded = rng.random::<f64>();
        let is_recorded = |point: usize| match (recorded, numbers.zip(counts)) {
            (..0.25, Some((numbers, _))) => numbers.at(point) <= 1.0,
            (..0.37, Some((numbers, counts))) => numbers.at(point) >= counts.at(point),
            _ => true,
        };
        let is_inside =
            |point: u32| (0..2).all(|axis| (self.metres.at(point)[axis] - centre[axis]).abs() <= side / 2.0);
        let is_kept = |&point: &u32| is_inside(point) && is_recorded(point as usize) && rng.random_bool(kept);
        let mut points: Vec<u32> = self.points.iter().copied().filter(is_kept).collect();

        let (sin, cos) = if rng.random() { rng.random_range(0.0..TAU) } else { 0.0f64 }.sin_cos();
        let steepness = rng.random_range(0.1..0.8);
        let relief = rng.random_bool(0.55).then(|| Relief::draw(rng, side.min(500.0) * stretch, steepness));
        let noise = if rng.random_bool(0.3) { rng.random_range(0.0..0.03 + 0.06 / wanted.sqrt()) } else { 0.0 };
        let moved = |position: [f64; 3]| {
            let [x, y] = [0, 1].map(|axis| stretch * (position[axis] - centre[axis]));
            let [x, y] = [x * cos - y * sin, x * sin + y * cos];
            let lift = relief.as_ref().map_or(0.0, |relief| relief.at([x, y]));
            [x, y, position[2] + lift + noise * rng.sample::<f64, _>(StandardNormal)]
        };
        let mut positions: Vec<[f64; 3]> = self.metres.of(&points).map(moved).collect();
        let mut labels: Vec<u8> = points.iter().map(|&point| self.labels[point as usize]).collect();

        let [ground, other] = [GROUND, OTHER].map(|code| self.config.class_of(code).map(|class| class as u8));
        let outliers = if rng.random_bool(0.35) { any_size(rng, 5e-4..8e-3) } else { 0.0 };
        for row in 0..points.len() {
            if Some(labels[row]) == ground && rng.random_bool(outliers) {
                let [x, y, z] = positions[row];
                positions.push([x, y, outlier(rng, z)]);
                points.push(points[row]);
                labels.push(other.unwrap_or(NO_CLASS));
            }
        }

        let mut cloud = self.cloud.moved(&points, positions);
        let is_bare = rng.random_bool(if recorded < 0.37 { 0.7 } else { 0.1 });
        for (name, odds) in [("intensity", 0.15), ("return_number", 0.0), ("number_of_returns", 0.08)] {
            if let Some(index) = cloud.field_index(name).filter(|_| is_bare || rng.random_bool(odds)) {
                cloud.fields[index].bytes.fill(0);
            }
        }
        (cloud, labels)
    }
}
