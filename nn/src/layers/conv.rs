//! Convolution layers.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapKey, Target, Window, derive};
use candle_minkowski_sparse_tensor::fused::{Stage, Step};
use candle_minkowski_sparse_tensor::{Features, Filter, Precision, SparseTensor};
use candle_nn::{Init, VarBuilder};

use super::{filter, per_channel, uniform_for, with_fans};
use crate::SparseModule;
use crate::module::no_products;

/// The shape of a convolution. A bare [`Window`] converts to one with the defaults.
#[derive(Clone, Debug)]
pub struct ConvConfig {
    pub(crate) window: Window,
    pub(crate) bias: bool,
    pub(crate) target: Target,
    pub(crate) init: Option<Init>,
    pub(crate) groups: usize,
}

impl ConvConfig {
    /// No bias, and the [natural](Target::Natural) output coordinates.
    pub fn new(window: Window) -> Self {
        Self { window, bias: false, target: Target::Natural, init: None, groups: 1 }
    }

    /// Whether there is a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Where the output lies.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// How a new kernel is drawn; by default uniformly within one over the root of its fan.
    ///
    /// The fans of [`Init::Kaiming`] are the offsets times the input channels, and times the output channels.
    pub fn init(self, init: Init) -> Self {
        Self { init: Some(init), ..self }
    }

    /// Cuts the channels into runs that keep to themselves, so that the kernel has `in / groups` inputs.
    ///
    /// Each group is a product of its own. For one channel per group, [`ChannelwiseConv`] is much faster.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(crate) fn inputs_per_group(&self, channels @ [inputs, _]: [usize; 2]) -> Result<usize> {
        if self.groups == 0 || channels.iter().any(|count| !count.is_multiple_of(self.groups)) {
            bail!("conv: the channels {channels:?} cannot be cut into {} groups", self.groups)
        }
        Ok(inputs / self.groups)
    }
}

impl From<Window> for ConvConfig {
    fn from(window: Window) -> Self {
        Self::new(window)
    }
}

/// A convolution or its transpose.
///
/// `kernel` is `[offsets, in, out]`, or `[in, out]` for one offset at stride 1; `bias` is `[1, out]`.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::{Conv, Parameters};
/// # use candle_minkowski_sparse_tensor::{Features, SparseTensor};
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let down = Conv::new(1, 8, Window::cube([2; 2]).stride(2), vb.pp("down"))?;
/// let up = Conv::transposed(8, 4, Window::cube([2; 2]).stride(2), vb.pp("up"))?;
///
/// let coordinates = Tensor::new(&[[0, 0, 0], [0, 1, 1], [0, 9, 4]], &Device::Cpu)?;
/// let x = SparseTensor::new(Tensor::ones((3, 1), DType::F32, &Device::Cpu)?, &coordinates)?;
/// let coarse = down.forward(&x)?;
/// assert_eq!((coarse.rows(), coarse.tensor_stride()), (2, &[2, 2][..]));
/// assert_eq!(up.forward(&coarse)?.key(), x.key());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv {
    pub(crate) filter: Filter,
    pub(crate) window: Window,
    pub(crate) target: Target,
    pub(crate) transposed: bool,
}

impl Conv {
    /// `MinkowskiConvolution`.
    pub fn new(in_channels: usize, out_channels: usize, config: impl Into<ConvConfig>, vb: VarBuilder) -> Result<Self> {
        Self::build(in_channels, out_channels, config.into(), false, vb)
    }

    /// `MinkowskiConvolutionTranspose`, or with [`Target::Expanded`] the generative one.
    pub fn transposed(
        in_channels: usize,
        out_channels: usize,
        config: impl Into<ConvConfig>,
        vb: VarBuilder,
    ) -> Result<Self> {
        Self::build(in_channels, out_channels, config.into(), true, vb)
    }

    fn build(
        in_channels: usize,
        out_channels: usize,
        config: ConvConfig,
        transposed: bool,
        vb: VarBuilder,
    ) -> Result<Self> {
        let in_channels = config.inputs_per_group([in_channels, out_channels])?;
        let ConvConfig { window, bias, target, init, groups } = config;
        let volume = window.volume()?;
        let is_matrix = window.is_pointwise()?;
        let default = uniform_for(volume * if transposed { out_channels } else { in_channels });
        let shape = &[volume, in_channels, out_channels][usize::from(is_matrix)..];
        let init = init.map_or(default, |init| with_fans(init, volume * in_channels, volume * out_channels));
        let kernel = vb.get_with_hints(shape, "kernel", init)?;
        let bias = bias.then(|| per_channel((1, out_channels), "bias", default, &vb)).transpose()?;
        Ok(Self { filter: filter(kernel, bias, &vb)?.grouped(groups)?, window, target, transposed })
    }

    /// See [`Filter::never_int8`].
    pub fn never_int8(self) -> Self {
        Self { filter: self.filter.never_int8(), ..self }
    }

    /// Convolves `x`.
    pub fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        self.towards(x, &self.target)
    }

    /// Convolves `x` onto a map of its manager.
    pub fn forward_onto(&self, x: &SparseTensor, target: &CoordinateMapKey) -> Result<SparseTensor> {
        self.towards(x, &Target::Map(target.clone()))
    }

    /// The kernel and the bias.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    fn towards(&self, x: &SparseTensor, target: &Target) -> Result<SparseTensor> {
        let op = if self.transposed { SparseTensor::conv_transpose } else { SparseTensor::conv };
        op(x, &self.filter, &self.window, target)
    }

    /// This layer as a step of a branch, if it keeps the map of `x`.
    pub(crate) fn step(&self, x: &SparseTensor) -> Result<Step> {
        let (_, map) = derive::connect(x.manager(), x.key(), &self.window, &self.target, self.transposed, x.device())?;
        Ok(Step::Product(map, self.filter.clone()))
    }

    /// The output map, and this layer as a stage of a fused op on `x`, for an input on the map `from`.
    pub(crate) fn stage(&self, x: &SparseTensor, from: &CoordinateMapKey) -> Result<(CoordinateMapKey, Stage)> {
        let (key, map) = derive::connect(x.manager(), from, &self.window, &self.target, self.transposed, x.device())?;
        // Windows that tile the grid multiply each row once.
        let resamples = self.window.volume()? > 1 && self.window.cube_sizes() == Some(&self.window.strides()?);
        Ok((key, Stage::product(map, &self.filter).repeated(resamples)))
    }
}

impl SparseModule for Conv {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        self.forward(x)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.filter.set_precision(precision)
    }
}

/// A convolution in which each channel keeps to itself: `kernel` is `[offsets, channels]` and `bias` `[1, channels]`.
#[derive(Clone, Debug)]
pub struct ChannelwiseConv {
    kernel: Tensor,
    bias: Option<Tensor>,
    window: Window,
    target: Target,
}

impl ChannelwiseConv {
    /// `MinkowskiChannelwiseConvolution`.
    pub fn new(channels: usize, config: impl Into<ConvConfig>, vb: VarBuilder) -> Result<Self> {
        let ConvConfig { window, bias, target, init, groups } = config.into();
        if groups != 1 && groups != channels {
            bail!("a channelwise convolution of {channels} channels cannot have {groups} groups")
        }
        let volume = window.volume()?;
        let default = uniform_for(volume * channels);
        let kernel = vb.get_with_hints(
            (volume, channels),
            "kernel",
            init.map_or(default, |init| with_fans(init, volume, volume)),
        )?;
        let bias = bias.then(|| per_channel((1, channels), "bias", default, &vb)).transpose()?;
        Ok(Self { kernel, bias, window, target })
    }

    /// Convolves `x`.
    pub fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        x.channelwise_conv(&self.kernel, self.bias.as_ref(), &self.window, &self.target)
    }
}

impl SparseModule for ChannelwiseConv {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        self.forward(x)
    }

    no_products!();
}
