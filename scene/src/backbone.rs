//! The part of the stock network that works on voxels, of whichever kind.

use candle_core::Result;
use candle_minkowski::nn::transformer::{Level, PointTransformer};
use candle_minkowski::nn::{MinkUNet, SparseModule};
use candle_minkowski::{Features, Precision, SparseTensor};
use candle_nn::VarBuilder;

use crate::Config;
use crate::config::{Block, Network, NetworkKind};

#[derive(Debug)]
pub enum Backbone {
    UNet(MinkUNet),
    Transformer(PointTransformer),
}

impl Backbone {
    /// Under the names that its authors' checkpoints have.
    pub fn new(inputs: usize, outputs: usize, config: &Config, vb: VarBuilder) -> Result<Self> {
        let network = &config.network;
        match network.transformer() {
            Some(mut shape) => {
                shape.seed = config.training.seed;
                PointTransformer::new(inputs, outputs, &shape, vb).map(Self::Transformer)
            }
            None if network.kind == NetworkKind::SpUNet => {
                MinkUNet::spunet(inputs, outputs, &network.unet(), vb.pp("backbone")).map(Self::UNet)
            }
            None => MinkUNet::new(inputs, outputs, &network.unet(), vb).map(Self::UNet),
        }
    }

    /// The width of what [`decode`](Self::decode) gives.
    pub fn channels(network: &Network) -> usize {
        match (network.transformer(), network.block) {
            (Some(shape), _) => shape.decoder.first().map_or(0, |stage| stage.channels),
            (None, Block::Basic) => network.planes[7],
            (None, Block::Bottleneck) => 4 * network.planes[7],
        }
    }

    /// The patterns of the encoder, the decoder and the last layer.
    pub fn parts(network: &Network) -> [&'static [&'static str]; 3] {
        match network.kind {
            NetworkKind::MinkUNet => {
                [&["conv[0-4]p*", "bn[0-4]", "block[1-4]"], &["convtr*", "bntr*", "block[5-8]"], &["final"]]
            }
            NetworkKind::SpUNet => [
                &["backbone.conv_input", "backbone.down", "backbone.enc"],
                &["backbone.up", "backbone.dec"],
                &["backbone.final"],
            ],
            NetworkKind::Ptv3 | NetworkKind::LitePt => {
                [&["backbone.embedding", "backbone.enc"], &["backbone.dec"], &["seg_head"]]
            }
        }
    }

    /// The voxels of each level, and a transformer's curves through them.
    pub fn encode(&self, x: &SparseTensor, train: bool) -> Result<(Vec<SparseTensor>, Vec<Level>)> {
        match self {
            Self::UNet(net) => Ok((net.encode(x, train)?, Vec::new())),
            Self::Transformer(net) => {
                Ok(net.encode(x, train)?.into_iter().map(|level| (level.x.clone(), level)).unzip())
            }
        }
    }

    pub fn decode(
        &self,
        levels: Vec<SparseTensor>,
        mut curves: Vec<Level>,
        train: bool,
        visit: impl FnMut(&SparseTensor),
    ) -> Result<SparseTensor> {
        match self {
            Self::UNet(net) => net.decode(levels, train, visit),
            Self::Transformer(net) => {
                curves.truncate(levels.len());
                curves.iter_mut().zip(levels).for_each(|(level, x)| level.x = x);
                net.decode(curves, train, visit)
            }
        }
    }

    /// The last layer, on voxels or on points.
    pub fn head<X: Features>(&self, x: &X) -> Result<X> {
        match self {
            Self::UNet(net) => x.linear(net.head().filter()),
            Self::Transformer(net) => net.head().forward(x),
        }
    }

    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        match self {
            Self::UNet(net) => net.set_precision(precision),
            Self::Transformer(net) => net.set_precision(precision),
        }
    }
}
