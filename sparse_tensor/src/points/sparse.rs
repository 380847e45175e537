//! From a sparse tensor back to positions.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::points::Points;
use candle_minkowski_kernels::coordinates::batch_indices;
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::rows;

use crate::{Features, SparseTensor};

/// Points keep a row split per batch item, present or not, so their batch indices cannot be as sparse as a tensor's.
const MAX_BATCH_SIZE: usize = 1 << 24;

/// How [`SparseTensor::to_points`] places its points.
#[derive(Clone, Copy, Debug)]
pub struct ToPointsConfig {
    voxel_size: f64,
    dtype: DType,
    batch_size: Option<usize>,
}

impl ToPointsConfig {
    /// `f32` positions, for coordinates that count voxels of this size.
    pub fn new(voxel_size: f64) -> Self {
        Self { voxel_size, dtype: DType::F32, batch_size: None }
    }

    /// The type of the positions: `f32` or `f64`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The number of batch items, for a batch whose last ones may be empty. By default they end with the last row's.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }
}

impl SparseTensor {
    /// The centre of each row's cell, `(coordinate + tensor_stride / 2) * voxel_size`, and the features of those points.
    ///
    /// The tensor must be 3-D. Rows are grouped by batch item and otherwise keep their order; gradients pass through.
    ///
    /// ```
    /// # use candle_core::{Device, Tensor};
    /// # use candle_minkowski_sparse_tensor::{SparseTensor, points::ToPointsConfig};
    /// let x = SparseTensor::new(Tensor::new(&[[7f32]], &Device::Cpu)?, &Tensor::new(&[[0, 1, 0, -1]], &Device::Cpu)?)?;
    /// let (points, features) = x.to_points(&ToPointsConfig::new(0.5))?;
    /// assert_eq!(points.positions().to_vec2::<f32>()?, [[0.75, 0.25, -0.25]]);
    /// assert_eq!(features.to_vec2::<f32>()?, [[7.]]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn to_points(&self, config: &ToPointsConfig) -> Result<(Points, Tensor)> {
        const OP: &str = "to_points";
        let (ToPointsConfig { voxel_size, dtype, batch_size }, stride) = (*config, self.tensor_stride());
        if stride.len() != 3 || stride.contains(&0) {
            bail!(
                "{OP}: only a 3-D tensor that is not globally pooled has positions, but the tensor stride is {stride:?}"
            )
        }
        values::length(OP, "the voxel size", voxel_size, dtype)?;
        let needed = self.manager().batch_indices(self.key())?.last().map_or(0, |last| last + 1);
        let batch_size = batch_size.unwrap_or(needed.max(1));
        if !(needed..=MAX_BATCH_SIZE).contains(&batch_size) {
            bail!("{OP}: the batch size must be from {needed} to {MAX_BATCH_SIZE}, not {batch_size}")
        }

        let coordinates = self.coordinates()?;
        let items = RowLists::group(&batch_indices(&coordinates)?, batch_size)?;
        let mut positions = rows::cast(&rows::gather(&coordinates.narrow(1, 1, 3)?, items.index())?, DType::F64)?;
        if needed > 0 {
            let half_cell = Tensor::from_iter(stride.iter().map(|&step| step as f64 / 2.0), self.device())?;
            positions = (positions.broadcast_add(&half_cell)? * voxel_size)?;
        }
        let points = Points::batched(&rows::cast(&positions, dtype)?, &lists::host_splits(&items)?)?;
        Ok((points, crate::ops::rows::select(self.features(), items.index())?))
    }
}
