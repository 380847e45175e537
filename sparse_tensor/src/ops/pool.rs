//! Local and global pooling.

use candle_core::Result;
use candle_minkowski_coordinate_map::{PerAxis, Target, Window, derive};
use candle_minkowski_kernels::elementwise::Operator;

use super::rows;
use crate::{Features, SparseTensor};

/// How the inputs of a window, or of a batch item, are combined. Absent voxels count for nothing, and no input gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum.
    Sum,
    /// Their sum over their number.
    Average,
    /// Their maximum, per channel. The gradient goes to the first that holds it.
    Max,
}

impl SparseTensor {
    /// Pools over the window of a convolution, except that a cube as large as its stride covers the stride's cell.
    pub fn pool(&self, pooling: Pooling, window: &Window, target: &Target) -> Result<Self> {
        let (key, map) = self.connect(&window.for_pooling()?, target, false)?;
        self.derived("pool", key, || rows::reduce(self.features(), map.lists()?, pooling))
    }

    /// The transpose of sum pooling. A cube as large as its stride copies each voxel to its children.
    pub fn pool_transpose(&self, window: &Window, target: &Target) -> Result<Self> {
        let (key, map) = self.connect(&window.for_pooling()?, target, true)?;
        self.derived("pool_transpose", key, || rows::reduce(self.features(), map.lists()?, Pooling::Sum))
    }

    /// Pools over each cell of `stride` voxels per axis. It needs no kernel map, however large the cell.
    pub fn grid_pool(&self, pooling: Pooling, stride: impl Into<PerAxis>) -> Result<Self> {
        let key = self.manager().stride(self.key(), stride)?;
        self.derived("grid_pool", key.clone(), || {
            let cells = derive::parents(self.manager(), self.key(), &key, self.device())?;
            rows::reduce(self.features(), cells.members()?, pooling)
        })
    }

    /// Adds to each voxel the features of its cell in `coarse`, whose map is strided from this one.
    pub fn grid_unpool_add(&self, coarse: &Self) -> Result<Self> {
        self.check_operand("grid_unpool_add", coarse)?;
        self.derived("grid_unpool", self.key().clone(), || {
            let cells = derive::parents(self.manager(), self.key(), coarse.key(), self.device())?;
            rows::combine(self.features(), Operator::Add, coarse.features(), Some(&cells))
        })
    }

    /// One row per batch item that is present, at `(b, 0, ..., 0)` in ascending order, with tensor stride 0.
    pub fn global_pool(&self, pooling: Pooling) -> Result<Self> {
        let key = self.manager().origin(self.key())?;
        self.derived("global_pool", key, || rows::reduce(self.features(), self.items()?.members()?, pooling))
    }
}
