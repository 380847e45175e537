//! Ops on float positions, after Open3D-ML: searches, voxels, and convolutions over neighbour lists.
//!
//! [`Points`] holds checked positions, a search turns two of them into a [`NeighborList`], and the convolutions run
//! over that. The layers in [`nn`] do both steps. [`PooledPoints::to_sparse`] and
//! [`SparseTensor::to_points`](crate::SparseTensor::to_points) connect them to the sparse layers.
//!
//! ```
//! use candle_minkowski::candle_core::{DType, Device, Tensor};
//! use candle_minkowski::nn::Parameters;
//! use candle_minkowski::points::nn::{ContinuousConv, ContinuousConvConfig, VoxelPooling};
//! use candle_minkowski::points::{Points, ToPointsConfig};
//!
//! let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
//! let conv = ContinuousConv::new(1, 8, [3, 3, 3], &ContinuousConvConfig::default(), vb.pp("conv"))?;
//!
//! let points = Points::new(&Tensor::rand(0f32, 1., (500, 3), &Device::Cpu)?)?;
//! let features = conv.forward(&Tensor::ones((500, 1), DType::F32, &Device::Cpu)?, &points, &points, 0.4)?;
//! let voxels = VoxelPooling::default().forward(&features, &points, 0.25)?.to_sparse()?;
//! let (centres, features) = voxels.to_points(&ToPointsConfig::new(0.25))?;
//! assert_eq!(features.dims(), [centres.len(), 8]);
//! # Ok::<(), candle_minkowski::candle_core::Error>(())
//! ```

pub use candle_minkowski_coordinate_map::points::{
    Distances, HashTableConfig, Metric, NeighborList, Neighbors, Points, SearchConfig, SpatialHashTable, VoxelOrder,
    VoxelizeConfig, Voxels, farthest_point_sampling, feature_knn_search, fixed_radius_search, knn_search,
    radius_search, voxelize,
};
pub use candle_minkowski_nn::points as nn;
pub use candle_minkowski_sparse_tensor::points::{
    ConvOptions, CoordinateMapping, Extents, FeatureMode, FilterSampling, Interpolation, Neighborhood, Placement,
    PooledPoints, PositionMode, ToPointsConfig, TrilinearCorners, VoxelPoolingConfig, continuous_conv,
    continuous_conv_transpose, reduce_subarrays_sum, sparse_conv, sparse_conv_transpose, trilinear_corners,
    trilinear_devoxelize, voxel_pooling,
};
