//! The ops that `minkowski check` runs.

use candle_core::{DType, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, soft_iou};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;

use super::{Trial, values};

pub(super) struct Check {
    pub(super) name: &'static str,
    /// Whether the check runs in a format.
    pub(super) takes: fn(DType, Precision) -> bool,
    pub(super) op: fn(&mut Trial) -> Result<Tensor>,
}

/// An op with a matrix product, which is all that TF32 changes.
const fn product(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |_, _| true, op }
}

pub(super) const fn plain(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |_, precision| precision == Precision::Native, op }
}

/// Rounding flips some ReLUs of a network, and with each a whole gradient, so only `f64` has a bound.
pub(super) const fn exact(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |dtype, _| dtype == DType::F64, op }
}

pub(super) const CHECKS: &[Check] = &[
    product("conv 3x3x3", |t| conv(t, [32, 32], Window::cube([3; 3]), Target::Natural)),
    product("conv odd channels", |t| conv(t, [5, 71], Window::cross([3; 3]), Target::Natural)),
    product("conv 5x5x5", |t| conv(t, [3, 8], Window::cube([5; 3]), Target::Natural)),
    product("conv strided", |t| conv(t, [72, 96], halving(), Target::Natural)),
    product("conv expanding", |t| conv(t, [4, 4], Window::cube([3; 3]).stride(2), Target::Expanded)),
    product("conv_transpose", |t| conv_transpose(t, Target::Natural)),
    product("conv_transpose generative", |t| conv_transpose(t, Target::Expanded)),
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
    plain("cat", |t| unary(t, |x| SparseTensor::cat(&[x, &x.relu()?]))),
    plain("leaky_relu", |t| unary(t, |x| x.leaky_relu(0.25))),
    plain("dropout", |t| unary(t, |x| x.dropout(0.5, 3))),
    plain("group_norm", |t| {
        let (weight, bias) = (t.variable(&[33], t.dtype)?, t.variable(&[33], t.dtype)?);
        unary(t, |x| x.group_norm(3, 1e-5, Some((&weight, &bias))))
    }),
    plain("prune", |t| unary(t, |x| x.prune(&x.features().narrow(1, 0, 1)?.squeeze(1)?.gt(0.0)?))),
    plain("union", |t| binary(t, |a, b| SparseTensor::union(&[a, b]))),
    plain("add", |t| binary(t, |a, b| a + b)),
    plain("sub", |t| binary(t, |a, b| a - b)),
    plain("mul", |t| binary(t, |a, b| a * b)),
    plain("div", |t| binary(t, |a, b| a / b)),
    plain("to_dense", |t| {
        let corner = -((t.voxels as f64).cbrt().ceil() as i32);
        t.sparse(3)?.to_dense(&ToDenseConfig::default().origin([corner; 3]))
    }),
    plain("from_dense", |t| {
        let x = SparseTensor::from_dense(&t.variable(&[2, 2, 9, 7], t.dtype)?.relu()?, &FromDenseConfig::default())?;
        t.features(x)
    }),
    plain("voxelize first", |t| voxelized(t, |points| points.voxelize(Reduction::First))),
    plain("voxelize average", |t| voxelized(t, |points| points.voxelize_at(2, Reduction::Average))),
    plain("voxelize sum", |t| voxelized(t, |points| points.voxelize(Reduction::Sum))),
    plain("voxelize max", |t| voxelized(t, |points| points.voxelize_at(3, Reduction::Max))),
    plain("splat", |t| voxelized(t, TensorField::splat)),
    plain("cat_slice", |t| Ok(field(t)?.cat_slice(&t.sparse(4)?)?.features().clone())),
    plain("interpolate", |t| t.sparse(9)?.interpolate(&t.positions()?, MissingCorners::Zero)),
    plain("interpolate renormalized", |t| t.sparse(9)?.interpolate(&t.positions()?, MissingCorners::Renormalize)),
    plain("cross_entropy", |t| loss(t, cross_entropy)),
    plain("soft_iou", |t| loss(t, soft_iou)),
    plain("adamw", |t| optimize::<AdamW>(t, AdamWConfig::new(0.05))),
    plain("sgd", |t| optimize::<Sgd>(t, SgdConfig::new(0.05).momentum(0.9).weight_decay(0.1))),
    exact("minkunet", |t| {
        let (parameters, config) =
            (Parameters::new(0), MinkUNetConfig::new([1; 8], [4, 6, 4, 4, 4, 6, 4, 4]).stem(4, 3));
        let net = MinkUNet::new(3, 5, &config, parameters.builder(t.dtype, t.device))?;
        t.variables.extend(parameters.trainable());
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
    let parameters = Parameters::new(0);
    let vb = parameters.builder(if t.dtype == DType::F64 { DType::F64 } else { DType::F32 }, t.device);
    let norm = BatchNorm::new(24, BatchNormConfig::default(), vb.pp("norm"))?;
    let mut layer =
        ConvNorm::new(Conv::new(16, 24, halving(), vb.pp("conv"))?, norm.clone()).activation(Activation::Identity);
    layer.set_precision(t.precision)?;
    t.variables.extend(parameters.trainable());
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
    let global = t.variable(&[3, 33], t.dtype)?;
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

fn loss(t: &mut Trial, loss: fn(&Tensor, &Tensor, &LossConfig) -> Result<Tensor>) -> Result<Tensor> {
    let labels = Tensor::from_iter((0..t.voxels as i64).map(|row| row * row % 7 - 1), t.device)?;
    let config = LossConfig::default().ignore_label(-1).class_weights(t.constant(&[6], DType::F32)?.abs()?);
    // Scaled as a mixed-precision loop would, to keep the gradients of a mean above the smallest f16.
    loss(&t.variable(&[t.voxels, 6], t.dtype)?, &labels, &config)? * t.voxels as f64
}

fn optimize<O: Optimizer>(t: &mut Trial, config: O::Config) -> Result<Tensor> {
    let x = t.variable(&[t.voxels, 5], t.dtype)?;
    let mut optimizer = O::new(t.variables.clone(), config)?;
    for _ in 0..3 {
        optimizer.backward_step(&(&x * t.constant(x.dims(), t.dtype)?)?)?;
    }
    Ok(x.detach())
}
