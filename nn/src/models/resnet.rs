//! The ResNet classifier.

use candle_core::{Result, bail};
use candle_minkowski_sparse_tensor::{Pooling, Precision, SparseTensor};
use candle_nn::VarBuilder;

use super::he_normal;
use crate::{
    Activation, BlockConfig, BlockKind, Conv, Dropout, GroupNorm, Linear, Pool, ResidualBlock, Sequential, SparseModule,
};

/// The depth and widths of a [`ResNet`].
#[derive(Clone, Copy, Debug)]
pub struct ResNetConfig {
    layers: [usize; 4],
    planes: [usize; 4],
    stem_channels: usize,
    stem_size: usize,
    block: BlockConfig,
    dropout: (f64, u64),
}

impl ResNetConfig {
    /// `layers` basic blocks of `planes` channels per stage, in 3-D, after a 3x3x3 stem of 64 channels.
    pub fn new(layers: [usize; 4], planes: [usize; 4]) -> Self {
        Self { layers, planes, stem_channels: 64, stem_size: 3, block: BlockConfig::new(3), dropout: (0.5, 0) }
    }

    /// One of MinkowskiEngine's: `14`, `18`, `34`, `50` or `101`.
    pub fn named(name: &str) -> Result<Self> {
        let (layers, kind) = match name.strip_prefix("ResNet").unwrap_or(name) {
            "14" => ([1; 4], BlockKind::Basic),
            "18" => ([2; 4], BlockKind::Basic),
            "34" => ([3, 4, 6, 3], BlockKind::Basic),
            "50" => ([3, 4, 6, 3], BlockKind::Bottleneck),
            "101" => ([3, 4, 23, 3], BlockKind::Bottleneck),
            _ => bail!("there is no ResNet {name:?}; there are 14, 18, 34, 50 and 101"),
        };
        Ok(Self::new(layers, [64, 128, 256, 512]).block(BlockConfig::new(3).kind(kind)))
    }

    /// The channels and the kernel size of the first convolution.
    pub fn stem(self, channels: usize, size: usize) -> Self {
        Self { stem_channels: channels, stem_size: size, ..self }
    }

    /// The blocks: their kind, dimension, norms, and squeeze-and-excitation. The network sets their strides.
    pub fn block(self, block: BlockConfig) -> Self {
        Self { block, ..self }
    }

    /// The dropout before the last convolution; 0.5 with seed 0 by default.
    pub fn dropout(self, probability: f64, seed: u64) -> Self {
        Self { dropout: (probability, seed), ..self }
    }
}

/// A classifier that gives each batch item one row of logits. Its strides multiply to 192, so it wants fine voxels.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let config = ResNetConfig::new([1; 4], [8; 4]).stem(8, 3).block(BlockConfig::new(1));
/// assert_eq!(ResNet::new(1, 10, &config, vb)?.forward_t(&x, false)?.features().dims(), [1, 10]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ResNet(Sequential);

impl ResNet {
    /// Builds the network under the parameter names of MinkowskiEngine's example.
    pub fn new(in_channels: usize, out_channels: usize, config: &ResNetConfig, vb: VarBuilder) -> Result<Self> {
        let ResNetConfig { layers, planes, stem_channels: mut width, stem_size, block, dropout } = *config;
        if layers.contains(&0) || planes.contains(&0) || width == 0 {
            bail!("ResNet: the layers {layers:?}, planes {planes:?} and stem width {width} must all be positive")
        }
        let conv = |from, to, size, stride, name| {
            Conv::new(from, to, he_normal(from, to, block.window(size).stride(stride))?, vb.pp(name))
        };
        let mut net = Sequential::new()
            .then(conv(in_channels, width, stem_size, 2, "conv1.0")?)
            .then(GroupNorm::instance(width, vb.pp("conv1.1"))?)
            .then(Activation::Relu)
            .then(Pool::new(Pooling::Max, block.window(2).stride(2)));
        for (number, (count, planes)) in (1..).zip(layers.into_iter().zip(planes)) {
            net = net.then(ResidualBlock::repeated(
                count,
                width,
                planes,
                block.stride(2),
                vb.pp(format!("layer{number}")),
            )?);
            width = planes * block.kind.expansion();
        }
        let net = net
            .then(Dropout::new(dropout.0, dropout.1))
            .then(conv(width, width, 3, 3, "conv5.1")?)
            .then(GroupNorm::instance(width, vb.pp("conv5.2"))?)
            .then(Activation::Gelu)
            .then(Pool::global(Pooling::Max));
        Ok(Self(net.then(Linear::new(width, out_channels, true, vb.pp("final"))?)))
    }
}

impl SparseModule for ResNet {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.0.forward_t(x, train)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.0.set_precision(precision)
    }

    fn seek(&self, passes: u64) {
        self.0.seek(passes);
    }
}
