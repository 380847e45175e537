//! A residual network tells the surfaces of spheres, cubes and cylinders apart, at random sizes and turns.

use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{Pooling, Reduction, SparseTensor, TensorField, Window, collate};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const POINTS: usize = 1000;

/// Features and positions. The features are all ones, so only the shape tells the class.
fn shape(class: u32, rng: &mut ChaCha8Rng, device: &Device) -> Result<(Tensor, Tensor)> {
    let (sin, cos) = rng.random_range(0f32..6.3).sin_cos();
    let point = |_| {
        let [x, y, z] = [(); 3].map(|()| rng.random_range(-1f32..1.0));
        let norm = [x.hypot(y).hypot(z), x.abs().max(y.abs()).max(z.abs()), x.hypot(y).max(z.abs())][class as usize];
        [cos * x - sin * y, sin * x + cos * y, z].map(|value| value / norm)
    };
    let points = Tensor::from_iter((0..POINTS).flat_map(point), device)?.reshape((POINTS, 3))?;
    Ok((Tensor::ones((POINTS, 1), DType::F32, device)?, (points * rng.random_range(4.0..6.0))?))
}

fn batch(size: usize, rng: &mut ChaCha8Rng, device: &Device) -> Result<(SparseTensor, Tensor)> {
    let classes: Vec<u32> = (0..size).map(|_| rng.random_range(0..3)).collect();
    let shapes = classes.iter().map(|&class| shape(class, rng, device)).collect::<Result<Vec<_>>>()?;
    let (features, positions) = collate(&shapes)?;
    Ok((TensorField::new(features, &positions)?.voxelize(Reduction::Average)?, Tensor::new(classes, device)?))
}

fn main() -> Result<()> {
    let (device, mut rng, parameters) =
        (Device::cuda_if_available(0)?, ChaCha8Rng::seed_from_u64(0), Parameters::new(0));
    let (vb, halving) = (parameters.builder(DType::F32, &device), BlockConfig::new(3).stride(2));
    let stem = Conv::new(1, 16, Window::cube([3; 3]), vb.pp("stem"))?;
    let net = Sequential::new()
        .then(ConvNorm::new(stem, BatchNorm::new(16, BatchNormConfig::default(), vb.pp("stem"))?))
        .then(ResidualBlock::new(16, 16, BlockConfig::new(3), vb.pp("block1"))?)
        .then(ResidualBlock::new(16, 32, halving.squeeze_excite(4), vb.pp("block2"))?)
        .then(Pool::global(Pooling::Average))
        .then(Linear::new(32, 3, true, vb.pp("head"))?);
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.0))?;
    let schedule = Schedule::cosine(0.01, 100).warmup(10);
    for step in 0..100 {
        let (x, classes) = batch(12, &mut rng, &device)?;
        optimizer.set_learning_rate(schedule.rate(step));
        optimizer.backward_step(&cross_entropy(
            net.forward_t(&x, true)?.features(),
            &classes,
            &LossConfig::default(),
        )?)?;
    }

    let (x, classes) = batch(200, &mut rng, &device)?;
    let right = net.forward_t(&x, false)?.features().argmax(1)?.eq(&classes)?;
    println!("accuracy {:.1}% (chance is 33%)", 100.0 * right.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?);
    Ok(())
}
