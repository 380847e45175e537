//! Pooling layers.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::{Target, Window};
use candle_minkowski_sparse_tensor::{Pooling, SparseTensor};

use crate::SparseModule;
use crate::module::no_products;

/// Local, transposed or global pooling as a layer.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let halved = Pool::new(Pooling::Max, Window::cube([2]).stride(2)).forward(&x)?;
/// assert_eq!(halved.features().to_vec2::<f32>()?, [[3.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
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

    /// Pools `x`.
    pub fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        match &self.kind {
            Kind::Local(pooling, window) => x.pool(*pooling, window, &self.target),
            Kind::Transposed(window) => x.pool_transpose(window, &self.target),
            Kind::Global(_) if self.target != Target::Natural => bail!("global_pool: there is no target to choose"),
            Kind::Global(pooling) => x.global_pool(*pooling),
        }
    }
}

impl SparseModule for Pool {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        self.forward(x)
    }

    no_products!();
}
