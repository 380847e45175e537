//! Curves through the voxels, and attention along them.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::attention::Rotation;
use candle_minkowski_kernels::curves::{Cells, Curve, CurveOrder, Patches};

use crate::fused::{Step, branch};
use crate::{Features, SparseTensor};

impl SparseTensor {
    /// The greatest coordinate on any axis of any batch item, divided by the tensor stride; at least 0.
    pub fn largest_cell(&self) -> Result<u32> {
        Ok(self.cells()?.largest())
    }

    /// The rows along a curve through the cube from 0 to `2^depth` tensor strides. The map keeps it for the next call.
    ///
    /// The tensor must be 3-D and lie within that cube.
    ///
    /// ```
    /// # use candle_core::{DType, Device, Tensor};
    /// # use candle_minkowski_sparse_tensor::*;
    /// let coordinates = Tensor::new(&[[0, 1, 2, 3], [0, 0, 0, 1]], &Device::Cpu)?;
    /// let x = SparseTensor::new(Tensor::ones((2, 1), DType::F32, &Device::Cpu)?, &coordinates)?;
    /// let order = x.curve_order(Curve::Z, 2)?;
    /// assert_eq!(order.positions()?.to_vec1::<i64>()?, [29, 1]);
    /// assert_eq!(order.rows()?.to_vec1::<u32>()?, [1, 0]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn curve_order(&self, curve: Curve, depth: u32) -> Result<CurveOrder> {
        self.mode().timed(|| "map: curve".into(), self.device(), || self.map()?.curve_order(curve, depth))
    }

    /// `softmax(q k^T / sqrt(width) + bias) v` within each of the `patches`, which are of this tensor's map.
    ///
    /// The channels are laid out `[3, heads, width]`, and those of the result `[heads, width]`. A `table` is
    /// `[3 * (2 * reach + 1), heads]`: the bias sums a row of each third, chosen by the query's coordinate minus the
    /// key's on that axis, in tensor strides and clamped to the reach. On a GPU, a head has at most 64 channels.
    pub fn attention(&self, patches: &Patches, heads: usize, table: Option<&Tensor>) -> Result<Self> {
        self.with_features(branch(self, &[self.attending(patches, heads, table)?], None)?)
    }

    /// That as a step.
    #[doc(hidden)]
    pub fn attending(&self, patches: &Patches, heads: usize, table: Option<&Tensor>) -> Result<Step> {
        if !self.cells()?.have(patches) {
            bail!("attention: the patches are not of the map {:?} on this device", self.key())
        }
        Ok(Step::Attend { patches: patches.clone(), heads, table: table.cloned() })
    }

    /// PointROPE. The channels are laid out `[heads, axis, 2, pairs]`, and pair `j` turns by its axis's coordinate,
    /// in tensor strides, over `base^(j / pairs)`.
    pub fn rotate_by_position(&self, heads: usize, base: f64) -> Result<Self> {
        self.with_features(branch(self, &[self.rotation(heads, heads, base)?], None)?)
    }

    /// The step that turns the first of so many heads.
    #[doc(hidden)]
    pub fn rotation(&self, turned: usize, heads: usize, base: f64) -> Result<Step> {
        Ok(Step::Rotate(Rotation { heads, turned, base }, self.cells()?))
    }

    fn cells(&self) -> Result<Arc<Cells>> {
        self.map()?.cells().cloned()
    }
}
