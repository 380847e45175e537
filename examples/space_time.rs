//! A 4-D network finds the boxes that move. In any single frame, moving and still boxes look the same.

use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{Activation, AdamW, AdamWConfig, Conv, Linear, Parameters, Sequential};
use candle_minkowski::prelude::*;
use candle_minkowski::{AxisExtent, SparseTensor, Window};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

/// Eight boxes over four frames, as `(batch, x, y, z, t)`. Label 1 is moving.
fn clip(rng: &mut ChaCha8Rng, device: &Device) -> Result<(SparseTensor, Tensor)> {
    let (mut coordinates, mut labels) = (Vec::new(), Vec::new());
    for lane in 0..8 {
        let (start, speed) = (rng.random_range(0..20), if lane % 2 == 0 { 0 } else { rng.random_range(0..2) * 2 - 1 });
        for (t, cell) in (0..4).flat_map(|t| (0..27).map(move |cell| (t, cell))) {
            coordinates.extend([0, start + speed * t + cell % 3, 6 * lane + cell / 3 % 3, cell / 9, t]);
            labels.push(u32::from(speed != 0));
        }
    }
    let features = Tensor::ones((labels.len(), 1), DType::F32, device)?;
    let coordinates = Tensor::from_vec(coordinates, (labels.len(), 5), device)?;
    Ok((SparseTensor::new(features, &coordinates)?, Tensor::new(labels, device)?))
}

fn main() -> Result<()> {
    let (device, mut rng, parameters) =
        (Device::cuda_if_available(0)?, ChaCha8Rng::seed_from_u64(0), Parameters::new(0));
    let vb = parameters.builder(DType::F32, &device);
    // A cube in space and a cross in time: 29 offsets, where the 4-D cube has 81.
    let window = Window::hybrid([AxisExtent::Cube(3), AxisExtent::Cube(3), AxisExtent::Cube(3), AxisExtent::Cross(3)]);
    let mut net = Sequential::new();
    for (layer, channels) in [1, 16, 16].into_iter().enumerate() {
        net = net.then(Conv::new(channels, 16, window.clone(), vb.pp(layer))?).then(Activation::Relu);
    }
    let net = net.then(Linear::new(16, 2, true, vb.pp("head"))?);

    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?;
    for _ in 0..200 {
        let (x, labels) = clip(&mut rng, &device)?;
        optimizer.backward_step(&cross_entropy(
            net.forward_t(&x, true)?.features(),
            &labels,
            &LossConfig::default(),
        )?)?;
    }

    let (x, labels) = clip(&mut rng, &device)?;
    let right = net.forward_t(&x, false)?.features().argmax(1)?.eq(&labels)?;
    println!("accuracy {:.1}% (chance is 50%)", 100.0 * right.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?);
    Ok(())
}
