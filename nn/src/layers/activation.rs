//! Activations.

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_kernels::elementwise::Function;
use candle_minkowski_sparse_tensor::Features;
use candle_minkowski_sparse_tensor::fused::Fused;
use candle_nn::ops;

use crate::SparseModule;
use crate::module::no_products;

/// An activation, with PyTorch's values and gradients. The (leaky) ReLU and the GELU fuse with a norm.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, and this slope times `x` below.
    LeakyRelu(f64),
    /// `x` clamped to `0..=6`.
    Relu6,
    /// `x` above zero, and this factor times `exp(x) - 1` below.
    Elu(f64),
    /// The exact GELU, with the error function.
    Gelu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `log(1 + exp(x))`.
    Softplus,
    /// The softmax over the channels of each row.
    Softmax,
    /// Its logarithm.
    LogSoftmax,
}

impl Activation {
    /// Applies the activation to a sparse tensor or a field.
    pub fn forward<X: Features>(self, x: &X) -> Result<X> {
        match self {
            Self::Identity => Ok(x.clone()),
            Self::Relu => x.relu(),
            Self::LeakyRelu(slope) => x.leaky_relu(slope),
            Self::Relu6 => x.activate(Function::Relu6),
            Self::Elu(factor) => x.activate(Function::Elu(factor)),
            Self::Gelu => x.activate(Function::Gelu),
            Self::Silu => x.activate(Function::Silu),
            Self::Sigmoid => x.activate(Function::Sigmoid),
            Self::Tanh => x.activate(Function::Tanh),
            Self::Softplus => x.activate(Function::Softplus),
            Self::Softmax => over_channels(x, ops::softmax),
            Self::LogSoftmax => over_channels(x, ops::log_softmax),
        }
    }

    /// What an epilogue can do after a norm, and what is left to apply after it.
    pub(crate) fn split(self) -> (Option<Fused>, Self) {
        match self {
            Self::Relu => (Some(Fused::Rectifier(0.0)), Self::Identity),
            Self::LeakyRelu(slope) => (Some(Fused::Rectifier(slope)), Self::Identity),
            Self::Gelu => (Some(Fused::Gelu), Self::Identity),
            other => (None, other),
        }
    }
}

/// One of candle's ops along each row, summing in at least `f32`.
fn over_channels<X: Features>(x: &X, op: fn(&Tensor, usize) -> Result<Tensor>) -> Result<X> {
    // candle launches an empty grid for an empty tensor on a GPU.
    if x.features().elem_count() == 0 {
        return Ok(x.clone());
    }
    let dtype = x.features().dtype();
    x.with_features(op(x.to_dtype(wide(dtype))?.features(), 1)?)?.to_dtype(dtype)
}

impl<X: Features> SparseModule<X> for Activation {
    fn forward_t(&self, x: &X, _: bool) -> Result<X> {
        self.forward(x)
    }

    no_products!();
}
