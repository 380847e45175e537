//! The network that a config describes.

use candle_core::{Result, Tensor};
use candle_minkowski::nn::{
    BatchNorm, BatchNormConfig, BlockConfig, BlockKind, Linear, LinearNorm, MinkUNet, MinkUNetConfig, SparseModule,
};
use candle_minkowski::{Features, Precision, Reduction, SparseTensor, TensorField};
use candle_nn::VarBuilder;

use crate::Config;
use crate::config::Block;

/// The prefix of the layers of [`Config::heads`].
pub(crate) const HEADS: &str = "heads";

/// The network of [`Config::network`], in three stages that a network of your own can use.
#[derive(Debug)]
pub struct StockNetwork {
    unet: MinkUNet,
    points: Option<PointLayers>,
    heads: Vec<Linear>,
}

/// The layers before and after the voxels. They are never int8: they tell centimetres apart, and cost little.
#[derive(Debug)]
struct PointLayers {
    embed: LinearNorm,
    head: LinearNorm,
    classifier: Linear,
}

/// What the encoder of a [`StockNetwork`] made of some points.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Encoded {
    /// Their own features, as they went into the voxels.
    pub points: TensorField,
    /// The voxels at the tensor strides 1, 2, 4, 8 and 16.
    pub levels: Vec<SparseTensor>,
}

impl StockNetwork {
    /// The name by which a model file knows it.
    pub(crate) const NAME: &str = "stock";

    /// Builds it under the names that a model file has.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (inputs, classes, width) = (config.input_channels(), config.classes.len(), config.network.point_channels);
        let linear =
            |outputs, vb| Result::Ok(Linear::new(Self::embedding_channels(config), outputs, true, vb)?.never_int8());
        let heads = config.heads.iter().map(|head| linear(head.channels(), vb.pp(HEADS).pp(head.name())));
        let (heads, shape) = (heads.collect::<Result<_>>()?, unet_config(config));
        if width == 0 {
            return Ok(Self { unet: MinkUNet::new(inputs, classes, &shape, vb.clone())?, points: None, heads });
        }
        let points = PointLayers {
            embed: dense(inputs, width, vb.pp("embed"))?,
            head: dense(3 * width, 2 * width, vb.pp("head"))?,
            classifier: linear(classes, vb.pp("classifier"))?,
        };
        Ok(Self { unet: MinkUNet::new(width, 2 * width, &shape, vb.clone())?, points: Some(points), heads })
    }

    /// The width of what [`decode`](Self::decode) gives.
    pub fn embedding_channels(config: &Config) -> usize {
        match (config.network.point_channels, config.network.block) {
            (0, Block::Basic) => config.network.planes[7],
            (0, Block::Bottleneck) => 4 * config.network.planes[7],
            (width, _) => 2 * width,
        }
    }

    /// From points down to the coarsest voxels.
    pub fn encode(&self, input: &TensorField, train: bool) -> Result<Encoded> {
        let points = self.points.as_ref().map_or(Ok(input.clone()), |layers| layers.embed.forward_t(input, train))?;
        Ok(Encoded { levels: self.unet.encode(&points.voxelize(Reduction::Average)?, train)?, points })
    }

    /// Back up to the embedding of each point. `visit` sees the voxels after each stage.
    pub fn decode(&self, encoded: Encoded, train: bool, visit: impl FnMut(&SparseTensor)) -> Result<TensorField> {
        let (voxels, points) = (self.unet.decode(encoded.levels, train, visit)?, encoded.points);
        let Some(layers) = &self.points else { return points.slice(&voxels) };
        let joined = points.cat_slice(&self.unet.head().forward(&voxels)?)?;
        drop(voxels);
        layers.head.forward_t(&joined, train)
    }

    /// From the embedding to the class scores, followed by the heads.
    pub fn classify(&self, embedding: &TensorField) -> Result<TensorField> {
        let logits = match &self.points {
            Some(layers) => layers.classifier.forward(embedding)?,
            None => embedding.linear(self.unet.head().filter())?,
        };
        if self.heads.is_empty() {
            return Ok(logits);
        }
        let heads = self.heads.iter().map(|head| Ok(head.forward(embedding)?.features().clone()));
        let all = std::iter::once(Ok(logits.features().clone())).chain(heads).collect::<Result<Vec<_>>>()?;
        logits.with_features(Tensor::cat(&all, 1)?)
    }

    /// The patterns that the name of a part stands for.
    pub(crate) fn part(name: &str, config: &Config) -> &'static [&'static str] {
        match (name, config.network.point_channels > 0) {
            ("encoder", _) => &["embed", "conv[0-4]p*", "bn[0-4]", "block[1-4]"],
            ("decoder", true) => &["convtr*", "bntr*", "block[5-8]", "final", "head"],
            ("decoder", false) => &["convtr*", "bntr*", "block[5-8]"],
            ("classifier", false) => &["final"],
            _ => &[],
        }
    }
}

impl SparseModule<TensorField> for StockNetwork {
    fn forward_t(&self, input: &TensorField, train: bool) -> Result<TensorField> {
        self.classify(&self.decode(self.encode(input, train)?, train, |_| {})?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.unet.set_precision(precision)
    }
}

fn dense(inputs: usize, outputs: usize, vb: VarBuilder) -> Result<LinearNorm> {
    let linear = Linear::new(inputs, outputs, false, vb.clone())?.never_int8();
    Ok(LinearNorm::new(linear, BatchNorm::new(outputs, BatchNormConfig::default(), vb)?))
}

fn unet_config(config: &Config) -> MinkUNetConfig {
    let network = &config.network;
    let kind = match network.block {
        Block::Basic => BlockKind::Basic,
        Block::Bottleneck => BlockKind::Bottleneck,
    };
    MinkUNetConfig::new(network.layers, network.planes)
        .stem(network.stem_channels, network.stem_kernel)
        .block(BlockConfig::new(3).kind(kind))
}
