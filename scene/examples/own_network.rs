//! Trains a network of its own on points in memory, saves the model, loads it and labels new points.
//!
//! Leave out `.network(..)`, and use `Segmenter::new`, to get the stock MinkUNet instead.

use std::ops::ControlFlow;

use candle_core::{DType, Device, Result};
use candle_minkowski::nn::{BlockConfig, Linear, ResidualBlock, Sequential, SparseModule};
use candle_minkowski::{Precision, Reduction, TensorField};
use candle_minkowski_scene::config::{Class, Feature};
use candle_minkowski_scene::{Config, Confusion, Event, Field, Model, PointCloud, Segmenter, Trainer};
use candle_nn::VarBuilder;
use rand::prelude::*;

/// Two residual blocks on the voxels, and a classifier that also sees each point's own features.
struct Shallow {
    blocks: Sequential,
    classifier: Linear,
}

impl Shallow {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let inputs = config.input_channels();
        let block = |inputs, name| ResidualBlock::new(inputs, 16, BlockConfig::new(3), vb.pp(name));
        Ok(Self {
            blocks: Sequential::new().then(block(inputs, "first")?).then(block(16, "second")?),
            classifier: Linear::new(16 + inputs, config.classes.len(), true, vb.pp("classifier"))?,
        })
    }
}

impl SparseModule<TensorField> for Shallow {
    fn forward_t(&self, points: &TensorField, train: bool) -> Result<TensorField> {
        let voxels = self.blocks.forward_t(&points.voxelize(Reduction::Average)?, train)?;
        self.classifier.forward(&points.cat_slice(&voxels)?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.blocks.set_precision(precision)
    }
}

/// A meadow (label 1) with a row of posts (label 2).
fn meadow(seed: u64) -> Result<PointCloud> {
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(seed);
    let mut point = |index: u32| match (index % 10, rng.random::<[f64; 2]>()) {
        (0, [along, up]) => ([4.0 * (along * 10.0).floor(), 20.0, 3.0 * up], 2u8),
        (_, [x, y]) => ([40.0 * x, 40.0 * y, (6.0 * x).sin()], 1),
    };
    let (positions, labels): (Vec<[f64; 3]>, Vec<u8>) = (0..20_000).map(&mut point).unzip();
    let mut cloud = PointCloud::new(positions)?;
    cloud.set_field(Field::new("label", labels))?;
    Ok(cloud)
}

fn main() -> Result<()> {
    let classes = vec![Class::new("grass", [1]), Class::new("post", [2])];
    let mut config = Config::new(0.5, classes, vec![Feature::AboveLowest { windows: vec![1.5] }]);
    config.training.steps = 100;

    let training = meadow(1)?;
    let model = Trainer::new(config).network(Shallow::new).train_on([&training]).run(|event| {
        if let Event::Step(step) = event
            && step.step.is_multiple_of(20)
        {
            println!("step {}: loss {:.3}", step.step, step.loss);
        }
        ControlFlow::Continue(())
    })?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("posts.safetensors");
    model.write(&path)?;

    let segmenter = Segmenter::with_network(&Model::read(&path)?, DType::F32, &Device::Cpu, Shallow::new)?;
    let unseen = meadow(2)?;
    let mut confusion = Confusion::new(segmenter.config());
    confusion.add(&unseen, &segmenter.segment(&unseen)?)?;
    println!("mIoU {:.1}", confusion.miou().unwrap_or(0.0));
    Ok(())
}
