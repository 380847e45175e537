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
    /// The features at `f32` or `f64 [n, 1 + dimension]` positions, batch index first, as `[n, channels]`.
    ///
    /// A voxel's value sits on its coordinate. Positions must not ask for a gradient.
    pub fn interpolate(&self, positions: &Tensor, missing: MissingCorners) -> Result<Tensor> {
        check::device("interpolate", "the positions", positions, self.device())?;
        values::constant("interpolate", "the positions", positions)?;
        let map = self.map()?;
        let (corners, weights) = coordinates::corners("interpolate", positions, map.set().stride())?;
        let table = map.set().find(&corners)?.reshape((positions.dim(0)?, 1 << self.dimension()))?;
        let lists = RowMap::new(RowLists::from_table(&table, self.rows())?.with_weights(&weights)?);
        rows::reduce(
            self.features(),
            &lists,
            if missing == MissingCorners::Zero { Pooling::Sum } else { Pooling::Average },
        )
    }
}
