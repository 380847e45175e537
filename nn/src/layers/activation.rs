//! Layers that look at each row alone and have no parameters of their own.

use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::{ModuleT, Result, Tensor};
use candle_minkowski_sparse_tensor::Features;
use candle_nn::ops;

use crate::SparseModule;
use crate::parameters::derive_seed;

/// An activation. The (leaky) ReLU runs on our kernels and fuses with a norm; the others are candle's.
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
        let f = x.features();
        x.with_features(match self {
            Self::Relu => return x.relu(),
            Self::LeakyRelu(slope) => return x.leaky_relu(slope),
            // candle launches an empty grid for an empty tensor on a GPU.
            _ if f.elem_count() == 0 => f.clone(),
            Self::Identity => f.clone(),
            Self::Relu6 => f.clamp(0.0, 6.0)?,
            Self::Elu(alpha) => f.elu(alpha)?,
            Self::Gelu => f.gelu_erf()?,
            Self::Silu => f.silu()?,
            Self::Sigmoid => ops::sigmoid(f)?,
            Self::Tanh => f.tanh()?,
            Self::Softplus => softplus(f)?,
            Self::Softmax => ops::softmax(f, 1)?,
            Self::LogSoftmax => ops::log_softmax(f, 1)?,
        })
    }

    /// The slope of the rectifier that an epilogue can do, and what is left to apply after it.
    pub(crate) fn split(self) -> (Option<f64>, Self) {
        match self {
            Self::Relu => (Some(0.0), Self::Identity),
            Self::LeakyRelu(slope) => (Some(slope), Self::Identity),
            other => (None, other),
        }
    }
}

/// Shifted by a constant `max(x, 0)`, so that neither exponential overflows and the gradient is right at 0.
fn softplus(x: &Tensor) -> Result<Tensor> {
    let shift = x.detach().relu()?;
    ((x - &shift)?.exp()? + shift.neg()?.exp()?)?.log()? + shift
}

impl<X: Features> SparseModule<X> for Activation {
    fn forward_t(&self, x: &X, _: bool) -> Result<X> {
        self.forward(x)
    }
}

/// Any candle module, applied to the features as by [`Features::apply`].
#[derive(Clone, Debug)]
pub struct Apply<M>(pub M);

impl<X: Features, M: ModuleT> SparseModule<X> for Apply<M> {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        x.apply(&|features: &Tensor| self.0.forward_t(features, train))
    }
}

/// Dropout whose masks follow from a seed and the number of training passes so far, on every device.
#[derive(Debug)]
pub struct Dropout {
    probability: f64,
    seed: u64,
    passes: AtomicU64,
}

impl Dropout {
    /// Zeroes this share of the elements in training. Give each layer its own seed.
    pub fn new(probability: f64, seed: u64) -> Self {
        Self { probability, seed, passes: AtomicU64::new(0) }
    }

    /// [`SparseModule::seek`], whichever kind of tensor the layer is used on.
    pub fn seek(&self, passes: u64) {
        self.passes.store(passes, Ordering::Relaxed);
    }
}

impl<X: Features> SparseModule<X> for Dropout {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        if !train {
            return Ok(x.clone());
        }
        x.dropout(self.probability, derive_seed(self.seed, &self.passes.fetch_add(1, Ordering::Relaxed).to_le_bytes()))
    }

    fn seek(&self, passes: u64) {
        Self::seek(self, passes);
    }
}
