//! Residual blocks.

use candle_core::Result;
use candle_minkowski_coordinate_map::Window;
use candle_minkowski_sparse_tensor::fused::{self, Shortcut};
use candle_minkowski_sparse_tensor::{Broadcast, Features, Pooling, Precision, SparseTensor};
use candle_nn::VarBuilder;

use super::conv_norm;
use crate::{Activation, BatchNormConfig, ConvNorm, Linear, Sequential, SparseModule};

/// The convolutions of a [`ResidualBlock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockKind {
    /// Two of size 3.
    #[default]
    Basic,
    /// Sizes 1, 3 and 1, the last to four times the planes.
    Bottleneck,
}

impl BlockKind {
    /// A block's output channels over its planes.
    pub fn expansion(self) -> usize {
        match self {
            Self::Basic => 1,
            Self::Bottleneck => 4,
        }
    }
}

/// The shape of a [`ResidualBlock`].
#[derive(Clone, Copy, Debug)]
pub struct BlockConfig {
    dimension: usize,
    pub(super) kind: BlockKind,
    stride: usize,
    dilation: usize,
    squeeze: Option<usize>,
    pub(super) norm: BatchNormConfig,
}

impl BlockConfig {
    /// A basic block at stride 1 on this many axes.
    pub fn new(dimension: usize) -> Self {
        Self {
            dimension,
            kind: BlockKind::Basic,
            stride: 1,
            dilation: 1,
            squeeze: None,
            norm: BatchNormConfig::default(),
        }
    }

    /// Basic or bottleneck.
    pub fn kind(self, kind: BlockKind) -> Self {
        Self { kind, ..self }
    }

    /// The stride of the first size-3 convolution and of the shortcut.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The dilation of the size-3 convolutions.
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Adds a [`SqueezeExcite`] with this reduction, under `se`, before the shortcut joins.
    pub fn squeeze_excite(self, reduction: usize) -> Self {
        Self { squeeze: Some(reduction), ..self }
    }

    /// The settings of the norms.
    pub fn norm(self, norm: BatchNormConfig) -> Self {
        Self { norm, ..self }
    }

    pub(super) fn window(&self, size: usize) -> Window {
        Window::cube(vec![size; self.dimension])
    }
}

/// `relu(convolutions(x) + shortcut(x))` as one op, under the names `conv1`, `norm1`, ... and `downsample`.
///
/// The shortcut is a size-1 convolution with a norm where the width or the stride changes, and otherwise `x` itself.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let y = ResidualBlock::new(1, 8, BlockConfig::new(1).stride(2), vb)?.forward_t(&x, false)?;
/// assert_eq!((y.rows(), y.channels()), (1, 8));
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ResidualBlock {
    pub(super) branch: Vec<ConvNorm>,
    pub(super) squeeze: Option<SqueezeExcite>,
    pub(super) downsample: Option<ConvNorm>,
}

impl ResidualBlock {
    /// A block with `planes` times its kind's [`expansion`](BlockKind::expansion) output channels.
    pub fn new(in_channels: usize, planes: usize, config: BlockConfig, vb: VarBuilder) -> Result<Self> {
        let out_channels = planes * config.kind.expansion();
        let (point, wide) = (config.window(1), config.window(3).dilation(config.dilation));
        let strided = wide.clone().stride(config.stride);
        let steps = match config.kind {
            BlockKind::Basic => vec![([in_channels, planes], strided), ([planes, planes], wide)],
            BlockKind::Bottleneck => vec![
                ([in_channels, planes], point.clone()),
                ([planes, planes], strided),
                ([planes, out_channels], point.clone()),
            ],
        };
        let numbered = |(number, (channels, window))| {
            conv_norm(channels, window, config.norm, ["conv", "norm"].map(|name| vb.pp(format!("{name}{number}"))))
        };
        let mut branch = (1..).zip(steps).map(numbered).collect::<Result<Vec<_>>>()?;
        let squeeze =
            config.squeeze.map(|reduction| SqueezeExcite::new(out_channels, reduction, vb.pp("se"))).transpose()?;
        if let Some(last) = branch.pop_if(|_| squeeze.is_some()) {
            branch.push(last.activation(Activation::Identity));
        }
        let project = || {
            conv_norm(
                [in_channels, out_channels],
                point.stride(config.stride),
                config.norm,
                [0, 1].map(|at| vb.pp("downsample").pp(at)),
            )
        };
        let downsample = (in_channels != out_channels || config.stride != 1).then(project).transpose()?;
        Ok(Self { branch, squeeze, downsample: downsample.map(|layer| layer.activation(Activation::Identity)) })
    }

    /// `count` blocks under `0`, `1`, ..., of which the first takes the stride and the change of width.
    pub(super) fn repeated(
        count: usize,
        in_channels: usize,
        planes: usize,
        config: BlockConfig,
        vb: VarBuilder,
    ) -> Result<Sequential> {
        (0..count).try_fold(Sequential::new(), |blocks, at| {
            let (channels, config) =
                if at == 0 { (in_channels, config) } else { (planes * config.kind.expansion(), config.stride(1)) };
            Ok(blocks.then(Self::new(channels, planes, config, vb.pp(at))?))
        })
    }
}

impl SparseModule for ResidualBlock {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        let (mut key, mut stages) = (x.key().clone(), Vec::new());
        for layer in &self.branch {
            let stage;
            (key, stage) = layer.stage(x, &key, train)?;
            stages.push(stage);
        }
        let run = |shortcut| SparseTensor::on_map(fused::run(x, &stages, &shortcut)?, &key, x.manager());
        match (&self.squeeze, &self.downsample) {
            (None, None) => run(Shortcut::Input),
            (None, Some(layer)) => run(Shortcut::Projected(Box::new(layer.stage(x, x.key(), train)?.1.repeated(true)))),
            (Some(squeeze), downsample) => {
                let shortcut = downsample.as_ref().map_or(Ok(x.clone()), |layer| layer.forward_t(x, train))?;
                (squeeze.forward_t(&run(Shortcut::None)?, train)? + shortcut)?.relu()
            }
        }
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.branch.iter_mut().chain(&mut self.downsample).try_for_each(|layer| layer.set_precision(precision))?;
        self.squeeze.iter_mut().try_for_each(|squeeze| squeeze.set_precision(precision))
    }
}

/// Squeeze-and-excitation: scales each channel by a gate computed from the sample's mean, under `fc.0` and `fc.2`.
#[derive(Clone, Debug)]
pub struct SqueezeExcite {
    squeeze: Linear,
    excite: Linear,
}

impl SqueezeExcite {
    /// The gate's hidden layer has `channels / reduction` channels.
    pub fn new(channels: usize, reduction: usize, vb: VarBuilder) -> Result<Self> {
        let Some(hidden @ 1..) = channels.checked_div(reduction) else {
            candle_core::bail!("squeeze_excite: {channels} channels cannot be reduced by {reduction}")
        };
        let squeeze = Linear::new(channels, hidden, true, vb.pp("fc.0"))?;
        Ok(Self { squeeze, excite: Linear::new(hidden, channels, true, vb.pp("fc.2"))? })
    }
}

impl SparseModule for SqueezeExcite {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        let hidden = self.squeeze.forward(&x.global_pool(Pooling::Average)?)?.relu()?;
        x.broadcast(Broadcast::Mul, &Activation::Sigmoid.forward(&self.excite.forward(&hidden)?)?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.squeeze.set_precision(precision)?;
        self.excite.set_precision(precision)
    }
}
