//! A product, a batch norm and an activation as one op.

use candle_core::Result;
use candle_minkowski_coordinate_map::CoordinateMapKey;
use candle_minkowski_sparse_tensor::fused::{self, Shortcut, Stage};
use candle_minkowski_sparse_tensor::{Features, Precision, SparseTensor};

use crate::{Activation, BatchNorm, Conv, Linear, SparseModule};

/// A [`Conv`], a [`BatchNorm`] and a ReLU as one op: faster and smaller than the three in a row, with the same result.
///
/// For inference the norm and a (leaky) ReLU cost nothing beyond the convolution.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let conv = Conv::new(1, 8, Window::cube([3]), vb.pp("conv"))?;
/// let layer = ConvNorm::new(conv, BatchNorm::new(8, BatchNormConfig::default(), vb.pp("norm"))?);
/// assert_eq!(layer.forward_t(&x, true)?.features().dims(), [2, 8]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvNorm {
    conv: Conv,
    norm: BatchNorm,
    activation: Activation,
}

impl ConvNorm {
    /// Fuses two layers, which keep their own parameter names.
    pub fn new(conv: Conv, norm: BatchNorm) -> Self {
        Self { conv, norm, activation: Activation::Relu }
    }

    /// Replaces the ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub(crate) fn never_int8(self) -> Self {
        Self { conv: self.conv.never_int8(), ..self }
    }

    /// The output map, and all but an unfusable activation as a stage, for an input on the map `from`.
    pub(crate) fn stage(
        &self,
        x: &SparseTensor,
        from: &CoordinateMapKey,
        train: bool,
    ) -> Result<(CoordinateMapKey, Stage)> {
        let (key, stage) = self.conv.stage(x, from)?;
        Ok((key, self.norm.after(stage, train).activated(self.activation.split().0)))
    }
}

impl SparseModule for ConvNorm {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        let (key, stage) = self.stage(x, x.key(), train)?;
        let features = fused::run(x, &[stage], &Shortcut::None)?;
        self.activation.split().1.forward(&SparseTensor::on_map(features, &key, x.manager())?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.conv.set_precision(precision)
    }
}

/// What [`ConvNorm`] is to a convolution, for a [`Linear`]. It also runs on the points of a field.
#[derive(Clone, Debug)]
pub struct LinearNorm {
    linear: Linear,
    norm: BatchNorm,
    activation: Activation,
    is_repeated: bool,
}

impl LinearNorm {
    /// Fuses two layers, which keep their own parameter names, and a ReLU.
    pub fn new(linear: Linear, norm: BatchNorm) -> Self {
        Self { linear, norm, activation: Activation::Relu, is_repeated: false }
    }

    /// Replaces the ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The backward pass repeats the product, so that training need not keep it.
    pub(crate) fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }

    /// Chooses how the layer multiplies.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.linear.set_precision(precision)
    }
}

impl<X: Features> SparseModule<X> for LinearNorm {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        self.norm.finishing(x, self.linear.stage(x).repeated(self.is_repeated), self.activation, train)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        Self::set_precision(self, precision)
    }
}
