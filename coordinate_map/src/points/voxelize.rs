//! Listing the points in each voxel of a bounded grid.

use std::ops::RangeInclusive;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::points::voxels::{self, Axis, Sorting};
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::rows;

use super::NeighborList;

/// The order of a batch item's voxels, which also decides which of them [`VoxelizeConfig::max_voxels`] keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum VoxelOrder {
    /// Open3D's: along the grid, with the **first** axis varying fastest. A limit cuts off the end of the last axis.
    #[default]
    Grid,
    /// That of spconv's `PointToVoxel` on the CPU: by each voxel's first point. With shuffled points, a limit thins
    /// the whole scene.
    FirstCome,
}

/// The grid of [`voxelize`], and how much of it to keep.
#[derive(Clone, Debug)]
pub struct VoxelizeConfig {
    voxel_size: Vec<f64>,
    range: Vec<RangeInclusive<f64>>,
    max_points_per_voxel: usize,
    max_voxels: usize,
    order: VoxelOrder,
}

impl VoxelizeConfig {
    /// A voxel size and a range for each of 1 to 8 axes, and no limits.
    pub fn new(voxel_size: &[f64], range: &[RangeInclusive<f64>]) -> Self {
        Self {
            voxel_size: voxel_size.into(),
            range: range.into(),
            max_points_per_voxel: usize::MAX,
            max_voxels: usize::MAX,
            order: VoxelOrder::default(),
        }
    }

    /// Keeps only this many points of each voxel: those with the lowest indices.
    pub fn max_points_per_voxel(self, max_points_per_voxel: usize) -> Self {
        Self { max_points_per_voxel, ..self }
    }

    /// Keeps only this many voxels of each batch item: the first in their [`order`](Self::order).
    pub fn max_voxels(self, max_voxels: usize) -> Self {
        Self { max_voxels, ..self }
    }

    /// Sets the order of the voxels; Open3D's by default.
    pub fn order(self, order: VoxelOrder) -> Self {
        Self { order, ..self }
    }
}

/// The occupied voxels, item by item, in their [`VoxelOrder`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Voxels {
    /// `i32 [voxels, axes]`, counted from the start of each axis's range.
    pub coordinates: Tensor,
    /// The points of each voxel, ascending.
    pub points: NeighborList,
    /// Where each batch item's voxels start, and where the last one's end.
    pub batch_splits: Vec<usize>,
}

/// Sorts `[points, axes]` positions, cut into batch items by `row_splits`, into voxels.
///
/// A point is dropped if it is outside the range, or on an upper end that is a whole number of voxels from the lower,
/// up to rounding: `0.0..=69.12` has 432 voxels of 0.16, in either float type.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let positions = Tensor::new(&[[1.5f32], [0.2], [9.0], [1.1]], &Device::Cpu)?;
/// let voxels = voxelize(&positions, &[0, 4], &VoxelizeConfig::new(&[1.0], &[0.0..=4.0]))?;
/// assert_eq!(voxels.coordinates.to_vec2::<i32>()?, [[0], [1]]);
/// assert_eq!(voxels.points.to_rows()?, [vec![1], vec![0, 3]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn voxelize(positions: &Tensor, row_splits: &[usize], config: &VoxelizeConfig) -> Result<Voxels> {
    const OP: &str = "voxelize";
    let VoxelizeConfig { voxel_size, range, max_points_per_voxel, max_voxels, order } = config;
    if voxel_size.len() != range.len() {
        bail!("{OP}: there are {} voxel sizes, but {} ranges", voxel_size.len(), range.len())
    }
    values::finite(OP, "the positions", positions)?;
    let axis = |(&size, range): (&f64, &RangeInclusive<f64>)| {
        Axis::bounded(OP, size, *range.start(), *range.end(), positions.dtype())
    };
    let axes = voxel_size.iter().zip(range).map(axis).collect::<Result<Vec<_>>>()?;
    let cells = voxels::cells(OP, positions, row_splits, &axes)?;
    let sorting = match order {
        VoxelOrder::Grid => Sorting::FromLastAxis,
        VoxelOrder::FirstCome => Sorting::ByFirstPoint,
    };
    let occupied = voxels::occupied(OP, &cells, row_splits.len() - 1, sorting)?;

    let every_item = rows::sequence(occupied.items.lists(), 1, positions.device())?;
    let kept = lists::prefixes(&occupied.items, &every_item, *max_voxels)?;
    Ok(Voxels {
        coordinates: rows::gather(&occupied.coordinates.narrow(1, 1, axes.len())?, kept.index())?,
        points: NeighborList::trusted(lists::prefixes(&occupied.members, kept.index(), *max_points_per_voxel)?),
        batch_splits: lists::host_splits(&kept)?,
    })
}
