//! A small sparse CNN of our own learns which voxels lie on walls and which on floors, from their shape alone.

use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{Activation, AdamW, AdamWConfig, Conv, ConvConfig, Parameters, Sequential};
use candle_minkowski::prelude::*;
use candle_minkowski::{SparseTensor, Window};

/// A floor with a wall on it, whose place depends on `seed`. Label 1 is the wall.
fn room(seed: i32, device: &Device) -> Result<(SparseTensor, Tensor)> {
    let square = || (0..16).flat_map(|a| (0..16).map(move |b| (a, b)));
    let floor = square().map(|(x, y)| [0, x, y, 0]);
    let wall = square().map(|(a, z)| if seed % 2 == 0 { [0, seed % 13, a, z + 1] } else { [0, a, seed % 11, z + 1] });
    let coordinates = Tensor::from_iter(floor.chain(wall).flatten(), device)?.reshape((512, 4))?;
    let labels = Tensor::from_iter((0..512).map(|row| u32::from(row >= 256)), device)?;
    Ok((SparseTensor::new(Tensor::ones((512, 1), DType::F32, device)?, &coordinates)?, labels))
}

fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let parameters = Parameters::new(0);
    let vb = parameters.builder(DType::F32, &device);
    let net = Sequential::new()
        .then(Conv::new(1, 16, Window::cube([3; 3]), vb.pp("stem"))?)
        .then(Activation::Relu)
        .then(Conv::new(16, 32, Window::cube([2; 3]).stride(2), vb.pp("down"))?)
        .then(Activation::Relu)
        .then(Conv::transposed(32, 16, Window::cube([2; 3]).stride(2), vb.pp("up"))?)
        .then(Activation::Relu)
        .then(Conv::new(16, 2, ConvConfig::new(Window::cube([1; 3])).bias(true), vb.pp("head"))?);

    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?;
    for step in 0..100 {
        let (x, labels) = room(step, &device)?;
        let logits = net.forward_t(&x, true)?;
        optimizer.backward_step(&cross_entropy(logits.features(), &labels, &LossConfig::default())?)?;
    }

    let (x, labels) = room(1001, &device)?;
    let right = net.forward_t(&x, false)?.features().argmax(1)?.eq(&labels)?;
    println!("accuracy {:.1}%", 100.0 * right.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?);
    Ok(())
}
