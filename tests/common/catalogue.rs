//! Every differentiable op on a sparse tensor, for the tests that must hold for all of them.

use candle_core::{Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, soft_iou};
use candle_minkowski::*;

use super::random;

pub const CHANNELS: usize = 4;

pub struct Op {
    pub name: &'static str,
    /// The shapes of the parameters that `run` takes.
    pub parameters: &'static [&'static [usize]],
    pub run: fn(&SparseTensor, &[Tensor]) -> Result<Tensor>,
}

const fn op(
    name: &'static str,
    parameters: &'static [&'static [usize]],
    run: fn(&SparseTensor, &[Tensor]) -> Result<Tensor>,
) -> Op {
    Op { name, parameters, run }
}

/// All take a 3-D tensor of [`CHANNELS`] channels.
pub const OPS: &[Op] = &[
    op("conv", &[&[27, 4, 5], &[5]], |x, p| out(x.conv(&filter(p)?, &Window::cube([3; 3]), &Target::Natural))),
    op("cross conv", &[&[7, 4, 3]], |x, p| {
        out(x.conv(&filter(p)?, &Window::cross([3; 3]).dilation(2), &Target::Natural))
    }),
    op("strided conv", &[&[8, 4, 3]], |x, p| out(x.conv(&filter(p)?, &halving(), &Target::Natural))),
    op("expanding conv", &[&[2, 4, 3]], |x, p| {
        out(x.conv(&filter(p)?, &Window::custom([[0, 0, 1], [5, -1, 0]]), &Target::Expanded))
    }),
    op("conv_transpose", &[&[8, 4, 3], &[1, 3]], |x, p| {
        out(coarse(x)?.conv_transpose(&filter(p)?, &halving(), &Target::Natural))
    }),
    op("generative", &[&[8, 4, 3]], |x, p| out(coarse(x)?.conv_transpose(&filter(p)?, &halving(), &Target::Expanded))),
    op("linear", &[&[4, 6], &[6]], |x, p| out(x.linear(&filter(p)?))),
    op("channelwise", &[&[8, 4], &[1, 4]], |x, p| {
        out(x.channelwise_conv(&p[0], Some(&p[1]), &halving(), &Target::Natural))
    }),
    op("sum pool", &[], |x, _| out(x.pool(Pooling::Sum, &Window::cube([3; 3]), &Target::Natural))),
    op("average pool", &[], |x, _| out(coarse(x))),
    op("max pool", &[], |x, _| out(x.pool(Pooling::Max, &Window::cube([3; 3]).stride(2), &Target::Natural))),
    op("pool_transpose", &[], |x, _| out(coarse(x)?.pool_transpose(&halving(), &Target::Natural))),
    op("global sum", &[], |x, _| out(x.global_pool(Pooling::Sum))),
    op("broadcast add", &[], |x, _| out(x.broadcast(Broadcast::Add, &x.global_pool(Pooling::Max)?))),
    op("broadcast mul", &[], |x, _| out(x.broadcast(Broadcast::Mul, &x.global_pool(Pooling::Average)?))),
    op("broadcast copy", &[], |x, _| out(x.broadcast(Broadcast::Copy, &x.global_pool(Pooling::Average)?))),
    op("broadcast concat", &[], |x, _| out(x.broadcast(Broadcast::Concat, &x.global_pool(Pooling::Sum)?))),
    op("cat", &[], |x, _| out(SparseTensor::cat(&[x, &x.relu()?, &x.leaky_relu(0.1)?, x]))),
    op("dropout", &[], |x, _| out(x.dropout(0.3, 1))),
    op("group_norm", &[&[4], &[4]], |x, p| out(x.group_norm(2, 1e-3, Some((&p[0], &p[1]))))),
    op("prune", &[], |x, _| out(every(x, 3))),
    op("union", &[], |x, _| out(SparseTensor::union(&[&every(x, 2)?, &every(x, 3)?, &every(x, 5)?]))),
    op("add", &[], |x, _| out(x + x.relu()?)),
    op("sub", &[], |x, _| out(every(x, 2)? - every(&x.relu()?, 3)?)),
    op("mul", &[], |x, _| out(every(x, 2)? * every(x, 3)?)),
    op("div", &[], |x, _| out(every(x, 2)? / every(&nn::Activation::Sigmoid.forward(x)?, 3)?)),
    op("dense and back", &[], |x, _| {
        let grid = coarse(x)?.to_dense(&ToDenseConfig::default().origin([-20; 3]).batch_size(3))?;
        out(SparseTensor::from_dense(&grid, &FromDenseConfig::default()))
    }),
    op("voxelize first", &[], |x, _| out(points(x)?.voxelize_at(2, Reduction::First))),
    op("voxelize max", &[], |x, _| out(points(x)?.voxelize_at(2, Reduction::Max))),
    op("cat_slice", &[], |x, _| out(points(x)?.cat_slice(&points(x)?.voxelize(Reduction::Average)?))),
    op("splat", &[], |x, _| out(points(x)?.splat())),
    op("interpolate", &[], |x, _| out(points(x)?.interpolate(&coarse(x)?, MissingCorners::Renormalize))),
    op("split and collate", &[], |x, _| {
        let samples = [x.sample(2)?, x.sample(1)?].into_iter().chain(x.split()?);
        Ok(collate(&samples.map(|sample| (sample.features, sample.coordinates)).collect::<Vec<_>>())?.0)
    }),
    op("cross_entropy", &[], |x, _| cross_entropy(x.features(), &labels(x)?, &weighted(x)?)),
    op("soft_iou", &[], |x, _| soft_iou(x.features(), &labels(x)?, &weighted(x)?)),
];

fn out(result: Result<impl Features>) -> Result<Tensor> {
    Ok(result?.features().clone())
}

fn filter(parameters: &[Tensor]) -> Result<Filter> {
    Filter::new(parameters[0].clone(), parameters.get(1).cloned())
}

pub fn halving() -> Window {
    Window::cube([2; 3]).stride(2)
}

fn coarse(x: &SparseTensor) -> Result<SparseTensor> {
    x.pool(Pooling::Average, &halving(), &Target::Natural)
}

fn every(x: &SparseTensor, nth: usize) -> Result<SparseTensor> {
    x.prune(&Tensor::from_iter((0..x.rows()).map(|row| u8::from(row % nth == 0)), x.device())?)
}

/// The rows as points, each moved off its voxel.
fn points(x: &SparseTensor) -> Result<TensorField> {
    let (cpu, dtype) = (candle_core::Device::Cpu, candle_core::DType::F64);
    let jitter = random(&[x.rows(), 4], 5, dtype, &cpu)?.broadcast_mul(&Tensor::new(&[0.0, 1.0, 1.0, 1.0], &cpu)?)?;
    let positions = (x.coordinates()?.to_device(&cpu)?.to_dtype(dtype)? + jitter)?;
    TensorField::new(x.features().clone(), &positions.to_device(x.device())?)
}

fn labels(x: &SparseTensor) -> Result<Tensor> {
    Tensor::from_iter((0..x.rows() as i64).map(|row| row % 5 - 1), x.device())
}

fn weighted(x: &SparseTensor) -> Result<LossConfig> {
    Ok(LossConfig::default().ignore_label(-1).class_weights(Tensor::new(&[1f32, 0.5, 2.0, 0.0], x.device())?))
}
