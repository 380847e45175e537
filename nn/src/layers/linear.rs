//! The linear layer.

use candle_core::Result;
use candle_minkowski_coordinate_map::KernelMap;
use candle_minkowski_sparse_tensor::fused::{Stage, Step};
use candle_minkowski_sparse_tensor::{Features, Filter, Precision};
use candle_nn::VarBuilder;

use super::{per_channel, permuted_filter, uniform_for};
use crate::SparseModule;

/// A matrix product on each row, on the convolution's kernels. `weight` is `[out, in]` and `bias` `[out]`.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// assert_eq!(Linear::new(1, 5, true, vb)?.forward(&x)?.channels(), 5);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear(Filter);

impl Linear {
    /// `MinkowskiLinear`, with its tensors under `linear`.
    pub fn new(in_channels: usize, out_channels: usize, bias: bool, vb: VarBuilder) -> Result<Self> {
        Self::torch(in_channels, out_channels, bias, vb.pp("linear"))
    }

    /// The same layer under the names of `torch.nn.Linear`.
    pub fn torch(in_channels: usize, out_channels: usize, bias: bool, vb: VarBuilder) -> Result<Self> {
        let init = uniform_for(in_channels);
        let weight = vb.get_with_hints((out_channels, in_channels), "weight", init)?;
        let bias = bias.then(|| per_channel(out_channels, "bias", init, &vb)).transpose()?;
        permuted_filter(weight, &[1, 0], bias, &vb).map(Self)
    }

    /// See [`Filter::never_int8`].
    pub fn never_int8(self) -> Self {
        Self(self.0.never_int8())
    }

    /// Multiplies the rows of a sparse tensor or a field.
    pub fn forward<X: Features>(&self, x: &X) -> Result<X> {
        x.linear(&self.0)
    }

    /// Chooses how the layer multiplies.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.0.set_precision(precision)
    }

    pub(crate) fn stage(&self, x: &impl Features) -> Stage {
        Stage::product(each_row(x), &self.0)
    }

    pub(crate) fn step(&self, x: &impl Features) -> Step {
        Step::Product(each_row(x), self.0.clone())
    }
}

fn each_row(x: &impl Features) -> KernelMap {
    KernelMap::identity(x.manager(), x.rows(), x.features().device())
}

impl<X: Features> SparseModule<X> for Linear {
    fn forward_t(&self, x: &X, _: bool) -> Result<X> {
        self.forward(x)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        Self::set_precision(self, precision)
    }
}
