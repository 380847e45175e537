//! Differentiable ops on features at float positions.

mod continuous;
mod conv;
mod devoxelize;
mod plain;
mod pooling;
mod snapshot;
mod sparse;
mod sum;

pub use candle_minkowski_kernels::points::conv::{CoordinateMapping, Interpolation};
pub use continuous::{Extents, FilterSampling, Placement, continuous_conv, continuous_conv_transpose};
pub use conv::{ConvOptions, Neighborhood, sparse_conv, sparse_conv_transpose};
pub use devoxelize::{TrilinearCorners, trilinear_corners, trilinear_devoxelize};
#[doc(hidden)]
pub use plain::PlainRows;
pub use pooling::{FeatureMode, PooledPoints, PositionMode, VoxelPoolingConfig, voxel_pooling};
pub use sparse::ToPointsConfig;
pub use sum::reduce_subarrays_sum;
