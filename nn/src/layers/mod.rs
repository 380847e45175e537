//! Single layers.

pub(crate) mod activation;
pub(crate) mod apply;
pub(crate) mod attention;
pub(crate) mod batch_norm;
pub(crate) mod conv;
pub(crate) mod dense_conv;
pub(crate) mod dropout;
pub(crate) mod group_norm;
pub(crate) mod layer_norm;
pub(crate) mod linear;
pub(crate) mod normed;
pub(crate) mod pool;
pub(crate) mod torch;

use candle_core::{Result, Shape, Tensor};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_sparse_tensor::Filter;
use candle_nn::init::{FanInOut, NormalOrUniform};
use candle_nn::{Init, VarBuilder};

use crate::role::Role;

/// The filter of tensors from `vb`, under its name.
pub(crate) fn filter(kernel: Tensor, bias: Option<Tensor>, vb: &VarBuilder) -> Result<Filter> {
    let new = if Role::Constant.is_that_of(vb) { Filter::constant } else { Filter::new };
    Ok(new(kernel, bias)?.named(&vb.prefix()))
}

/// The [`filter`] of `stored.permute(axes)`.
pub(crate) fn permuted_filter(stored: Tensor, axes: &[usize], bias: Option<Tensor>, vb: &VarBuilder) -> Result<Filter> {
    if Role::Constant.is_that_of(vb) {
        return filter(stored.permute(axes)?, bias, vb);
    }
    Ok(Filter::permuted(stored, axes, bias)?.named(&vb.prefix()))
}

/// A tensor with a value per channel. These stay `f32` in a half-precision model.
pub(crate) fn per_channel(shape: impl Into<Shape>, name: &str, init: Init, vb: &VarBuilder) -> Result<Tensor> {
    vb.get_with_hints_dtype(shape, name, init, wide(vb.dtype()))
}

/// The default of PyTorch and MinkowskiEngine: uniform within one over the root of the fan.
pub(crate) fn uniform_for(fan: usize) -> Init {
    let bound = (fan.max(1) as f64).sqrt().recip();
    Init::Uniform { lo: -bound, up: bound }
}

/// `init` for a tensor with these fans. candle would read them off the shape as `[out, in, ..]`, which no kernel is.
pub(crate) fn with_fans(init: Init, fan_in: usize, fan_out: usize) -> Init {
    let Init::Kaiming { dist, fan, non_linearity } = init else { return init };
    let fan = if matches!(fan, FanInOut::FanIn) { fan_in } else { fan_out };
    let stdev = non_linearity.gain() / (fan.max(1) as f64).sqrt();
    match dist {
        NormalOrUniform::Normal => Init::Randn { mean: 0.0, stdev },
        NormalOrUniform::Uniform => Init::Uniform { lo: -(3f64.sqrt()) * stdev, up: 3f64.sqrt() * stdev },
    }
}
