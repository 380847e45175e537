//! Runs a MinkUNet from a MinkowskiEngine checkpoint on a generated room.
//!
//!     cargo run --release --example checkpoint -- weights.pth 34C
//!
//! Without arguments it first trains a narrow network for a moment, and saves that in MinkowskiEngine's layout.
//! `--export FOLDER` keeps that file, with a scene and its logits, for `benchmarks/peers/parity.py`.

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
    let (folder, given) = match &std::env::args().collect::<Vec<_>>()[1..] {
        [] => (scratch.path().to_owned(), None),
        [flag, folder] if flag == "--export" => (folder.into(), None),
        [path, name] => (scratch.path().to_owned(), Some((path.into(), MinkUNetConfig::named(name)?))),
        _ => candle_core::bail!("give a checkpoint and the name of its MinkUNet, `--export FOLDER`, or nothing"),
    };
    let (path, config) = match given {
        Some(given) => given,
        None => {
            let (path, config) = (folder.join("unet.safetensors"), MinkUNetConfig::new([1; 8], [8; 8]).stem(8, 5));
            std::fs::create_dir_all(&folder)?;
            train(&config, &device)?.write(&path)?;
            (path, config)
        }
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
