//! From positions in metres to the network's input.

use candle_core::{DType, Device, Tensor};
use candle_minkowski::TensorField;

use crate::{Config, Result};

/// For a MinkUNet, samples are moved by whole multiples of this many voxels. No level of a network then sees its grid shift, so
/// overlapping blocks agree.
const ALIGNMENT: f64 = 256.0;

/// One or more samples, in the rows that a [`TensorField`] takes.
pub struct Input {
    voxel_size: f64,
    feature_channels: usize,
    channels: usize,
    starts_at_zero: bool,
    samples: usize,
    positions: Vec<f64>,
    features: Vec<f32>,
}

impl Input {
    pub fn new(config: &Config) -> Self {
        Self {
            voxel_size: config.voxel_size,
            feature_channels: config.feature_channels(),
            channels: config.input_channels(),
            starts_at_zero: config.network.is_pointcepts(),
            samples: 0,
            positions: Vec::new(),
            features: Vec::new(),
        }
    }

    pub fn points(&self) -> usize {
        self.positions.len() / 4
    }

    /// Adds a sample with a row of `values` for each position, which starts with its features.
    pub fn push_sample(&mut self, positions: &[[f64; 3]], values: &[f32]) {
        let Some(first) = positions.first() else { return };
        let origin = if self.starts_at_zero {
            let least = |axis: usize| positions.iter().fold(first[axis], |least, position| least.min(position[axis]));
            [0, 1, 2].map(|axis| (least(axis) / self.voxel_size).floor())
        } else {
            first.map(|value| (value / self.voxel_size / ALIGNMENT).floor() * ALIGNMENT)
        };
        self.positions.reserve(4 * positions.len());
        self.features.reserve(self.channels * positions.len());
        for (position, row) in positions.iter().zip(values.chunks_exact(values.len() / positions.len())) {
            let row = &row[..self.feature_channels];
            let [x, y, z] = [0, 1, 2].map(|axis| position[axis] / self.voxel_size - origin[axis]);
            self.positions.extend([self.samples as f64, x, y, z]);
            self.features.extend_from_slice(row);
            self.features.extend((self.channels > row.len()).then(|| (2.0 * (z - z.floor()) - 1.0) as f32));
        }
        self.samples += 1;
    }

    pub fn into_field(self, dtype: DType, device: &Device) -> Result<TensorField> {
        let points = self.points();
        let features = Tensor::from_vec(self.features, (points, self.channels), device)?.to_dtype(dtype)?;
        Ok(TensorField::new(features, &Tensor::from_vec(self.positions, (points, 4), device)?)?)
    }
}
