//! Point Transformer V3 (Wu et al., 2024) and LitePT (Yue et al., 2025), and their parts.

mod blocks;
mod config;
mod levels;

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::Window;
use candle_minkowski_sparse_tensor::{Features, Precision, SparseTensor};
use candle_nn::VarBuilder;

pub use self::blocks::TransformerBlocks;
pub use self::config::{Mixing, StageConfig, TransformerConfig, TransformerKind};
pub use self::levels::{GridPool, GridUnpool, Level};
use super::pointcept_norm;
use crate::draws::Draws;
use crate::parameters::derive_seed;
use crate::{Activation, ConvNorm, Linear, SparseModule, spconv};

/// PTv3 or LitePT with a linear head, which gives each input row `out_channels` logits, on the input's map.
///
/// Coordinates must not be negative. The released weights saw each sample moved so that its least are 0. Inference
/// takes the curves in a fixed order, so it repeats exactly.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::transformer::*;
/// # use candle_minkowski_nn::{Parameters, SparseModule};
/// # use candle_minkowski_sparse_tensor::{Features, SparseTensor};
/// let stage = |channels, mixing| StageConfig { blocks: 1, channels, heads: 1, mixing };
/// let encoder = vec![stage(8, Mixing::Conv), stage(12, Mixing::Attention)];
/// // Or TransformerConfig::named("litept")?
/// let config = TransformerConfig::new(TransformerKind::LitePt, encoder, vec![stage(8, Mixing::Conv)]);
/// let net = PointTransformer::new(3, 20, &config, Parameters::new(0).builder(DType::F32, &Device::Cpu))?;
/// let coordinates = Tensor::new(&[[0, 1, 2, 3], [0, 1, 2, 4]], &Device::Cpu)?;
/// let x = SparseTensor::new(Tensor::ones((2, 3), DType::F32, &Device::Cpu)?, &coordinates)?;
/// assert_eq!(net.infer(&x)?.features().dims(), [2, 20]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
pub struct PointTransformer {
    stem: ConvNorm,
    down: Vec<(Option<GridPool>, TransformerBlocks)>,
    /// From coarse to fine.
    up: Vec<(GridUnpool, TransformerBlocks)>,
    head: Linear,
    kind: TransformerKind,
    /// Each level's tensor stride over the input's, from the second on.
    factors: Vec<usize>,
    shuffle: bool,
    draws: Draws,
}

/// For each of the stages' blocks, from 0 up to `most`.
fn rising(stages: &[StageConfig], most: f64) -> impl DoubleEndedIterator<Item = f64> {
    let count: usize = stages.iter().map(|stage| stage.blocks).sum();
    (0..count).map(move |block| most * block as f64 / (count - 1).max(1) as f64)
}

impl PointTransformer {
    /// Builds the network under the parameter names of Pointcept's `DefaultSegmentorV2`: `backbone` and `seg_head`.
    pub fn new(in_channels: usize, out_channels: usize, config: &TransformerConfig, vb: VarBuilder) -> Result<Self> {
        config.check()?;
        let TransformerConfig { kind, ref encoder, ref decoder, ref strides, attention, drop_path, shuffle, seed } =
            *config;
        let (backbone, first) = (vb.pp("backbone"), encoder[0].channels);
        let conv = spconv::submanifold(in_channels, first, Window::cube([5; 3]), backbone.pp("embedding.stem.conv"))?;
        let stem = ConvNorm::new(conv, pointcept_norm(first, backbone.pp("embedding.stem.norm"))?);

        let (mut down, mut up, mut width) = (Vec::new(), Vec::new(), first);
        let (mut going_down, mut going_up) = (rising(encoder, drop_path), rising(decoder, drop_path).rev());
        for (number, &stage) in encoder.iter().enumerate() {
            let vb = backbone.pp(format!("enc.enc{number}"));
            let pool = |finer: usize| GridPool::new([width, stage.channels], strides[finer], kind, vb.pp("down"));
            let pool = number.checked_sub(1).map(pool).transpose()?;
            down.push((pool, TransformerBlocks::new(kind, stage, attention, vb)?.drop_paths(&mut going_down)));
            width = stage.channels;
        }
        for (number, &stage) in decoder.iter().enumerate().rev() {
            let vb = backbone.pp(format!("dec.dec{number}"));
            let unpool = GridUnpool::new(width, encoder[number].channels, stage.channels, kind, vb.pp("up"))?;
            up.push((unpool, TransformerBlocks::new(kind, stage, attention, vb)?.drop_paths(&mut going_up)));
            width = stage.channels;
        }
        Ok(Self {
            stem: stem.activation(Activation::Gelu).never_int8(),
            down,
            up,
            head: Linear::torch(width, out_channels, true, vb.pp("seg_head"))?.never_int8(),
            kind,
            factors: (1..=strides.len())
                .map(|end| strides[..end].iter().copied().fold(1, usize::saturating_mul))
                .collect(),
            shuffle,
            draws: Draws::new(derive_seed(seed, b"point transformer")),
        })
    }

    /// The output of each stage down, from fine to coarse.
    pub fn encode(&self, x: &SparseTensor, train: bool) -> Result<Vec<Level>> {
        x.prepare_strides(&self.factors)?;
        let (seed, mut levels) = (train.then(|| self.draws.next(&x.mode())), Vec::new());
        for (number, (pool, blocks)) in self.down.iter().enumerate() {
            let level = match pool.as_ref().zip(levels.last()) {
                Some((pool, finer)) => pool.forward_t(finer, train)?,
                None => Level::new(self.stem.forward_t(x, train)?, self.kind)?,
            };
            let seeded = |level: Level, seed| level.seeded(derive_seed(seed, &number.to_le_bytes()), self.shuffle);
            levels.push(blocks.forward(seed.into_iter().fold(level, seeded), None)?);
        }
        Ok(levels)
    }

    /// Goes up through what [`encode`](Self::encode) gave, shows `visit` the output of each stage, and returns the last.
    pub fn decode(
        &self,
        mut levels: Vec<Level>,
        train: bool,
        mut visit: impl FnMut(&SparseTensor),
    ) -> Result<SparseTensor> {
        let count = levels.len();
        let Some(Level { mut x, .. }) = levels.pop().filter(|_| count == self.down.len()) else {
            bail!("a point transformer's decoder takes {} levels, not {count}", self.down.len())
        };
        for ((unpool, blocks), skip) in self.up.iter().zip(levels.into_iter().rev()) {
            let (level, conv_input) = unpool.forward_t(x, skip, train)?;
            x = blocks.forward(level, conv_input)?.x;
            visit(&x);
        }
        Ok(x)
    }

    /// The last layer, from what [`decode`](Self::decode) gave to the logits.
    pub fn head(&self) -> &Linear {
        &self.head
    }
}

impl SparseModule for PointTransformer {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.head.forward(&self.decode(self.encode(x, train)?, train, |_| {})?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.stem.set_precision(precision)?;
        for (pool, blocks) in &mut self.down {
            pool.iter_mut().try_for_each(|pool| pool.set_precision(precision))?;
            blocks.set_precision(precision)?;
        }
        for (unpool, blocks) in &mut self.up {
            unpool.set_precision(precision)?;
            blocks.set_precision(precision)?;
        }
        self.head.set_precision(precision)
    }

    fn seek(&self, passes: u64) {
        self.draws.seek(passes);
    }
}
