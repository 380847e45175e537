//! The ops beyond convolution and pooling, as `benchmarks/peers/ops.py` times them in MinkowskiEngine.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_minkowski::prelude::*;
use candle_minkowski::*;

use super::workload::{Lap, Workload, facts, random};

const CHANNELS: usize = 32;
/// A dense grid of the whole scene would not fit in memory with more.
const DENSE_CHANNELS: usize = 4;

/// What an op starts from. It is made anew for each run, so that the op builds its own maps.
pub struct Inputs {
    x: SparseTensor,
    /// `x` moved by one voxel.
    shifted: SparseTensor,
    coarse: SparseTensor,
    /// Two points in each voxel.
    points: TensorField,
}

/// Prepares, restarts the lap's clock, then runs the op.
type Op = fn(Inputs, &mut Lap) -> candle_core::Result<()>;

pub const OPS: [(&str, Op); 19] = [
    ("generative_conv", |i, lap| {
        let filter = Filter::new(like(&i.x, 8 * CHANNELS, CHANNELS)?.reshape((8, CHANNELS, CHANNELS))?, None)?;
        lap.time(|| i.coarse.conv_transpose(&filter, &halving(), &Target::Expanded))
    }),
    ("channelwise_conv", |i, lap| {
        let kernel = like(&i.x, 27, CHANNELS)?;
        lap.time(|| i.x.channelwise_conv(&kernel, None, &Window::cube([3; 3]), &Target::Natural))
    }),
    ("pool_transpose", |i, lap| lap.time(|| i.coarse.pool_transpose(&halving(), &Target::Natural))),
    ("prune", |i, lap| {
        let keep = i.x.features().narrow(1, 0, 1)?.squeeze(1)?.gt(0.0)?;
        lap.time(|| i.x.prune(&keep))
    }),
    ("union", |i, lap| lap.time(|| SparseTensor::union(&[&i.x, &i.shifted]))),
    ("add", |i, lap| lap.time(|| &i.x + &i.shifted)),
    ("mul", |i, lap| lap.time(|| &i.x * &i.shifted)),
    ("voxelize_first", |i, lap| voxelize(&i.points, Reduction::First, lap)),
    ("voxelize_average", |i, lap| voxelize(&i.points, Reduction::Average, lap)),
    ("voxelize_sum", |i, lap| voxelize(&i.points, Reduction::Sum, lap)),
    ("voxelize_max", |i, lap| voxelize(&i.points, Reduction::Max, lap)),
    ("slice", |i, lap| i.points.voxelize(Reduction::Average).and_then(|voxels| lap.time(|| i.points.slice(&voxels)))),
    ("cat_slice", |i, lap| {
        i.points.voxelize(Reduction::Average).and_then(|voxels| lap.time(|| i.points.cat_slice(&voxels)))
    }),
    ("splat", |i, lap| lap.time(|| i.points.splat())),
    ("interpolate", |i, lap| lap.time(|| i.x.interpolate(i.points.positions(), MissingCorners::Zero))),
    ("sparse_quantize", |i, lap| {
        let points = i.points.positions().narrow(1, 1, 3)?.contiguous()?;
        let labels = Tensor::arange(0, i.points.rows() as i64, points.device())?;
        lap.time(|| sparse_quantize(&points, &[1.0])?.labels(&labels, -100))
    }),
    ("instance_norm", |i, lap| {
        let affine = like(&i.x, 1, CHANNELS)?;
        lap.time(|| i.x.group_norm(CHANNELS, 1e-8, Some((&affine, &affine))))
    }),
    ("to_dense", |i, lap| narrow(&i.x).and_then(|x| lap.time(|| x.to_dense(&ToDenseConfig::default())))),
    ("from_dense", |i, lap| {
        let grid = narrow(&i.x)?.to_dense(&ToDenseConfig::default())?;
        lap.time(|| SparseTensor::from_dense(&grid, &FromDenseConfig::default()))
    }),
];

fn halving() -> Window {
    Window::cube([2; 3]).stride(2)
}

fn like(x: &SparseTensor, rows: usize, channels: usize) -> candle_core::Result<Tensor> {
    random(rows, channels, x.features().dtype(), x.device())
}

fn narrow(x: &SparseTensor) -> candle_core::Result<SparseTensor> {
    x.with_features(like(x, x.rows(), DENSE_CHANNELS)?)
}

fn voxelize(points: &TensorField, reduction: Reduction, lap: &mut Lap) -> candle_core::Result<()> {
    lap.time(|| TensorField::new(points.features().clone(), points.positions())?.voxelize(reduction))
}

pub fn workload(coordinates: &Tensor, (name, op): (&str, Op), dtype: DType) -> Result<Workload> {
    let (device, rows) = (coordinates.device().clone(), coordinates.dim(0)?);
    let cells = coordinates.to_device(&Device::Cpu)?.to_dtype(DType::F64)?;
    let cells = cells.broadcast_sub(&((cells.min_keepdim(0)? / 16.0)?.floor()? * 16.0)?)?;
    let moved = |by: [f64; 4], dtype| {
        cells.broadcast_add(&Tensor::new(&by, &Device::Cpu)?)?.to_dtype(dtype)?.to_device(&device)
    };
    let (own, shifted) = (moved([0.0; 4], DType::I32)?, moved([0.0, 1.0, 0.0, 0.0], DType::I32)?);
    let positions =
        Tensor::cat(&[moved([0.0, 0.2, 0.3, 0.4], DType::F32)?, moved([0.0, 0.8, 0.7, 0.6], DType::F32)?], 0)?;
    let features = random(2 * rows, CHANNELS, dtype, &device)?;
    let step = move |lap: &mut Lap| {
        let x = SparseTensor::new(features.narrow(0, 0, rows)?, &own)?;
        let shifted =
            SparseTensor::insert(x.features().clone(), &shifted, x.manager(), &MapConfig::default(), Reduction::First)?;
        let coarse = x.pool(Pooling::Sum, &halving(), &Target::Natural)?;
        let points = TensorField::new(features.clone(), &positions)?;
        device.synchronize()?;
        Ok(op(Inputs { x, shifted, coarse, points }, lap)?)
    };
    Ok(Workload { step: Box::new(step), flop: None, facts: facts([("op", name.into())]) })
}
