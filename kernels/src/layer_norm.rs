//! The norm over the channels of each row.

use candle_core::{Result, Tensor, bail};

use crate::norm::per_channel;
pub use crate::types::norm::LayerNorm;
use crate::{View, check};

impl<'a> LayerNorm<'a> {
    fn checked(&self, x: &View, others: &[Option<&View>]) -> Result<Self> {
        let (_, channels) = check::matrix("layer_norm", "the features", x)?;
        if !(0.0..f64::INFINITY).contains(&self.eps) {
            bail!("layer_norm: eps must be finite and not negative, not {}", self.eps)
        }
        others.iter().flatten().try_for_each(|other| check::alike("layer_norm", "the other operand", other, x))?;
        let vector = |name, values| per_channel(name, values, channels, x.dtype(), x.device());
        Ok(Self { weight: vector("the weight", &self.weight)?, bias: vector("the bias", &self.bias)?, eps: self.eps })
    }

    /// The norm of `x`, plus `addend`.
    pub fn apply(&self, x: &View, addend: Option<&View>) -> Result<Tensor> {
        let (norm, addend) = (self.checked(x, &[addend])?, addend.map(View::packed).transpose()?);
        on_device!(x.device(), layer_norm::apply(&x.packed()?, &norm, addend.as_ref()))
    }

    /// The gradient of `x` plus `addend`, and those of the bias and the weight as `f64 [2, channels]`.
    pub fn gradients(&self, x: &View, gradient: &View, addend: Option<&View>) -> Result<(Tensor, Tensor)> {
        let (norm, addend) = (self.checked(x, &[Some(gradient), addend])?, addend.map(View::packed).transpose()?);
        on_device!(x.device(), layer_norm::gradients(&x.packed()?, &norm, &gradient.packed()?, addend.as_ref()))
    }
}
