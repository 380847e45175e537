//! Checked positions.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski_kernels::points::search::Cloud;
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::rows;

/// Finite 3-D positions, `f32` or `f64`, in one or more batch items.
///
/// The positions are copied. The first search builds a k-d tree over them, which every later search and every clone shares.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::Points;
/// let positions = Tensor::new(&[[0f32, 0., 0.], [1., 0., 0.], [5., 5., 5.]], &Device::Cpu)?;
/// let points = Points::batched(&positions, &[0, 2, 3])?;
/// assert_eq!((points.len(), points.batch_size()), (3, 2));
/// assert!(Points::new(&(positions / 0.0)?).is_err());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Points {
    pub(super) cloud: Arc<Cloud>,
    /// What callers see of the positions: candle lets them write to any tensor.
    shown: Tensor,
    row_splits: Arc<[usize]>,
}

impl Points {
    /// One batch item of `[points, 3]` positions.
    pub fn new(positions: &Tensor) -> Result<Self> {
        Self::batched(positions, &[0, positions.dims().first().copied().unwrap_or(0)])
    }

    /// Item `b` is the rows `row_splits[b]..row_splits[b + 1]`, and may be empty.
    pub fn batched(positions: &Tensor, row_splits: &[usize]) -> Result<Self> {
        values::constant("Points", "the positions", positions)?;
        let cloud = Arc::new(Cloud::new("Points", positions, row_splits)?);
        Ok(Self { shown: rows::copy(cloud.positions())?, cloud, row_splits: row_splits.into() })
    }

    /// A copy of the `[points, 3]` positions. Writing to it moves no point.
    pub fn positions(&self) -> &Tensor {
        &self.shown
    }

    /// The positions that the ops read.
    #[doc(hidden)]
    pub fn checked_positions(&self) -> &Tensor {
        self.cloud.positions()
    }

    /// Where each batch item starts, and where the last one ends.
    pub fn row_splits(&self) -> &[usize] {
        &self.row_splits
    }

    /// The number of batch items.
    pub fn batch_size(&self) -> usize {
        self.row_splits.len() - 1
    }

    /// The number of points in all items.
    pub fn len(&self) -> usize {
        self.cloud.rows()
    }

    /// Whether there are no points.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the positions.
    pub fn dtype(&self) -> DType {
        self.checked_positions().dtype()
    }

    /// The device that holds the positions.
    pub fn device(&self) -> &Device {
        self.checked_positions().device()
    }

    /// The same points, moved by `offset`.
    pub fn translated(&self, offset: [f64; 3]) -> Result<Self> {
        if self.is_empty() || offset == [0.0; 3] {
            return Ok(self.clone());
        }
        let offset = Tensor::new(&offset, self.device())?.to_dtype(self.dtype())?;
        Self::batched(&self.checked_positions().broadcast_add(&offset)?, &self.row_splits)
    }

    /// Whether both hold the same positions in the same items, type and device.
    pub(super) fn same_as(&self, other: &Self) -> Result<bool> {
        if self.row_splits != other.row_splits
            || self.dtype() != other.dtype()
            || !self.device().same_device(other.device())
        {
            return Ok(false);
        }
        if Arc::ptr_eq(&self.cloud, &other.cloud) || self.is_empty() {
            return Ok(true);
        }
        Ok(self.checked_positions().ne(other.checked_positions())?.max_all()?.to_scalar::<u8>()? == 0)
    }
}

impl fmt::Debug for Points {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Points({} in {} items, {})", self.len(), self.batch_size(), self.dtype().as_str())
    }
}
