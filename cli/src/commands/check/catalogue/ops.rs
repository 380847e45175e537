//! The ops on sparse tensors and fields.

use candle_core::{DType, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, focal, lovasz_softmax, soft_iou};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;

use super::trial::values;
use super::{Check, Trial, exact, plain, product};

pub(super) const CHECKS: &[Check] = &[
    product("conv 3x3x3", |t| conv(t, [32, 32], Window::cube([3; 3]), Target::Natural)),
    product("conv odd channels", |t| conv(t, [5, 71], Window::cross([3; 3]), Target::Natural)),
    product("conv dilated", |t| conv(t, [4, 3], Window::cross([3; 3]).dilation(2), Target::Natural)),
    product("conv custom", |t| conv(t, [4, 3], Window::custom([[0, 0, 1], [5, -1, 0]]), Target::Expanded)),
    product("conv 5x5x5", |t| conv(t, [3, 8], Window::cube([5; 3]), Target::Natural)),
    product("conv strided", |t| conv(t, [72, 96], halving(), Target::Natural)),
    product("conv expanding", |t| conv(t, [4, 4], Window::cube([3; 3]).stride(2), Target::Expanded)),
    product("conv_transpose", |t| conv_transpose(t, Target::Natural)),
    product("conv_transpose generative", |t| conv_transpose(t, Target::Expanded)),
    product("conv grouped", |t| {
        let y = t.sparse(12)?.conv(&filter(t, &[27, 4, 9])?.grouped(3)?, &Window::cube([3; 3]), &Target::Natural)?;
        t.features(y)
    }),
    product("linear", |t| Ok(t.sparse(40)?.linear(&filter(t, &[40, 120])?)?.features().clone())),
    product("conv + batch norm", |t| conv_norm(t, true)),
    product("conv + frozen norm", |t| conv_norm(t, false)),
    plain("channelwise_conv", |t| {
        let (kernel, bias) = (t.variable(&[27, 33], t.dtype)?, t.variable(&[33], t.dtype)?);
        unary(t, |x| x.channelwise_conv(&kernel, Some(&bias), &Window::cube([3; 3]), &Target::Natural))
    }),
    plain("pool sum", |t| unary(t, |x| x.pool(Pooling::Sum, &Window::cube([3; 3]), &Target::Natural))),
    plain("pool average", |t| unary(t, |x| x.pool(Pooling::Average, &halving(), &Target::Natural))),
    plain("pool max", |t| unary(t, |x| x.pool(Pooling::Max, &Window::cube([3; 3]).stride(2), &Target::Natural))),
    plain("pool large", |t| unary(t, |x| x.pool(Pooling::Max, &Window::cube([4; 3]).stride(4), &Target::Expanded))),
    plain("pool_transpose", |t| {
        unary(t, |x| x.pool(Pooling::Max, &halving(), &Target::Natural)?.pool_transpose(&halving(), &Target::Natural))
    }),
    plain("global_pool sum", |t| unary(t, |x| x.global_pool(Pooling::Sum))),
    plain("global_pool average", |t| unary(t, |x| x.global_pool(Pooling::Average))),
    plain("global_pool max", |t| unary(t, |x| x.global_pool(Pooling::Max))),
    plain("broadcast add", |t| broadcast(t, Broadcast::Add)),
    plain("broadcast mul", |t| broadcast(t, Broadcast::Mul)),
    plain("broadcast copy", |t| broadcast(t, Broadcast::Copy)),
    plain("broadcast concat", |t| broadcast(t, Broadcast::Concat)),
    plain("cat", |t| unary(t, |x| SparseTensor::cat(&[x, &x.relu()?, &x.leaky_relu(0.5)?, x]))),
    plain("leaky_relu", |t| unary(t, |x| x.leaky_relu(0.25))),
    plain("activations", |t| {
        use Activation::*;
        let (x, all) = (t.sparse(5)?, [Relu6, Elu(0.7), Gelu, Silu, Sigmoid, Tanh, Softplus, Softmax, LogSoftmax]);
        let results = all.iter().map(|activation| activation.forward(&x)).collect::<Result<Vec<_>>>()?;
        t.features(SparseTensor::cat(&results.iter().collect::<Vec<_>>())?)
    }),
    plain("dropout", |t| unary(t, |x| x.dropout(0.5, 3))),
    plain("group_norm", |t| {
        let (weight, bias) = (t.variable(&[33], t.dtype)?, t.variable(&[33], t.dtype)?);
        unary(t, |x| x.group_norm(3, 1e-5, Some((&weight, &bias))))
    }),
    plain("prune", |t| {
        unary(t, |x| x.prune(&Tensor::from_iter((0..x.rows()).map(|row| u8::from(row * row % 7 < 2)), x.device())?))
    }),
    plain("union", |t| binary(t, |a, b| SparseTensor::union(&[a, b, &a.relu()?]))),
    plain("add in place", |t| unary(t, |x| x + x.relu()?)),
    plain("add", |t| binary(t, |a, b| a + b)),
    plain("sub", |t| binary(t, |a, b| a - b)),
    plain("mul", |t| binary(t, |a, b| a * b)),
    plain("div", |t| binary(t, |a, b| a / b)),
    plain("to_dense", |t| {
        let corner = -((t.voxels as f64).cbrt().ceil() as i32);
        t.sparse(3)?.to_dense(&ToDenseConfig::default().origin([corner; 3]))
    }),
    plain("from_dense", |t| {
        let signs = t.constant(&[2, 2, 9, 7], t.dtype)?.relu()?.sign()?;
        let grid = (t.variable(signs.dims(), t.dtype)? * (signs * t.voxels.min(1) as f64)?)?;
        t.features(SparseTensor::from_dense(&grid, &FromDenseConfig::default())?)
    }),
    plain("voxelize first", |t| voxelized(t, |points| points.voxelize(Reduction::First))),
    plain("voxelize average", |t| voxelized(t, |points| points.voxelize_at(2, Reduction::Average))),
    plain("voxelize sum", |t| voxelized(t, |points| points.voxelize(Reduction::Sum))),
    plain("voxelize max", |t| voxelized(t, |points| points.voxelize_at(3, Reduction::Max))),
    plain("splat", |t| voxelized(t, TensorField::splat)),
    plain("cat_slice", |t| Ok(field(t)?.cat_slice(&t.sparse(4)?)?.features().clone())),
    plain("interpolate", |t| t.sparse(9)?.interpolate(&t.positions()?, MissingCorners::Zero)),
    plain("interpolate renormalized", |t| t.sparse(9)?.interpolate(&t.positions()?, MissingCorners::Renormalize)),
    plain("split and collate", |t| {
        let x = t.sparse(4)?;
        let samples = [x.sample(2)?, x.sample(1)?].into_iter().chain(x.split()?.into_iter().rev());
        Ok(collate(&samples.map(|sample| (sample.features, sample.coordinates)).collect::<Vec<_>>())?.0)
    }),
    plain("cross_entropy", |t| loss(t, cross_entropy)),
    plain("soft_iou", |t| loss(t, soft_iou)),
    plain("focal, smoothed", |t| {
        loss(t, |x, labels, config| focal(x, labels, 1.5, &config.clone().label_smoothing(0.1)))
    }),
    exact("lovasz_softmax", |t| loss(t, lovasz_softmax)),
    plain("adamw", |t| optimize::<AdamW>(t, AdamWConfig::new(0.05))),
    plain("sgd", |t| optimize::<Sgd>(t, SgdConfig::new(0.05).momentum(0.9).weight_decay(0.1))),
    exact("minkunet", |t| {
        let config = MinkUNetConfig::new([1; 8], [4, 6, 4, 4, 4, 6, 4, 4]).stem(4, 3);
        let net = MinkUNet::new(3, 5, &config, t.parameters.builder(t.dtype, t.device))?;
        let logits = net.forward_t(&t.sparse(3)?, true)?;
        t.features(logits)
    }),
];

fn halving() -> Window {
    Window::cube([2; 3]).stride(2)
}

fn filter(t: &mut Trial, shape: &[usize]) -> Result<Filter> {
    let mut filter = Filter::new(t.variable(shape, t.dtype)?, Some(t.variable(&shape[shape.len() - 1..], t.dtype)?))?;
    filter.set_precision(t.precision)?;
    Ok(filter)
}

fn conv(t: &mut Trial, [from, to]: [usize; 2], window: Window, target: Target) -> Result<Tensor> {
    let y = t.sparse(from)?.conv(&filter(t, &[window.volume()?, from, to])?, &window, &target)?;
    t.features(y)
}

fn conv_transpose(t: &mut Trial, target: Target) -> Result<Tensor> {
    let coarse = t.sparse(24)?.pool(Pooling::Max, &halving(), &Target::Natural)?;
    let y = coarse.conv_transpose(&filter(t, &[8, 24, 16])?, &halving(), &target)?;
    t.features(y)
}

/// Mixed precision: the parameters of a half-precision run are `f32`.
fn conv_norm(t: &mut Trial, train: bool) -> Result<Tensor> {
    let vb = t.parameters.builder(if t.dtype == DType::F64 { DType::F64 } else { DType::F32 }, t.device);
    let norm = BatchNorm::new(24, BatchNormConfig::default(), vb.pp("norm"))?;
    let mut layer =
        ConvNorm::new(Conv::new(16, 24, halving(), vb.pp("conv"))?, norm.clone()).activation(Activation::Identity);
    layer.set_precision(t.precision)?;
    let y = layer.forward_t(&t.sparse(16)?, train)?;
    t.extras.extend([values(norm.running_mean())?, values(norm.running_var())?]);
    t.features(y)
}

fn unary(t: &mut Trial, op: impl Fn(&SparseTensor) -> Result<SparseTensor>) -> Result<Tensor> {
    let y = op(&t.sparse(33)?)?;
    t.features(y)
}

fn binary(t: &mut Trial, op: fn(&SparseTensor, &SparseTensor) -> Result<SparseTensor>) -> Result<Tensor> {
    let (a, features) = (t.sparse(7)?, t.variable(&[t.voxels, 7], t.dtype)?);
    let b = SparseTensor::insert(features, &t.coordinates()?, a.manager(), &MapConfig::default(), Reduction::First)?;
    t.features(op(&a, &b)?)
}

fn broadcast(t: &mut Trial, mode: Broadcast) -> Result<Tensor> {
    let global = t.variable(&[t.voxels.min(3), 33], t.dtype)?;
    // The copy takes nothing from the rows but their batch items, so they join again to have a gradient.
    unary(t, |x| {
        SparseTensor::cat(&[x, &x.broadcast(mode, &x.global_pool(Pooling::Sum)?.with_features(global.clone())?)?])
    })
}

fn field(t: &mut Trial) -> Result<TensorField> {
    TensorField::new(t.variable(&[t.voxels, 6], t.dtype)?, &t.positions()?)
}

fn voxelized(t: &mut Trial, op: fn(&TensorField) -> Result<SparseTensor>) -> Result<Tensor> {
    let y = op(&field(t)?)?;
    t.features(y)
}

/// Some rows are ignored, and some have a set of classes.
fn labels(t: &mut Trial) -> Result<(Tensor, LossConfig)> {
    let labels = Tensor::from_iter((0..t.voxels as i64).map(|row| row * 5 % 9 - 1), t.device)?;
    let config = LossConfig::default().ignore_label(-1).class_weights(t.constant(&[6], DType::F32)?.abs()?);
    Ok((labels, config.label_sets(vec![vec![0, 2], vec![1, 2, 5]])))
}

fn loss(t: &mut Trial, loss: fn(&Tensor, &Tensor, &LossConfig) -> Result<Tensor>) -> Result<Tensor> {
    let (labels, config) = labels(t)?;
    // Scaled as a mixed-precision loop would, to keep the gradients of a mean above the smallest f16.
    loss(&t.variable(&[t.voxels, 6], t.dtype)?, &labels, &config)? * t.voxels as f64
}

fn optimize<O: Optimizer>(t: &mut Trial, config: O::Config) -> Result<Tensor> {
    let x = Var::from_tensor(&t.constant(&[t.voxels.max(1), 5], t.dtype)?)?;
    let mut optimizer = O::new(vec![x.clone()], config)?;
    for _ in 0..3 {
        optimizer.backward_step(&(x.as_tensor() * t.constant(x.dims(), t.dtype)?)?)?;
    }
    Ok(x.as_detached_tensor())
}
