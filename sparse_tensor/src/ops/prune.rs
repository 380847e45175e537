//! Dropping rows.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_coordinate_map::derive;
use candle_minkowski_kernels::{check, rows as raw};

use super::rows;
use crate::{Features, SparseTensor};

impl SparseTensor {
    /// The rows at which `keep`, a `u8` vector such as a comparison gives, is not zero, in their order.
    pub fn prune(&self, keep: &Tensor) -> Result<Self> {
        check::shape("prune", "the mask", keep, &[self.rows()])?;
        check::dtype("prune", "the mask", keep, DType::U8)?;
        check::device("prune", "the mask", keep, self.device())?;
        let kept = raw::nonzero(keep)?;
        if kept.elem_count() == self.rows() {
            return Ok(self.clone());
        }
        self.derived("prune", derive::subset(self.manager(), self.key(), &kept)?, || {
            rows::select(self.features(), &kept)
        })
    }
}
