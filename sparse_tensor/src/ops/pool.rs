//! Local and global pooling.

use candle_core::Result;
use candle_minkowski_coordinate_map::{Target, Window};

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

    /// One row per batch item that is present, at `(b, 0, ..., 0)` in ascending order, with tensor stride 0.
    pub fn global_pool(&self, pooling: Pooling) -> Result<Self> {
        let key = self.manager().origin(self.key())?;
        self.derived("global_pool", key, || rows::reduce(self.features(), self.items()?.members()?, pooling))
    }
}
