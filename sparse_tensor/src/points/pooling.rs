//! One point and one feature vector per occupied voxel.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::Points;
use candle_minkowski_kernels::lists::{RowLists, SumOptions};
use candle_minkowski_kernels::points::lists;
use candle_minkowski_kernels::points::voxels::{self, Axis, Sorting};
use candle_minkowski_kernels::{check, rows};

use crate::SparseTensor;
use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};

const OP: &str = "voxel_pooling";

/// Where a voxel's pooled point lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PositionMode {
    /// At the mean of its points.
    #[default]
    Average,
    /// At its point nearest to the centre, the first on a tie.
    NearestNeighbor,
    /// At its centre.
    Center,
}

/// How a voxel's features are pooled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FeatureMode {
    /// Their mean. That of integers is truncated toward zero.
    #[default]
    Average,
    /// Those of the point nearest to the centre, the first on a tie.
    NearestNeighbor,
    /// Their maximum per channel. The first point that holds it gets the gradient.
    Max,
}

/// The modes of [`voxel_pooling`]. Both average by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct VoxelPoolingConfig {
    position_fn: PositionMode,
    feature_fn: FeatureMode,
}

impl VoxelPoolingConfig {
    /// Sets where a voxel's pooled point lies.
    pub fn position_fn(self, position_fn: PositionMode) -> Self {
        Self { position_fn, ..self }
    }

    /// Sets how a voxel's features are pooled.
    pub fn feature_fn(self, feature_fn: FeatureMode) -> Self {
        Self { feature_fn, ..self }
    }
}

/// One row per occupied voxel, ascending by batch item, then x, then y, then z.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PooledPoints {
    /// The pooled positions, in the batch items of the input.
    pub points: Points,
    /// The pooled `[voxels, channels]` features.
    pub features: Tensor,
    /// `i32 [voxels, 4]`: the batch item and the voxel.
    pub coordinates: Tensor,
    /// `u32`: the row of each input point, with which `index_select` takes results back to the points.
    pub voxel_of_point: Tensor,
}

impl PooledPoints {
    /// The features on their voxels, row for row, for the sparse layers. Gradients pass through.
    pub fn to_sparse(&self) -> Result<SparseTensor> {
        SparseTensor::new(self.features.clone(), &self.coordinates)
    }
}

/// Merges the points of each batch item that share a voxel, `floor(position * (1 / voxel_size))`.
///
/// `features` is `[points, channels]` of a float type, `i32` or `i64`. Floats have a gradient.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::Points;
/// # use candle_minkowski_sparse_tensor::points::*;
/// let points = Points::new(&Tensor::new(&[[0.25f32, 0., 0.], [-3., 0., 0.], [0.75, 0., 0.]], &Device::Cpu)?)?;
/// let features = Tensor::new(&[[-3f32], [7.], [-1.]], &Device::Cpu)?;
/// let pooled = voxel_pooling(&features, &points, 1.0, &VoxelPoolingConfig::default().feature_fn(FeatureMode::Max))?;
/// assert_eq!(pooled.points.positions().to_vec2::<f32>()?, [[-3., 0., 0.], [0.5, 0., 0.]]);
/// assert_eq!(pooled.features.to_vec2::<f32>()?, [[7.], [-1.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn voxel_pooling(
    features: &Tensor,
    points: &Points,
    voxel_size: f64,
    config: &VoxelPoolingConfig,
) -> Result<PooledPoints> {
    let (_, channels) = check::matrix(OP, "the features", features)?;
    check::shape(OP, "the features", features, &[points.len(), channels])?;
    check::device(OP, "the features", features, points.device())?;
    if !matches!(features.dtype(), DType::I32 | DType::I64) && check::float(OP, "the features", features).is_err() {
        bail!("{OP}: the features must be floats, i32 or i64, not {}", features.dtype().as_str())
    }
    let (positions, axis) = (points.checked_positions(), Axis::endless(OP, voxel_size, points.dtype())?);
    let cells = voxels::cells(OP, positions, points.row_splits(), &[axis; 3])?;
    let grid = voxels::occupied(OP, &cells, points.batch_size(), Sorting::FromFirstAxis)?;

    // Each point's voxel centre, and each voxel's point nearest to that.
    let central = || -> Result<_> {
        let (centres, closeness) = voxels::centres(positions, &cells, voxel_size)?;
        Ok((centres, grid.members.max(&closeness)?.1.squeeze(1)?))
    };
    let pooled_positions = match config.position_fn {
        PositionMode::Average => lists::sum(OP, &grid.members, positions, true)?,
        PositionMode::NearestNeighbor => rows::gather(positions, &central()?.1)?,
        PositionMode::Center => central().and_then(|(centres, nearest)| rows::gather(&centres, &nearest))?,
    };
    let pool = |maximum| {
        apply(
            PoolVoxels { members: grid.members.clone(), voxel_of_point: grid.voxel_of_point.clone(), maximum },
            &[features],
        )
    };
    let features = match config.feature_fn {
        FeatureMode::Average => pool(false)?,
        FeatureMode::NearestNeighbor => crate::ops::rows::select(features, &central()?.1)?,
        FeatureMode::Max => pool(true)?,
    };
    let points = Points::batched(&pooled_positions, &lists::host_splits(&grid.items)?)?;
    // The backward pass keeps the original.
    let voxel_of_point = rows::copy(&grid.voxel_of_point)?;
    Ok(PooledPoints { points, features, coordinates: grid.coordinates, voxel_of_point })
}

/// The mean or the maximum of each voxel's points. Each point is in one voxel, so the gradient needs no inverted list.
struct PoolVoxels {
    members: RowLists,
    voxel_of_point: Tensor,
    maximum: bool,
}

impl Op for PoolVoxels {
    const NAME: &'static str = OP;

    /// The point that each maximum came from.
    type Saved = Option<Tensor>;

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)> {
        match self.maximum {
            true => self.members.max(&inputs[0]).map(|(maxima, winners)| (maxima, Some(winners))),
            false => Ok((lists::sum(OP, &self.members, &inputs[0], true)?, None)),
        }
    }

    fn backward(&self, _: Inputs, winners: &Self::Saved, output: Output) -> Result<Gradients> {
        let lengths = (!self.maximum).then(|| lists::lengths(&self.members)).transpose()?;
        let share = SumOptions { source_divisors: lengths.as_ref(), only_for: winners.as_ref(), list_divisors: None };
        let of_point = RowLists::from_table(&self.voxel_of_point.unsqueeze(1)?, self.members.lists())?;
        Ok(vec![Some(of_point.sum(output.gradient, share)?)])
    }
}
