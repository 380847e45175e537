//! Sparse convolutional networks on [candle](candle_core), for the CPU and CUDA, with the same bits on every run.
//!
//! A [`SparseTensor`] is a matrix of features on the rows of a coordinate map, which a [`CoordinateMapManager`] owns.
//! A [`TensorField`] holds features on points and goes to voxels and back. Every op is a candle op, so
//! `loss.backward()` reaches through all of them. [`nn`] has the layers, models, losses and optimizers.

pub mod points;

pub use candle_core;
pub use candle_minkowski_coordinate_map::{
    AxisExtent, CoordinateMapKey, CoordinateMapManager, Insertion, KernelMap, MapConfig, PerAxis, Target, Window,
};
#[cfg(feature = "nccl")]
#[doc(hidden)]
pub use candle_minkowski_kernels::Nccl;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use candle_minkowski_kernels::tuning;
pub use candle_minkowski_kernels::{conv::cpu_instruction_set, storage::keep_freed_memory};
pub use candle_minkowski_nn as nn;
pub use candle_minkowski_sparse_tensor::{
    AllReduce, Broadcast, Curve, CurveOrder, Features, Filter, FromDenseConfig, MissingCorners, Mode, Patch, Patches,
    Pooling, Precision, Profile, ProfileEntry, Profiler, Quantized, Reduction, Sample, SparseTensor, TensorField,
    ToDenseConfig, backward, collate, pool_pairs, sparse_quantize,
};
pub use candle_nn;

/// The traits whose methods nearly every program calls.
pub mod prelude {
    pub use candle_nn::Optimizer;

    pub use crate::Features;
    pub use crate::nn::SparseModule;
}

/// The manual's examples run as doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/models.md")]
#[doc = include_str!("../docs/points.md")]
#[doc = include_str!("../docs/python.md")]
#[doc = include_str!("../docs/transformers.md")]
#[doc = include_str!("../tests/released.md")]
struct Manual;
