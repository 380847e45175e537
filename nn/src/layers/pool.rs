//! Pooling layers.

use candle_core::Result;
use candle_minkowski_coordinate_map::{Target, Window};
use candle_minkowski_sparse_tensor::{Pooling, SparseTensor};

use crate::SparseModule;

/// Local, transposed or global pooling as a layer.
#[derive(Clone, Debug)]
pub struct Pool {
    kind: Kind,
    target: Target,
}

#[derive(Clone, Debug)]
enum Kind {
    Local(Pooling, Window),
    Transposed(Window),
    Global(Pooling),
}

impl Pool {
    /// See [`SparseTensor::pool`].
    pub fn new(pooling: Pooling, window: Window) -> Self {
        Self { kind: Kind::Local(pooling, window), target: Target::Natural }
    }

    /// See [`SparseTensor::pool_transpose`].
    pub fn transposed(window: Window) -> Self {
        Self { kind: Kind::Transposed(window), target: Target::Natural }
    }

    /// See [`SparseTensor::global_pool`].
    pub fn global(pooling: Pooling) -> Self {
        Self { kind: Kind::Global(pooling), target: Target::Natural }
    }

    /// Where the output of a local or transposed pooling lies.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }
}

impl SparseModule for Pool {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        match &self.kind {
            Kind::Local(pooling, window) => x.pool(*pooling, window, &self.target),
            Kind::Transposed(window) => x.pool_transpose(window, &self.target),
            Kind::Global(pooling) => x.global_pool(*pooling),
        }
    }
}
