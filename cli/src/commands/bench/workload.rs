//! What each benchmark times, through the public API.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::transformer::{PointTransformer, TransformerConfig};
use candle_minkowski::nn::{Conv, MinkUNet, MinkUNetConfig, Parameters, Sequential, Sgd, SgdConfig};
use candle_minkowski::prelude::*;
use candle_minkowski::{CoordinateMapManager, MapConfig, Mode, Profile, Profiler, SparseTensor, Window, backward};
use candle_nn::VarBuilder;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};

use super::ops;
use crate::options::Precision;

const CLASSES: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Group {
    /// A dense 8192 x 256 x 256 product
    Sgemm,
    /// Inserting the coordinates and building the 3x3x3 kernel map
    Map,
    /// One 3x3x3 convolution with its map cached
    Conv,
    /// That and both gradients
    ConvBwd,
    /// A network in evaluation, all maps included
    Infer,
    /// Maps, forward, cross-entropy, backward and an SGD step
    Train,
    /// Each of the other sparse ops, forward only
    Ops,
}

/// One run of a workload.
pub struct Lap {
    pub start: Instant,
    /// Set to ask a network for its profile, which it then leaves here.
    pub profile: Option<Profile>,
}

impl Lap {
    /// Leaves what came before `work` out of the time.
    pub fn time<T>(&mut self, work: impl FnOnce() -> candle_core::Result<T>) -> candle_core::Result<()> {
        self.start = Instant::now();
        work().map(drop)
    }
}

type Step = Box<dyn FnMut(&mut Lap) -> Result<()>>;

pub struct Workload {
    pub step: Step,
    /// The useful arithmetic of a step.
    pub flop: Option<f64>,
    /// What identifies the work.
    pub facts: Map<String, Value>,
}

/// Refuses a job before any has run.
pub fn validate(group: Group, variant: &str, precision: Precision) -> Result<()> {
    if matches!(group, Group::Infer | Group::Train) {
        Shape::named(variant)?;
    }
    let has_gradients = matches!(group, Group::ConvBwd | Group::Train);
    ensure!(!has_gradients || precision != Precision::Int8, "int8 has no gradients; try `--only conv,infer`");
    Ok(())
}

impl Workload {
    pub fn new(group: Group, variant: &str, coordinates: &Tensor, precision: Precision) -> Result<Self> {
        match group {
            Group::Sgemm => {
                let line = (0..8192).flat_map(|x| [0, x]).collect::<Vec<i32>>();
                convolution(
                    &Tensor::from_vec(line, (8192, 2), coordinates.device())?,
                    Window::cube([1]),
                    256,
                    false,
                    precision,
                )
            }
            Group::Ops => {
                let op = ops::OPS.into_iter().find(|(name, _)| *name == variant).context("there is no such op")?;
                ops::workload(coordinates, op, precision.dtype())
            }
            Group::Map => map(coordinates),
            Group::Conv | Group::ConvBwd => {
                convolution(coordinates, Window::cube([3; 3]), variant.parse()?, group == Group::ConvBwd, precision)
            }
            Group::Infer | Group::Train => network(coordinates, variant, group == Group::Train, precision),
        }
    }
}

pub fn facts<const N: usize>(entries: [(&str, Value); N]) -> Map<String, Value> {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

pub fn random(rows: usize, channels: usize, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let values = (0..rows * channels).map(|_| rng.random_range(-1.7f32..1.7)).collect();
    Tensor::from_vec(values, (rows, channels), &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

/// A module with variables to train, which stay `f32` as in mixed precision, or else with constants.
struct Model<M> {
    module: M,
    variables: Vec<Var>,
    parameter_count: usize,
}

impl<M> Model<M> {
    fn new(
        train: bool,
        precision: Precision,
        device: &Device,
        new: impl Fn(VarBuilder) -> candle_core::Result<M>,
    ) -> Result<Self> {
        let parameters = Parameters::new(0);
        let module = new(parameters.builder(if train { DType::F32 } else { precision.dtype() }, device))?;
        let parameter_count = parameters.trainable().iter().map(|variable| variable.elem_count()).sum();
        if train {
            return Ok(Self { module, variables: parameters.trainable(), parameter_count });
        }
        let weights = parameters.weights()?;
        drop((module, parameters));
        Ok(Self { module: weights.build(precision.dtype(), device, new)?, variables: Vec::new(), parameter_count })
    }
}

fn map(coordinates: &Tensor) -> Result<Workload> {
    let coordinates = coordinates.clone();
    let build = move || {
        let manager = CoordinateMapManager::new(3)?;
        let key = manager.insert(&coordinates, &MapConfig::default())?.key;
        manager.kernel_map(&key, &key, &Window::cube([3; 3]))
    };
    let facts = facts([("pairs", build()?.pair_count()?.into())]);
    Ok(Workload { step: Box::new(move |_| Ok(build().map(drop)?)), flop: None, facts })
}

fn convolution(
    coordinates: &Tensor,
    window: Window,
    channels: usize,
    train: bool,
    precision: Precision,
) -> Result<Workload> {
    let (device, rows) = (coordinates.device(), coordinates.dim(0)?);
    let mut x = SparseTensor::new(random(rows, channels, precision.dtype(), device)?, coordinates)?;
    if train {
        x = x.with_features(Var::from_tensor(x.features())?.into_inner())?;
    }
    let pairs = x.manager().kernel_map(x.key(), x.key(), &window)?.pair_count()?;
    let new = |vb: VarBuilder| Conv::new(channels, channels, window.clone(), vb);
    let (Model { module: layer, .. }, x) =
        (Model::new(train, precision, device, new)?, x.with_mode(Mode::default().precision(precision.products())));
    let step = move |_: &mut Lap| {
        let y = layer.forward(&x)?;
        // candle starts a backward pass from a gradient of ones; the time does not depend on its values.
        train.then(|| backward(y.features())).transpose()?;
        Ok(())
    };
    let flop = (if train { 6.0 } else { 2.0 }) * (pairs * channels * channels) as f64;
    Ok(Workload {
        step: Box::new(step),
        flop: Some(flop),
        facts: facts([("pairs", pairs.into()), ("channels", channels.into())]),
    })
}

enum Shape {
    UNet(MinkUNetConfig),
    Transformer(TransformerConfig),
}

impl Shape {
    fn named(name: &str) -> Result<Self> {
        if !["ptv3", "litept"].iter().any(|family| name.starts_with(family)) {
            return Ok(Self::UNet(MinkUNetConfig::named(name)?));
        }
        // As in the baseline.
        let mut config = TransformerConfig::named(name)?;
        (config.drop_path, config.shuffle) = (0.0, false);
        Ok(Self::Transformer(config))
    }

    fn build(&self, inputs: usize, vb: VarBuilder) -> candle_core::Result<Sequential> {
        Ok(match self {
            Self::UNet(config) => Sequential::new().then(MinkUNet::new(inputs, CLASSES, config, vb)?),
            Self::Transformer(config) => Sequential::new().then(PointTransformer::new(inputs, CLASSES, config, vb)?),
        })
    }
}

fn network(coordinates: &Tensor, name: &str, train: bool, precision: Precision) -> Result<Workload> {
    let (device, shape) = (coordinates.device(), Shape::named(name)?);
    let (inputs, coordinates) = match shape {
        Shape::UNet(_) => (3, coordinates.clone()),
        Shape::Transformer(_) => (6, super::scene::not_negative(coordinates)?),
    };
    let Model { module: net, variables, parameter_count: count } =
        Model::new(train, precision, device, |vb| shape.build(inputs, vb))?;
    let (rows, mut rng) = (coordinates.dim(0)?, ChaCha8Rng::seed_from_u64(1));
    let features = random(rows, inputs, precision.dtype(), device)?;
    let labels = Tensor::from_iter((0..rows).map(|_| rng.random_range(0..CLASSES as i64)), device)?;
    let mut sgd = train.then(|| Sgd::new(variables, SgdConfig::new(0.01))).transpose()?;
    let step = move |lap: &mut Lap| {
        let (profiler, device) = (lap.profile.as_ref().map(|_| Profiler::default()), coordinates.device());
        let mode = profiler.iter().fold(Mode::default().precision(precision.products()), Mode::profiler);
        let profiler = profiler.as_ref();
        timed(profiler, "the rest", device, || {
            let x = timed(profiler, "map: insert", device, || SparseTensor::new(features.clone(), &coordinates))?;
            let Some(sgd) = &mut sgd else { return net.infer(&x.with_mode(mode)).map(drop) };
            let logits = net.forward_t(&x.with_mode(mode), true)?;
            let loss = cross_entropy(logits.features(), &labels.narrow(0, 0, x.rows())?, &LossConfig::default())?;
            let gradients = timed(profiler, "candle's autograd", device, || backward(&loss))?;
            timed(profiler, "optimizer", device, || sgd.step(&gradients))
        })?;
        lap.profile = profiler.map(Profiler::take);
        Ok(())
    };
    Ok(Workload {
        step: Box::new(step),
        flop: None,
        facts: facts([("net", name.into()), ("parameters", count.into())]),
    })
}

fn timed<R>(
    profiler: Option<&Profiler>,
    name: &str,
    device: &Device,
    work: impl FnOnce() -> candle_core::Result<R>,
) -> candle_core::Result<R> {
    match profiler {
        Some(profiler) => profiler.timed(name, device, work),
        None => work(),
    }
}
