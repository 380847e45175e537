//! Lets the point layers use the ops of [`Features`] on a bare matrix.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_coordinate_map::CoordinateMapManager;
use candle_minkowski_coordinate_map::row_map::Assignment;
use candle_minkowski_kernels::elementwise::Operator;

use crate::Features;
use crate::features::{
    check_features,
    sealed::{Fitting, Sealed},
};
use crate::ops::rows::combine;

/// Features whose positions are kept elsewhere.
#[derive(Clone)]
pub struct PlainRows {
    features: Tensor,
    manager: CoordinateMapManager,
}

impl PlainRows {
    /// Wraps a `[rows, channels]` matrix.
    pub fn new(features: &Tensor) -> Result<Self> {
        check_features("point layer", features, features.dims().first().copied().unwrap_or(0))?;
        Ok(Self { features: features.clone(), manager: CoordinateMapManager::new(3)? })
    }

    /// The sum, row by row.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        Ok(self.replace(Fitting(combine(&self.features, Operator::Add, &other.features, None)?)))
    }

    /// Adds a vector to every row.
    pub fn plus_bias(&self, bias: &Tensor) -> Result<Self> {
        let only_row = Assignment::new(Tensor::zeros(self.rows(), DType::U32, self.features.device())?, 1);
        let bias = bias.unsqueeze(0)?.to_dtype(self.features.dtype())?;
        Ok(self.replace(Fitting(combine(&self.features, Operator::Add, &bias, Some(&only_row))?)))
    }
}

impl Sealed for PlainRows {
    fn replace(&self, Fitting(features): Fitting) -> Self {
        Self { features, manager: self.manager.clone() }
    }
}

impl Features for PlainRows {
    fn features(&self) -> &Tensor {
        &self.features
    }

    fn manager(&self) -> &CoordinateMapManager {
        &self.manager
    }
}
