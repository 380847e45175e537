//! The shapes of point transformers.

use candle_core::{Result, bail};

use crate::AttentionConfig;

/// Which network a [`PointTransformer`](super::PointTransformer) is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransformerKind {
    /// Point Transformer V3, as Pointcept has it after v1.5.1.
    Ptv3,
    /// The PTv3 of Pointcept v1.5.1, with which the released weights were trained. It has the same tensors, and each
    /// loads the other's weights and then gives poor labels.
    Ptv3Legacy,
    /// LitePT.
    LitePt,
}

/// What the blocks of a stage do. Those of PTv3 always do both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixing {
    /// A convolution.
    Conv,
    /// Attention and an MLP.
    Attention,
    /// One after the other.
    Both,
}

/// The blocks at one resolution of the encoder or the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageConfig {
    /// How many there are, which may be 0.
    pub blocks: usize,
    /// Their channels.
    pub channels: usize,
    /// The heads of their attention.
    pub heads: usize,
    /// What they do.
    pub mixing: Mixing,
}

/// The shape of a [`PointTransformer`](super::PointTransformer). Stages run from fine to coarse.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TransformerConfig {
    /// Which network it is.
    pub kind: TransformerKind,
    /// The stages down.
    pub encoder: Vec<StageConfig>,
    /// The stages up: one less.
    pub decoder: Vec<StageConfig>,
    /// The stride into each stage of the encoder after the first. Those of PTv3 are powers of two.
    pub strides: Vec<usize>,
    /// The attention of every block.
    pub attention: AttentionConfig,
    /// The drop path of the deepest blocks in training. It rises to this from 0 through the encoder, and falls again.
    pub drop_path: f64,
    /// Whether each training pass takes the curves in a new order at each level.
    pub shuffle: bool,
    /// From which, with the [step](candle_minkowski_sparse_tensor::Mode::step), both are drawn.
    pub seed: u64,
}

impl TransformerConfig {
    /// These stages at strides of 2, with the patches, drop path and shuffling of the released networks.
    pub fn new(kind: TransformerKind, encoder: Vec<StageConfig>, decoder: Vec<StageConfig>) -> Self {
        let attention = AttentionConfig::new(1024).rope((kind == TransformerKind::LitePt).then_some(100.0));
        Self {
            kind,
            strides: vec![2; decoder.len()],
            encoder,
            decoder,
            attention,
            drop_path: 0.3,
            shuffle: true,
            seed: 0,
        }
    }

    /// A released configuration: `ptv3`, `ptv3-legacy`, `ptv3-s3dis`, `ptv3-legacy-s3dis`, `litept` (LitePT-S) or
    /// `litept-s*`. The released PTv3 weights need a `legacy` one.
    pub fn named(name: &str) -> Result<Self> {
        let stage = |blocks, channels, width, mixing| StageConfig { blocks, channels, heads: channels / width, mixing };
        let ptv3 = |kind| {
            let both = |(blocks, channels)| stage(blocks, channels, 16, Mixing::Both);
            let encoder = [(2, 32), (2, 64), (2, 128), (6, 256), (2, 512)].map(both);
            Self::new(kind, encoder.into(), [(2, 64), (2, 64), (2, 128), (2, 256)].map(both).into())
        };
        let litept = |up| {
            let by_width = |(blocks, channels)| {
                stage(blocks, channels, 18, if channels < 252 { Mixing::Conv } else { Mixing::Attention })
            };
            let encoder = [(2, 36), (2, 72), (2, 144), (6, 252), (2, 504)].map(by_width);
            Self::new(
                TransformerKind::LitePt,
                encoder.into(),
                [(up, 72), (up, 72), (up, 144), (up, 252)].map(by_width).into(),
            )
        };
        let attention = AttentionConfig::new(128).equal_patches(true).relative_positions(true);
        Ok(match name {
            "ptv3" => ptv3(TransformerKind::Ptv3),
            "ptv3-legacy" => ptv3(TransformerKind::Ptv3Legacy),
            "ptv3-s3dis" => Self { attention, ..ptv3(TransformerKind::Ptv3) },
            "ptv3-legacy-s3dis" => Self { attention, ..ptv3(TransformerKind::Ptv3Legacy) },
            "litept" | "litept-s" => litept(0),
            "litept-s*" => litept(2),
            _ => bail!(
                "there is no point transformer {name:?}; there are ptv3, ptv3-legacy, ptv3-s3dis, ptv3-legacy-s3dis, litept \
                 and litept-s*"
            ),
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let (down, up, strides) = (self.encoder.len(), self.decoder.len(), &self.strides);
        if up == 0 || down != up + 1 || strides.len() != up {
            bail!(
                "a point transformer has a stage up and a stride for each stage down but the first, not {up} and {strides:?} for {down}"
            )
        }
        if strides
            .iter()
            .any(|&stride| stride == 0 || !(stride.is_power_of_two() || self.kind == TransformerKind::LitePt))
        {
            bail!("the strides must be positive, and for PTv3 powers of two, not {strides:?}")
        }
        if self.encoder.iter().chain(&self.decoder).any(|stage| stage.channels == 0) {
            bail!("each stage of a point transformer needs channels")
        }
        if !(0.0..1.0).contains(&self.drop_path) {
            bail!("the drop path must be from 0 to below 1, not {}", self.drop_path)
        }
        Ok(())
    }
}
