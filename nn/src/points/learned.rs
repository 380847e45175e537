//! What every convolution layer on points owns.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_sparse_tensor::Features;
use candle_minkowski_sparse_tensor::points::PlainRows;
use candle_nn::{Init, VarBuilder};

use crate::Activation;

/// `kernel [z, y, x, in, out]`, and the `bias [out]` and activation that follow it.
#[derive(Clone, Debug)]
pub(super) struct Learned {
    pub(super) kernel: Tensor,
    bias: Option<Tensor>,
    activation: Activation,
}

impl Learned {
    pub(super) fn new(
        layer: &str,
        shape: [usize; 5],
        use_bias: bool,
        activation: Activation,
        vb: &VarBuilder,
    ) -> Result<Self> {
        if shape.contains(&0) {
            bail!("{layer}: the kernel size {:?} and the channels {:?} must be positive", &shape[..3], &shape[3..])
        }
        let kernel = vb.get_with_hints(&shape, "kernel", Init::Uniform { lo: -0.05, up: 0.05 })?;
        let bias = use_bias.then(|| vb.get_with_hints(shape[4], "bias", Init::Const(0.0))).transpose()?;
        Ok(Self { kernel, bias, activation })
    }

    /// Adds the bias to every row, also to one without neighbours, and applies the activation.
    pub(super) fn finish(&self, sums: PlainRows) -> Result<Tensor> {
        let biased = match &self.bias {
            Some(bias) => sums.plus_bias(bias)?,
            None => sums,
        };
        Ok(self.activation.forward(&biased)?.features().clone())
    }
}
