//! Runs a MinkUNet from a MinkowskiEngine checkpoint on a generated room.
//!
//!     cargo run --release --example checkpoint -- weights.pth 34C
//!
//! Without arguments it first trains a narrow network for a moment, and saves that in MinkowskiEngine's layout.
//! `--export FOLDER` at the end keeps that file, and the scene with its logits, for a comparison in Python.

use candle_minkowski::SparseTensor;
use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{AdamW, AdamWConfig, MinkUNet, MinkUNetConfig, Parameters, Weights};
use candle_minkowski::prelude::*;

/// A floor (class 0) with a wall (class 1) at `x`.
fn room(x: i32, channels: usize, device: &Device) -> Result<(SparseTensor, Tensor)> {
    let voxel = |at: i32| if at < 1024 { [0, at % 32, at / 32, 0] } else { [0, x, at % 32, at / 32 - 31] };
    let coordinates = Tensor::from_iter((0..2048).flat_map(voxel), device)?.reshape((2048, 4))?;
    let labels = Tensor::from_iter((0..2048).map(|at| u32::from(at >= 1024)), device)?;
    Ok((SparseTensor::new(Tensor::ones((2048, channels), DType::F32, device)?, &coordinates)?, labels))
}

fn train(config: &MinkUNetConfig, device: &Device) -> Result<Weights> {
    let parameters = Parameters::new(0);
    let net = MinkUNet::new(3, 2, config, parameters.builder(DType::F32, device))?;
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?;
    for step in 0..60 {
        let (x, labels) = room(step * 7 % 20, 3, device)?;
        optimizer.backward_step(&cross_entropy(
            net.forward_t(&x, true)?.features(),
            &labels,
            &LossConfig::default(),
        )?)?;
    }
    parameters.weights()
}

fn main() -> Result<()> {
    let (device, scratch) = (Device::cuda_if_available(0)?, tempfile::tempdir()?);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (given, folder) = match &arguments[..] {
        [given @ .., flag, folder] if flag == "--export" => (given, folder.into()),
        given => (given, scratch.path().to_owned()),
    };
    std::fs::create_dir_all(&folder)?;
    let (path, config) = match given {
        [path, name] => (path.into(), MinkUNetConfig::named(name)?),
        [] => {
            let (path, config) = (folder.join("unet.safetensors"), MinkUNetConfig::new([1; 8], [8; 8]).stem(8, 5));
            train(&config, &device)?.write(&path)?;
            (path, config)
        }
        _ => candle_core::bail!("give a checkpoint and the name of its MinkUNet, or nothing"),
    };

    let weights = Weights::read(path)?;
    let (channels, classes) = (weights.get("conv0p1s1.kernel")?.dim(1)?, weights.get("final.kernel")?.dim(1)?);
    let net = weights.build(DType::F32, &device, |vb| MinkUNet::new(channels, classes, &config, vb))?;
    let (x, labels) = room(25, channels, &device)?;
    let logits = net.forward_t(&x, false)?.features().clone();
    let right = logits.argmax(1)?.eq(&labels)?.to_dtype(DType::F32)?;
    println!("accuracy {:.1}% if class 0 is floor and 1 is wall", 100.0 * right.mean_all()?.to_scalar::<f32>()?);
    let scene = [("coords", x.coordinates()?), ("feats", x.features().clone()), ("logits", logits)];
    Weights::from_iter(scene.map(|(name, tensor)| (name.to_owned(), tensor))).write(folder.join("scene.safetensors"))
}
