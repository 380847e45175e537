//! Norms within each sample.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_sparse_tensor::SparseTensor;
use candle_nn::VarBuilder;
use candle_nn::init::{ONE, ZERO};

use super::per_channel;
use crate::SparseModule;
use crate::module::no_products;

/// Normalises groups of channels over the rows of each batch item. It keeps no running statistics.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// assert_eq!(GroupNorm::instance(1, vb)?.forward(&x)?.features().round()?.to_vec2::<f32>()?, [[-1.], [1.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GroupNorm {
    groups: usize,
    eps: f64,
    weight: Tensor,
    bias: Tensor,
}

impl GroupNorm {
    /// `groups` runs of channels, with `weight` and `bias` of shape `[channels]` and an eps of 1e-5, as in PyTorch.
    pub fn new(groups: usize, channels: usize, vb: VarBuilder) -> Result<Self> {
        Self::build(&[channels], groups, 1e-5, vb)
    }

    /// One group: a layer norm over each whole sample.
    ///
    /// [`LayerNorm`](crate::LayerNorm) is one over each row.
    pub fn layer(channels: usize, vb: VarBuilder) -> Result<Self> {
        Self::new(1, channels, vb)
    }

    /// `MinkowskiInstanceNorm`: a group per channel, `weight` and `bias` of shape `[1, channels]` and an eps of 1e-8.
    pub fn instance(channels: usize, vb: VarBuilder) -> Result<Self> {
        Self::build(&[1, channels], channels, 1e-8, vb)
    }

    /// Changes what is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Normalises `x`.
    pub fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        x.group_norm(self.groups, self.eps, Some((&self.weight, &self.bias)))
    }

    fn build(shape: &[usize], groups: usize, eps: f64, vb: VarBuilder) -> Result<Self> {
        let channels: usize = shape.iter().product();
        if groups == 0 || !channels.is_multiple_of(groups) {
            bail!("group_norm: {channels} channels do not split into {groups} groups")
        }
        Ok(Self {
            groups,
            eps,
            weight: per_channel(shape, "weight", ONE, &vb)?,
            bias: per_channel(shape, "bias", ZERO, &vb)?,
        })
    }
}

impl SparseModule for GroupNorm {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        self.forward(x)
    }

    no_products!();
}
