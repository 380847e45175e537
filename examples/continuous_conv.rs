//! Trains a network on raw points to tell, point by point, which of three shapes they were sampled from.
//!
//! Every input feature is 1, so all that the network knows comes from where the neighbours are. It goes from points to
//! voxels, through a sparse convolution, and back to the points.
//!
//! `cargo run --release --example continuous_conv`

use std::f32::consts::TAU;

use candle_minkowski::Window;
use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::candle_nn::VarBuilder;
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{Activation, AdamW, AdamWConfig, Conv, ConvConfig, Parameters};
use candle_minkowski::points::nn::{ContinuousConv, ContinuousConvConfig, VoxelPooling, WindowFunction};
use candle_minkowski::points::{Points, ToPointsConfig};
use candle_minkowski::prelude::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const SHAPES: usize = 3;
const POINTS_PER_SHAPE: usize = 300;
const WIDTH: usize = 16;
const VOXEL_SIZE: f64 = 0.4;
/// The diameter of the filters on the points.
const EXTENT: f64 = 1.0;

struct Network {
    local: [ContinuousConv; 2],
    context: Conv,
    head: ContinuousConv,
}

impl Network {
    fn new(vb: VarBuilder) -> Result<Self> {
        let smooth = ContinuousConvConfig::default().window_function(WindowFunction::Ramp);
        let hidden = smooth.clone().activation(Activation::LeakyRelu(0.1));
        Ok(Self {
            local: [
                ContinuousConv::new(1, WIDTH, [4, 4, 4], &hidden, vb.pp("local0"))?,
                ContinuousConv::new(
                    WIDTH,
                    WIDTH,
                    [3, 3, 3],
                    &hidden.use_dense_layer_for_center(true),
                    vb.pp("local1"),
                )?,
            ],
            context: Conv::new(WIDTH, WIDTH, ConvConfig::new(Window::cube([3, 3, 3])).bias(true), vb.pp("context"))?,
            head: ContinuousConv::new(WIDTH, SHAPES, [2, 2, 2], &smooth, vb.pp("head"))?,
        })
    }

    /// The logits of each point.
    fn forward(&self, points: &Points) -> Result<Tensor> {
        // Both local layers have the same extent and window, so they share one search.
        let neighborhood = self.local[0].neighborhood(points, points, EXTENT)?;
        let mut x = Tensor::ones((points.len(), 1), DType::F32, points.device())?;
        for layer in &self.local {
            x = layer.forward_with(&x, points, points, EXTENT, &neighborhood)?;
        }
        let voxels = VoxelPooling::default().forward(&x, points, VOXEL_SIZE)?.to_sparse()?;
        let (centres, x) =
            self.context.forward(&voxels)?.leaky_relu(0.1)?.to_points(&ToPointsConfig::new(VOXEL_SIZE))?;
        self.head.forward(&x, &centres, points, 3.0 * VOXEL_SIZE)
    }
}

/// A point on a sphere, a cube or a ring of about unit radius.
fn sample(shape: usize, rng: &mut ChaCha8Rng) -> [f32; 3] {
    let (u, v) = (rng.random_range(-1f32..1.0), rng.random_range(-1f32..1.0));
    let around = |radius: f32, z: f32| [radius * (TAU * u).cos(), radius * (TAU * u).sin(), z];
    match shape {
        0 => around((1.0 - v * v).sqrt(), v),
        1 => {
            let mut point = [u, v, if rng.random() { 1.0 } else { -1.0 }].map(|value| 0.7 * value);
            point.rotate_left(rng.random_range(0..3));
            point
        }
        _ => around(0.8 + 0.25 * (TAU * v).cos(), 0.25 * (TAU * v).sin()),
    }
}

/// A batch with one shape per item, each at a random place and size, and the label of each point.
fn batch(items: usize, rng: &mut ChaCha8Rng, device: &Device) -> Result<(Points, Tensor)> {
    let (mut positions, mut labels, mut row_splits) = (Vec::new(), Vec::new(), vec![0]);
    for shape in (0..SHAPES).cycle().take(items) {
        let (centre, size): ([f32; 3], f32) = (rng.random(), rng.random_range(0.8..1.2));
        for _ in 0..POINTS_PER_SHAPE {
            positions.extend(sample(shape, rng).iter().zip(centre).map(|(value, centre)| centre + size * value));
            labels.push(shape as u32);
        }
        row_splits.push(labels.len());
    }
    let positions = Tensor::from_vec(positions, (labels.len(), 3), device)?;
    Ok((Points::batched(&positions, &row_splits)?, Tensor::new(labels, device)?))
}

fn main() -> Result<()> {
    let (device, mut rng) = (Device::cuda_if_available(0)?, ChaCha8Rng::seed_from_u64(0));
    let parameters = Parameters::new(0);
    let network = Network::new(parameters.builder(DType::F32, &device))?;
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?;

    for step in 1..=200 {
        let (points, labels) = batch(6, &mut rng, &device)?;
        let loss = cross_entropy(&network.forward(&points)?, &labels, &LossConfig::default())?;
        optimizer.backward_step(&loss)?;
        if step % 25 == 0 {
            println!("step {step:3}: loss {:.3}", loss.to_scalar::<f32>()?);
        }
    }

    let (points, labels) = batch(30, &mut rng, &device)?;
    let predicted = Network::new(parameters.frozen_builder(DType::F32, &device))?.forward(&points)?.argmax(1)?;
    let accuracy = predicted.eq(&labels)?.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?;
    println!("accuracy on unseen points: {:.1}%", 100.0 * accuracy);
    Ok(())
}
