//! The differentiable ops, each a call of the Rust API on the tensors that Python lists for it.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::Target;
use candle_minkowski_sparse_tensor::foreign::{self, Dlpack};
use candle_minkowski_sparse_tensor::fused::{BatchNorm, Stage, Statistics, Update};
use candle_minkowski_sparse_tensor::*;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Capsule, device_of, run};
use crate::maps::{Manager, Map, Points, Region};

/// An output, and its map if it has one.
type Outcome = Result<(Tensor, Option<Map>)>;
type Compute = dyn Fn(&[Tensor]) -> Outcome + Send + Sync;

#[pyclass(frozen)]
pub struct Op {
    /// How many of its inputs, from the first, the backward pass reads.
    #[pyo3(get)]
    reads: usize,
    compute: Box<Compute>,
}

#[pyclass(frozen)]
pub struct Pullback(foreign::Pullback);

#[derive(FromPyObject)]
enum Rows {
    Voxels(Map),
    Points(Points),
}

/// The output map, or whether it is to be expanded.
#[derive(FromPyObject)]
enum Output {
    Given(Map),
    Expanded(bool),
}

impl From<Output> for Target {
    fn from(output: Output) -> Self {
        match output {
            Output::Given(map) => Self::Map(map.key),
            Output::Expanded(true) => Self::Expanded,
            Output::Expanded(false) => Self::Natural,
        }
    }
}

fn named<T, const N: usize>(name: &str, choices: [(&str, T); N]) -> PyResult<T> {
    let found = choices.into_iter().find(|choice| choice.0 == name);
    found.map(|choice| choice.1).ok_or_else(|| PyValueError::new_err(format!("this op has no mode {name:?}")))
}

fn pooling(name: &str) -> PyResult<Pooling> {
    named(name, [("sum", Pooling::Sum), ("average", Pooling::Average), ("max", Pooling::Max)])
}

impl Op {
    fn sparse(reads: usize, op: impl Fn(&[Tensor]) -> Result<SparseTensor> + Send + Sync + 'static) -> Self {
        Self { reads, compute: Box::new(move |given| op(given).map(|y| (y.features().clone(), Some(Map::of(&y))))) }
    }

    fn plain(reads: usize, op: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { reads, compute: Box::new(move |given| Ok((op(given)?, None))) }
    }
}

/// Each constructor's comment lists the op's tensors.
#[pymethods]
impl Op {
    /// Each tensor comes with whether its gradient is wanted.
    fn forward(&self, py: Python, given: Vec<(Capsule, bool)>) -> PyResult<(Dlpack, Option<Map>, Pullback)> {
        let given: Vec<_> = given.into_iter().map(|(capsule, wanted)| (capsule.0, wanted)).collect();
        run(py, || {
            let device = device_of(given.iter().map(|(tensor, _)| tensor))?;
            foreign::forward(given, &device, &self.compute).map(|(output, map, back)| (output, map, Pullback(back)))
        })
    }

    /// The features, the kernel, and a bias if there is one.
    #[staticmethod]
    fn conv(map: Map, region: Region, output: Output, transposed: bool) -> Self {
        let (target, conv) =
            (output.into(), if transposed { SparseTensor::conv_transpose } else { SparseTensor::conv });
        Self::sparse(2, move |given| {
            conv(&map.with(&given[0])?, &Filter::new(given[1].clone(), given.get(2).cloned())?, &region.0, &target)
        })
    }

    /// The same.
    #[staticmethod]
    fn channelwise_conv(map: Map, region: Region, output: Output) -> Self {
        let target = output.into();
        Self::sparse(2, move |given| map.with(&given[0])?.channelwise_conv(&given[1], given.get(2), &region.0, &target))
    }

    /// The features.
    #[staticmethod]
    fn pool(map: Map, region: Region, output: Output, mode: &str) -> PyResult<Self> {
        let (target, pooling) = (output.into(), pooling(mode)?);
        Ok(Self::sparse(0, move |given| map.with(&given[0])?.pool(pooling, &region.0, &target)))
    }

    /// The features.
    #[staticmethod]
    fn pool_transpose(map: Map, region: Region, output: Output) -> Self {
        let target = output.into();
        Self::sparse(0, move |given| map.with(&given[0])?.pool_transpose(&region.0, &target))
    }

    /// The features.
    #[staticmethod]
    fn global_pool(map: Map, mode: &str) -> PyResult<Self> {
        pooling(mode).map(|pooling| Self::sparse(0, move |given| map.with(&given[0])?.global_pool(pooling)))
    }

    /// The features, and the global ones.
    #[staticmethod]
    fn broadcast(map: Map, global: Map, mode: &str) -> PyResult<Self> {
        let mode = named(
            mode,
            [("add", Broadcast::Add), ("mul", Broadcast::Mul), ("copy", Broadcast::Copy), ("cat", Broadcast::Concat)],
        )?;
        let reads = if mode == Broadcast::Mul { 2 } else { 0 };
        Ok(Self::sparse(reads, move |given| map.with(&given[0])?.broadcast(mode, &global.with(&given[1])?)))
    }

    /// The features, and the mask.
    #[staticmethod]
    fn prune(map: Map) -> Self {
        Self::sparse(0, move |given| map.with(&given[0])?.prune(&given[1]))
    }

    /// The features of each map.
    #[staticmethod]
    fn union(maps: Vec<Map>) -> Self {
        Self::sparse(0, move |given| {
            let parts = maps.iter().zip(given).map(|(map, features)| map.with(features)).collect::<Result<Vec<_>>>()?;
            SparseTensor::union(&Vec::from_iter(&parts))
        })
    }

    /// The features of both sides.
    #[staticmethod]
    fn arithmetic(left: Map, right: Map, mode: &str) -> PyResult<Self> {
        type Operator = fn(SparseTensor, SparseTensor) -> Result<SparseTensor>;
        let (reads, operator) = named::<(usize, Operator), _>(
            mode,
            [
                ("add", (0, |a, b| a + b)),
                ("sub", (0, |a, b| a - b)),
                ("mul", (2, |a, b| a * b)),
                ("truediv", (2, |a, b| a / b)),
            ],
        )?;
        Ok(Self::sparse(reads, move |given| operator(left.with(&given[0])?, right.with(&given[1])?)))
    }

    /// The features, the weight, the bias, the running mean and variance, and the count of steps. With a `momentum`, it
    /// goes by the batch and changes the last three.
    #[staticmethod]
    fn batch_norm(rows: Rows, eps: f64, momentum: Option<f64>) -> Self {
        Self::plain(3, move |given| {
            let update = |momentum| Statistics::Tracked(Update { momentum, steps: given[5].clone() });
            let (affine, statistics) =
                (Some((given[1].clone(), given[2].clone())), momentum.map_or(Statistics::Running, update));
            let stage = Stage::default().normalized(BatchNorm {
                mean: given[3].clone(),
                variance: given[4].clone(),
                eps,
                affine,
                statistics,
            });
            Ok(match &rows {
                Rows::Voxels(map) => map.with(&given[0])?.through(stage)?.features().clone(),
                Rows::Points(points) => points.0.with_features(given[0].clone())?.through(stage)?.features().clone(),
            })
        })
    }

    /// The features, and the weight and the bias if there are any.
    #[staticmethod]
    fn instance_norm(map: Map, eps: f64) -> Self {
        Self::sparse(3, move |given| {
            map.with(&given[0])?.group_norm(given[0].dim(1)?, eps, given.get(1).zip(given.get(2)))
        })
    }

    /// The points' features.
    #[staticmethod]
    fn voxelize(points: Points, stride: Vec<usize>, mode: &str) -> PyResult<Self> {
        let reduction = named(
            mode,
            [
                ("first", Reduction::First),
                ("sum", Reduction::Sum),
                ("average", Reduction::Average),
                ("max", Reduction::Max),
            ],
        )?;
        Ok(Self::sparse(0, move |given| points.0.with_features(given[0].clone())?.voxelize_at(&stride[..], reduction)))
    }

    /// The points' features.
    #[staticmethod]
    fn pool_onto(points: Points, map: Map, mode: &str) -> PyResult<Self> {
        let pooling = pooling(mode)?;
        Ok(Self::sparse(0, move |given| points.0.with_features(given[0].clone())?.pool_onto(&map.bare()?, pooling)))
    }

    /// The points' features.
    #[staticmethod]
    fn splat(points: Points) -> Self {
        Self::sparse(0, move |given| points.0.with_features(given[0].clone())?.splat())
    }

    /// The voxels' features.
    #[staticmethod]
    fn slice(points: Points, map: Map) -> Self {
        Self::plain(0, move |given| Ok(points.0.slice(&map.with(&given[0])?)?.features().clone()))
    }

    /// The features, and the positions.
    #[staticmethod]
    fn interpolate(map: Map) -> Self {
        Self::plain(0, move |given| map.with(&given[0])?.interpolate(&given[1], MissingCorners::Zero))
    }

    /// The features, the sources, the targets, and the weights if there are any.
    #[staticmethod]
    fn pool_pairs(rows: usize, mode: &str) -> PyResult<Self> {
        let pooling = pooling(mode)?;
        Ok(Self::plain(0, move |given| pool_pairs(&given[0], &given[1], &given[2], given.get(3), rows, pooling)))
    }

    /// The features. `shape` has the batch size first, and no channels.
    #[staticmethod]
    fn to_dense(map: Map, origin: Vec<i32>, shape: Option<Vec<usize>>, contract_stride: bool) -> Self {
        let mut config = ToDenseConfig::default().origin(origin).contract_stride(contract_stride);
        if let Some((&batch_size, shape)) = shape.as_ref().and_then(|shape| shape.split_first()) {
            config = config.batch_size(batch_size).shape(shape);
        }
        Self::plain(0, move |given| map.with(&given[0])?.to_dense(&config))
    }

    /// The grid.
    #[staticmethod]
    fn from_dense(manager: &Manager, channel_axis: usize, keep_zeros: bool) -> Self {
        let config = FromDenseConfig::default().manager(&manager.0).channel_axis(channel_axis).keep_zeros(keep_zeros);
        Self::sparse(0, move |given| SparseTensor::from_dense(&given[0], &config))
    }
}

#[pymethods]
impl Pullback {
    fn gradients(&self, py: Python, saved: Vec<Capsule>, gradient: Capsule) -> PyResult<Vec<Option<Dlpack>>> {
        let saved = saved.into_iter().map(|capsule| capsule.0).collect();
        run(py, || self.0.gradients(saved, gradient.0))
    }
}
