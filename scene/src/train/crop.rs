//! The points of one training sample, with everything that has to move with them.

use std::sync::Arc;

use super::store::Point;
use crate::Config;
use crate::config::Quantity;
use crate::features::normal_channels;
use crate::vector::{Vector, cross, dot};

/// The step, in metres, over which a transform is taken to be linear.
const STEP: f64 = 1e-3;

/// What the values of a point are: its features, then its targets.
#[derive(Debug)]
pub struct Columns {
    pub features: usize,
    pub all: usize,
    normals: Vec<[usize; 3]>,
    /// The first of each three.
    vectors: Vec<usize>,
}

impl Columns {
    pub fn new(config: &Config, targets: &[Quantity]) -> Self {
        let features = config.feature_channels();
        let vectors = Quantity::placed(targets, features).filter(|(_, target)| target.is_vector());
        Self {
            features,
            all: features + targets.iter().map(Quantity::channels).sum::<usize>(),
            normals: normal_channels(&config.features),
            vectors: vectors.map(|(first, _)| first).collect(),
        }
    }
}

/// A training sample, as [an augmentation](crate::Trainer::augment) gets it.
#[derive(Clone, Debug)]
pub struct Crop {
    pub(super) positions: Vec<Vector>,
    pub(super) values: Vec<f32>,
    pub(super) labels: Vec<u8>,
    pub(super) columns: Arc<Columns>,
    classes: usize,
}

impl Crop {
    pub(super) fn new(columns: Arc<Columns>, classes: usize) -> Self {
        Self { positions: Vec::new(), values: Vec::new(), labels: Vec::new(), columns, classes }
    }

    pub(super) fn push(&mut self, position: Vector, point: &Point) {
        self.positions.push(position);
        self.values.extend(point.values());
        self.labels.push(point.label);
    }

    /// In metres. x and y count from about the middle of the crop.
    pub fn positions(&self) -> &[[f64; 3]] {
        &self.positions
    }

    /// The class of each point that surely has one.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = Option<usize>> + '_ {
        self.labels.iter().map(|&label| Some(usize::from(label)).filter(|&class| class < self.classes))
    }

    /// The features of each point, in the order of [`Config::features`].
    pub fn features_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [f32]> {
        let Columns { features, all, .. } = *self.columns;
        self.values.chunks_exact_mut(all).map(move |row| &mut row[..features])
    }

    /// Keeps the points whose number and position pass.
    pub fn retain(&mut self, mut keep: impl FnMut(usize, [f64; 3]) -> bool) {
        let (width, mut kept) = (self.columns.all, 0);
        for point in 0..self.positions.len() {
            if keep(point, self.positions[point]) {
                (self.positions[kept], self.labels[kept]) = (self.positions[point], self.labels[point]);
                self.values.copy_within(point * width..(point + 1) * width, kept * width);
                kept += 1;
            }
        }
        self.positions.truncate(kept);
        self.labels.truncate(kept);
        self.values.truncate(kept * width);
    }

    /// Adds the points of another crop of the same run.
    pub fn append(&mut self, other: Self) {
        self.positions.extend(other.positions);
        self.values.extend(other.values);
        self.labels.extend(other.labels);
    }

    /// Sends every place to `map` of it, which must be smooth. Normals and vector targets follow.
    pub fn transform(&mut self, map: impl Fn([f64; 3]) -> [f64; 3]) {
        for (position, row) in self.positions.iter_mut().zip(self.values.chunks_exact_mut(self.columns.all)) {
            let (from, to) = (*position, map(*position));
            let image = |way: Vector| {
                let end = map([0, 1, 2].map(|axis| from[axis] + way[axis]));
                [0, 1, 2].map(|axis| end[axis] - to[axis])
            };
            for &first in &self.columns.vectors {
                let way = image([0, 1, 2].map(|axis| row[first + axis].into()));
                row[first..first + 3].copy_from_slice(&way.map(|value| value as f32));
            }
            for channels in &self.columns.normals {
                let axes = [[STEP, 0.0, 0.0], [0.0, STEP, 0.0], [0.0, 0.0, STEP]].map(image);
                let normal = carried_normal(channels.map(|channel| row[channel].into()), axes);
                channels.iter().zip(normal).for_each(|(&channel, value)| row[channel] = value as f32);
            }
            *position = to;
        }
    }
}

/// The normal of a surface after the axes have become `axes`. It keeps its length and its side.
fn carried_normal(normal: Vector, [x, y, z]: [Vector; 3]) -> Vector {
    let duals = [cross(y, z), cross(z, x), cross(x, y)];
    let turned = [0, 1, 2].map(|axis| dot(normal, duals.map(|dual| dual[axis])));
    let scale = (dot(normal, normal) / dot(turned, turned)).sqrt().copysign(dot(x, duals[0]));
    if scale.is_finite() { turned.map(|value| value * scale) } else { normal }
}
