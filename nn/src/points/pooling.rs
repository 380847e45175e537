//! Voxel pooling as a layer.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::points::Points;
use candle_minkowski_sparse_tensor::points::{
    FeatureMode, PooledPoints, PositionMode, VoxelPoolingConfig, voxel_pooling,
};

/// [`voxel_pooling`] with fixed modes. As in Open3D, the layer's default is the voxel's centre and the maximum.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::Points;
/// # use candle_minkowski_nn::points::VoxelPooling;
/// let points = Points::new(&Tensor::new(&[[0.1f32, 0., 0.], [0.2, 0., 0.]], &Device::Cpu)?)?;
/// let pooled = VoxelPooling::default().forward(&Tensor::new(&[[1f32], [2.]], &Device::Cpu)?, &points, 1.0)?;
/// assert_eq!(pooled.features.to_vec2::<f32>()?, [[2.]]);
/// assert_eq!(pooled.to_sparse()?.coordinates()?.to_vec2::<i32>()?, [[0, 0, 0, 0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct VoxelPooling(VoxelPoolingConfig);

impl Default for VoxelPooling {
    fn default() -> Self {
        Self::new(PositionMode::Center, FeatureMode::Max)
    }
}

impl VoxelPooling {
    /// A layer with these modes.
    pub fn new(position_fn: PositionMode, feature_fn: FeatureMode) -> Self {
        Self(VoxelPoolingConfig::default().position_fn(position_fn).feature_fn(feature_fn))
    }

    /// Pools the `features` of `points` into voxels of `voxel_size`.
    pub fn forward(&self, features: &Tensor, points: &Points, voxel_size: f64) -> Result<PooledPoints> {
        voxel_pooling(features, points, voxel_size, &self.0)
    }
}
