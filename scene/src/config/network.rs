//! The section of a config that shapes the stock network. Its defaults are part of the file format.

use candle_minkowski::nn::transformer::{self, StageConfig, TransformerConfig, TransformerKind};
use candle_minkowski::nn::{BlockConfig, BlockKind, MinkUNetConfig};
use serde::{Deserialize, Serialize};

/// The stock network: a U-Net or a point transformer, optionally between two layers that work on the points themselves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Network {
    /// Which it is. The U-Nets read the keys from `stem_channels` to `planes`, and the transformers those after.
    pub kind: NetworkKind,
    /// Whether PTv3 is that of Pointcept v1.5.1, with which the released weights were trained. Weights do not show
    /// which they are for, so an import needs this to be set.
    pub legacy: Option<bool>,
    /// The width of a layer that sees each point before the voxels are formed and again after, so that points in one
    /// voxel can get different classes. With 0 the network is as its authors have it.
    pub point_channels: usize,
    /// The channels of the first convolution.
    pub stem_channels: usize,
    /// The kernel size of the first convolution.
    pub stem_kernel: usize,
    /// The kind of residual block.
    pub block: Block,
    /// Blocks in each of the four stages down and the four stages up.
    pub layers: [usize; 8],
    /// Channels in each of those stages. Multiples of 16 run fastest.
    pub planes: [usize; 8],
    /// The stages down, from fine to coarse. Without any, those of the released network.
    pub encoder: Vec<Stage>,
    /// The stages up, likewise from fine to coarse: one less.
    pub decoder: Vec<Stage>,
    /// The voxels that attend together.
    pub patch: usize,
    /// Whether attention learns a bias by relative position. Patches then shrink to the smallest sample of a batch.
    pub relative_positions: bool,
    /// The share of the voxels at which the deepest blocks skip their attention and their MLP in training.
    pub drop_path: f64,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            kind: NetworkKind::MinkUNet,
            legacy: None,
            point_channels: 16,
            stem_channels: 16,
            stem_kernel: 3,
            block: Block::Basic,
            layers: [1; 8],
            planes: [32, 32, 48, 64, 48, 32, 32, 32],
            encoder: Vec::new(),
            decoder: Vec::new(),
            patch: 1024,
            relative_positions: false,
            drop_path: 0.3,
        }
    }
}

/// A kind of residual block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Block {
    /// Two convolutions of size 3, as in MinkUNet 14, 18 and 34.
    Basic,
    /// Sizes 1, 3 and 1 with four times the channels outside, as in MinkUNet 50 and 101.
    Bottleneck,
}

/// A family of networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NetworkKind {
    /// MinkowskiEngine's MinkUNet.
    MinkUNet,
    /// Pointcept's SpUNet, which takes the same keys.
    SpUNet,
    /// Point Transformer V3.
    Ptv3,
    /// LitePT.
    LitePt,
}

/// The blocks at one resolution of PTv3 or LitePT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Stage {
    /// How many there are.
    pub blocks: usize,
    /// Their channels.
    pub channels: usize,
    /// The heads of their attention, or 0 for blocks of LitePT without any.
    #[serde(default)]
    pub heads: usize,
    /// Whether blocks of LitePT that attend also have a convolution, as all others do.
    #[serde(default)]
    pub conv: bool,
}

impl Network {
    /// Whether it is one of Pointcept's, which see each sample moved to the origin.
    pub(crate) fn is_pointcepts(&self) -> bool {
        self.kind != NetworkKind::MinkUNet
    }

    pub(crate) fn unet(&self) -> MinkUNetConfig {
        let kind = match self.block {
            Block::Basic => BlockKind::Basic,
            Block::Bottleneck => BlockKind::Bottleneck,
        };
        MinkUNetConfig::new(self.layers, self.planes)
            .stem(self.stem_channels, self.stem_kernel)
            .block(BlockConfig::new(3).kind(kind))
    }

    /// `None` for a U-Net.
    pub(crate) fn transformer(&self) -> Option<TransformerConfig> {
        let released = TransformerConfig::named(match self.kind {
            NetworkKind::MinkUNet | NetworkKind::SpUNet => return None,
            NetworkKind::Ptv3 if self.legacy == Some(true) => "ptv3-legacy",
            NetworkKind::Ptv3 => "ptv3",
            NetworkKind::LitePt => "litept",
        });
        let TransformerConfig { kind, encoder, decoder, .. } = released.expect("these are names of networks");
        let stage = |&Stage { blocks, channels, heads, conv }: &Stage| {
            let mixing = match heads {
                0 => transformer::Mixing::Conv,
                _ if conv || kind != TransformerKind::LitePt => transformer::Mixing::Both,
                _ => transformer::Mixing::Attention,
            };
            StageConfig { blocks, channels, heads, mixing }
        };
        let or = |own: &[Stage], released| if own.is_empty() { released } else { own.iter().map(stage).collect() };
        let mut config = TransformerConfig::new(kind, or(&self.encoder, encoder), or(&self.decoder, decoder));
        let has_table = self.relative_positions;
        config.attention = config.attention.patch(self.patch).relative_positions(has_table).equal_patches(has_table);
        config.drop_path = self.drop_path;
        Some(config)
    }
}
