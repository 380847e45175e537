//! Lets the point layers use the ops of [`Features`] on a bare matrix.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_coordinate_map::CoordinateMapManager;
use candle_minkowski_coordinate_map::row_map::Assignment;
use candle_minkowski_kernels::elementwise::Operator;

use crate::Features;
use crate::features::{
    check_features,
    sealed::{Parts, Sealed},
};
use crate::ops::rows::combine;

/// Features whose positions are kept elsewhere.
#[derive(Clone)]
pub struct PlainRows(Parts);

impl PlainRows {
    /// Wraps a `[rows, channels]` matrix.
    pub fn new(features: &Tensor) -> Result<Self> {
        check_features("point layer", features, features.dims().first().copied().unwrap_or(0))?;
        Ok(Self(Parts::new(features.clone(), &CoordinateMapManager::new(3)?)))
    }

    /// The sum, row by row.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        self.with_features(combine(self.features(), Operator::Add, other.features(), None)?)
    }

    /// Adds a vector to every row.
    pub fn plus_bias(&self, bias: &Tensor) -> Result<Self> {
        let only_row = Assignment::new(Tensor::zeros(self.rows(), DType::U32, self.features().device())?, 1);
        let bias = bias.unsqueeze(0)?.to_dtype(self.features().dtype())?;
        self.with_features(combine(self.features(), Operator::Add, &bias, Some(&only_row))?)
    }
}

impl Sealed for PlainRows {
    fn replace(&self, parts: Parts) -> Self {
        Self(parts)
    }
}

impl Features for PlainRows {
    fn features(&self) -> &Tensor {
        &self.0.features
    }

    fn manager(&self) -> &CoordinateMapManager {
        &self.0.manager
    }
}
