//! The MinkUNet family.

use candle_core::{Result, bail};
use candle_minkowski_sparse_tensor::{Precision, SparseTensor};
use candle_nn::VarBuilder;

use super::{conv_norm, he_normal};
use crate::{BatchNorm, BlockConfig, BlockKind, Conv, ConvNorm, ResidualBlock, Sequential, SparseModule};

/// The depth and widths of a [`MinkUNet`]: four stages down, then four up.
#[derive(Clone, Copy, Debug)]
pub struct MinkUNetConfig {
    pub(super) layers: [usize; 8],
    pub(super) planes: [usize; 8],
    pub(super) stem_channels: usize,
    pub(super) stem_size: usize,
    pub(super) block: BlockConfig,
}

impl MinkUNetConfig {
    /// `layers` basic blocks of `planes` channels per stage, in 3-D, after a 5x5x5 stem of 32 channels.
    pub fn new(layers: [usize; 8], planes: [usize; 8]) -> Self {
        Self { layers, planes, stem_channels: 32, stem_size: 5, block: BlockConfig::new(3) }
    }

    /// One of MinkowskiEngine's: `14`, `14A` to `14D`, `18`, `18A`, `18B`, `18D`, `34`, `34A` to `34C`, `50` or `101`.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.strip_prefix("MinkUNet").unwrap_or(name);
        let decoder = match name {
            "14" | "18" | "34" | "34C" | "50" | "101" => [256, 128, 96, 96],
            "14A" | "18A" => [128, 128, 96, 96],
            "14B" | "18B" => [128; 4],
            "14C" => [192, 192, 128, 128],
            "14D" | "18D" => [384; 4],
            "34A" => [256, 128, 64, 64],
            "34B" => [256, 128, 64, 32],
            _ => bail!(
                "there is no MinkUNet {name:?}; there are 14, 14A to 14D, 18, 18A, 18B, 18D, 34, 34A to 34C, 50 and 101"
            ),
        };
        let (layers, kind) = match name.trim_end_matches(char::is_alphabetic) {
            "14" => ([1; 8], BlockKind::Basic),
            "18" => ([2; 8], BlockKind::Basic),
            "34" => ([2, 3, 4, 6, 2, 2, 2, 2], BlockKind::Basic),
            "50" => ([2, 3, 4, 6, 2, 2, 2, 2], BlockKind::Bottleneck),
            _ => ([2, 3, 4, 23, 2, 2, 2, 2], BlockKind::Bottleneck),
        };
        let [a, b, c, d] = decoder;
        Ok(Self::new(layers, [32, 64, 128, 256, a, b, c, d]).block(BlockConfig::new(3).kind(kind)))
    }

    /// The channels and the kernel size of the first convolution.
    pub fn stem(self, channels: usize, size: usize) -> Self {
        Self { stem_channels: channels, stem_size: size, ..self }
    }

    /// The blocks: their kind, dimension, norms, and squeeze-and-excitation. The network sets their strides.
    pub fn block(self, block: BlockConfig) -> Self {
        Self { block: block.stride(1), ..self }
    }

    pub(super) fn checked(self) -> Result<Self> {
        let Self { layers, planes, stem_channels, .. } = self;
        if layers.contains(&0) || planes.contains(&0) || stem_channels == 0 {
            bail!(
                "MinkUNet: the layers {layers:?}, planes {planes:?} and stem width {stem_channels} must all be positive"
            )
        }
        Ok(self)
    }
}

/// A U-Net that gives each input row `out_channels` logits, on the input's map. Its first and last layers are
/// [never int8](Conv::never_int8).
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::{MinkUNet, MinkUNetConfig, Parameters, SparseModule};
/// # use candle_minkowski_sparse_tensor::{Features, SparseTensor};
/// let config = MinkUNetConfig::new([1; 8], [8; 8]).stem(8, 3); // or MinkUNetConfig::named("34C")?
/// let net = MinkUNet::new(3, 20, &config, Parameters::new(0).builder(DType::F32, &Device::Cpu))?;
/// let coordinates = Tensor::new(&[[0, 1, 2, 3], [0, 1, 2, 4]], &Device::Cpu)?;
/// let x = SparseTensor::new(Tensor::ones((2, 3), DType::F32, &Device::Cpu)?, &coordinates)?;
/// assert_eq!(net.forward_t(&x, false)?.features().dims(), [2, 20]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
pub struct MinkUNet {
    pub(super) stem: ConvNorm,
    pub(super) down: Vec<Level>,
    pub(super) up: Vec<Level>,
    pub(super) head: Conv,
}

#[derive(Debug)]
pub(super) struct Level {
    pub(super) resample: ConvNorm,
    pub(super) blocks: Sequential,
}

impl MinkUNet {
    /// Builds the network under the parameter names of MinkowskiEngine's example.
    pub fn new(in_channels: usize, out_channels: usize, config: &MinkUNetConfig, vb: VarBuilder) -> Result<Self> {
        let MinkUNetConfig { layers, planes, stem_channels, stem_size, block } = config.checked()?;
        let halving = block.window(2).stride(2);
        let blocks = |stage: usize, width| {
            ResidualBlock::repeated(layers[stage], width, planes[stage], block, vb.pp(format!("block{}", stage + 1)))
        };
        let stem = conv_norm(
            [in_channels, stem_channels],
            block.window(stem_size),
            block.norm,
            [vb.pp("conv0p1s1"), vb.pp("bn0")],
        )?;

        let (mut width, mut skips, mut down, mut up) = (stem_channels, Vec::new(), Vec::new(), Vec::new());
        for (stage, &planes) in planes.iter().enumerate().take(4) {
            let names = [format!("conv{}p{}s2", stage + 1, 1 << stage), format!("bn{}", stage + 1)];
            let resample = conv_norm([width, width], halving.clone(), block.norm, names.map(|name| vb.pp(name)))?;
            down.push(Level { resample, blocks: blocks(stage, width)? });
            skips.push(std::mem::replace(&mut width, planes * block.kind.expansion()));
        }
        for (stage, skip) in (4..).zip(skips.into_iter().rev()) {
            let conv = Conv::transposed(
                width,
                planes[stage],
                halving.clone(),
                vb.pp(format!("convtr{stage}p{}s2", 1 << (8 - stage))),
            )?;
            let resample =
                ConvNorm::new(conv, BatchNorm::new(planes[stage], block.norm, vb.pp(format!("bntr{stage}")))?);
            up.push(Level { resample, blocks: blocks(stage, planes[stage] + skip)? });
            width = planes[stage] * block.kind.expansion();
        }
        let head = Conv::new(
            width,
            out_channels,
            he_normal(width, out_channels, block.window(1))?.bias(true),
            vb.pp("final"),
        )?;
        Ok(Self { stem: stem.never_int8(), down, up, head: head.never_int8() })
    }

    /// The output of the stem and of each stage down, at 1, 2, 4, 8 and 16 times the input's tensor stride.
    pub fn encode(&self, x: &SparseTensor, train: bool) -> Result<Vec<SparseTensor>> {
        x.prepare_strides(&[2, 4, 8, 16])?;
        let mut levels = vec![self.stem.forward_t(x, train)?];
        for (finer, Level { resample, blocks }) in self.down.iter().enumerate() {
            levels.push(blocks.consume(resample.forward_t(&levels[finer], train)?, train)?);
        }
        Ok(levels)
    }

    /// Goes up through what [`encode`](Self::encode) gave, shows `visit` the output of each stage, and returns the last.
    pub fn decode(
        &self,
        mut levels: Vec<SparseTensor>,
        train: bool,
        mut visit: impl FnMut(&SparseTensor),
    ) -> Result<SparseTensor> {
        let count = levels.len();
        let Some(mut x) = levels.pop().filter(|_| count == self.up.len() + 1) else {
            bail!("MinkUNet: the decoder takes {} levels, not {count}", self.up.len() + 1)
        };
        for (Level { resample, blocks }, skip) in self.up.iter().zip(levels.into_iter().rev()) {
            x = resample.forward_t(&x, train)?;
            x = SparseTensor::cat(&[&x, &skip])?;
            drop(skip);
            x = blocks.consume(x, train)?;
            visit(&x);
        }
        Ok(x)
    }

    /// The last layer, from what [`decode`](Self::decode) gave to the logits.
    pub fn head(&self) -> &Conv {
        &self.head
    }
}

impl SparseModule for MinkUNet {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.head.forward(&self.decode(self.encode(x, train)?, train, |_| {})?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.stem.set_precision(precision)?;
        self.head.set_precision(precision)?;
        self.down.iter_mut().chain(&mut self.up).try_for_each(|level| {
            level.resample.set_precision(precision)?;
            level.blocks.set_precision(precision)
        })
    }
}
