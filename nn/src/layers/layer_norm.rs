//! The norm over each row.

use candle_core::{Result, Tensor};
use candle_minkowski_sparse_tensor::Features;
use candle_minkowski_sparse_tensor::fused::Step;
use candle_nn::VarBuilder;
use candle_nn::init::{ONE, ZERO};

use super::per_channel;
use crate::SparseModule;
use crate::module::no_products;

/// `torch.nn.LayerNorm` over the channels of each row, with `weight` and `bias`. Unlike candle's, it has a gradient.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f64,
}

impl LayerNorm {
    /// With an eps of 1e-5.
    pub fn new(channels: usize, vb: VarBuilder) -> Result<Self> {
        let vector = |name, init| per_channel(channels, name, init, &vb);
        Ok(Self { weight: vector("weight", ONE)?, bias: vector("bias", ZERO)?, eps: 1e-5 })
    }

    /// Changes what is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Normalises the rows of a sparse tensor or a field.
    pub fn forward<X: Features>(&self, x: &X) -> Result<X> {
        x.layer_norm(&self.weight, &self.bias, self.eps)
    }

    pub(crate) fn step(&self) -> Step {
        Step::LayerNorm { weight: self.weight.clone(), bias: self.bias.clone(), eps: self.eps }
    }
}

impl<X: Features> SparseModule<X> for LayerNorm {
    fn forward_t(&self, x: &X, _: bool) -> Result<X> {
        self.forward(x)
    }

    no_products!();
}
