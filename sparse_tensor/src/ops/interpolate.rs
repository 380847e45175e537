//! Multilinear interpolation between voxels.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::row_map::RowMap;
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, coordinates};

use super::rows;
use crate::{Features, Pooling, SparseTensor};

/// What an interpolation does about the corners that a tensor lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingCorners {
    /// Counts them as zeros, as MinkowskiEngine does.
    #[default]
    Zero,
    /// Scales the weights of the others to add up to 1. Where they are all 0, so is the result.
    Renormalize,
}

impl SparseTensor {
    /// What [`interpolate`](Self::interpolate) reads: the `u32` row of each corner around each position, or `u32::MAX`,
    /// and its `f64` weight. Both are `[n, 2^dimension]`.
    pub fn corners(&self, positions: &Tensor) -> Result<(Tensor, Tensor)> {
        check::device("interpolate", "the positions", positions, self.device())?;
        values::constant("interpolate", "the positions", positions)?;
        let map = self.map()?;
        let (corners, weights) = coordinates::corners("interpolate", positions, map.set().stride())?;
        let shape = (positions.dim(0)?, 1 << self.dimension());
        Ok((map.set().find(&corners)?.reshape(shape)?, weights.reshape(shape)?))
    }

    /// The features at `f32` or `f64 [n, 1 + dimension]` positions, batch index first, as `[n, channels]`.
    ///
    /// A voxel's value sits on its coordinate. Positions must not ask for a gradient.
    pub fn interpolate(&self, positions: &Tensor, missing: MissingCorners) -> Result<Tensor> {
        let (table, weights) = self.corners(positions)?;
        let lists = RowMap::new(RowLists::from_table(&table, self.rows())?.with_weights(&weights.flatten_all()?)?);
        rows::reduce(
            self.features(),
            &lists,
            if missing == MissingCorners::Zero { Pooling::Sum } else { Pooling::Average },
        )
    }
}
