//! Single layers.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod conv;
pub(crate) mod group_norm;
pub(crate) mod linear;
pub(crate) mod normed;
pub(crate) mod pool;

use candle_core::{Result, Shape, Tensor};
use candle_minkowski_kernels::check::wide;
use candle_nn::{Init, VarBuilder};

/// A tensor with a value per channel. These stay `f32` in a half-precision model.
pub(crate) fn per_channel(shape: impl Into<Shape>, name: &str, init: Init, vb: &VarBuilder) -> Result<Tensor> {
    vb.get_with_hints_dtype(shape, name, init, wide(vb.dtype()))
}

/// The default of PyTorch and MinkowskiEngine: uniform within one over the root of the fan.
pub(crate) fn uniform_for(fan: usize) -> Init {
    let bound = (fan.max(1) as f64).sqrt().recip();
    Init::Uniform { lo: -bound, up: bound }
}
