//! The network that a config describes.

use candle_core::{Result, Tensor};
use candle_minkowski::nn::transformer::Level;
use candle_minkowski::nn::{BatchNorm, BatchNormConfig, Linear, LinearNorm, SparseModule};
use candle_minkowski::{Features, Precision, Reduction, SparseTensor, TensorField};
use candle_nn::VarBuilder;

use crate::Config;
use crate::backbone::Backbone;

/// The prefix of the layers of [`Config::heads`].
pub(crate) const HEADS: &str = "heads";

/// The network of [`Config::network`], in three stages that a network of your own can use.
#[derive(Debug)]
pub struct StockNetwork {
    backbone: Backbone,
    /// How the points of a voxel become its features.
    reduction: Reduction,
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
    /// The voxels at the tensor strides 1, 2, 4 and so on: five levels, unless a transformer has other stages.
    pub levels: Vec<SparseTensor>,
    /// What a transformer's decoder needs beside them.
    curves: Vec<Level>,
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
        let heads = heads.collect::<Result<_>>()?;
        let reduction =
            if width == 0 && config.network.is_pointcepts() { Reduction::First } else { Reduction::Average };
        if width == 0 {
            return Ok(Self {
                backbone: Backbone::new(inputs, classes, config, vb.clone())?,
                reduction,
                points: None,
                heads,
            });
        }
        let points = PointLayers {
            embed: dense(inputs, width, vb.pp("embed"))?,
            head: dense(3 * width, 2 * width, vb.pp("head"))?,
            classifier: linear(classes, vb.pp("classifier"))?,
        };
        Ok(Self {
            backbone: Backbone::new(width, 2 * width, config, vb.clone())?,
            reduction,
            points: Some(points),
            heads,
        })
    }

    /// The width of what [`decode`](Self::decode) gives.
    pub fn embedding_channels(config: &Config) -> usize {
        match config.network.point_channels {
            0 => Backbone::channels(&config.network),
            width => 2 * width,
        }
    }

    /// From points down to the coarsest voxels.
    pub fn encode(&self, input: &TensorField, train: bool) -> Result<Encoded> {
        let points = self.points.as_ref().map_or(Ok(input.clone()), |layers| layers.embed.forward_t(input, train))?;
        let (levels, curves) = self.backbone.encode(&points.voxelize(self.reduction)?, train)?;
        Ok(Encoded { points, levels, curves })
    }

    /// Back up to the embedding of each point. `visit` sees the voxels after each stage.
    pub fn decode(&self, encoded: Encoded, train: bool, visit: impl FnMut(&SparseTensor)) -> Result<TensorField> {
        let (voxels, points) = (self.backbone.decode(encoded.levels, encoded.curves, train, visit)?, encoded.points);
        let Some(layers) = &self.points else { return points.slice(&voxels) };
        let joined = points.cat_slice(&self.backbone.head(&voxels)?)?;
        drop(voxels);
        layers.head.forward_t(&joined, train)
    }

    /// From the embedding to the class scores, followed by the heads.
    pub fn classify(&self, embedding: &TensorField) -> Result<TensorField> {
        let logits = match &self.points {
            Some(layers) => layers.classifier.forward(embedding)?,
            None => self.backbone.head(embedding)?,
        };
        if self.heads.is_empty() {
            return Ok(logits);
        }
        let heads = self.heads.iter().map(|head| Ok(head.forward(embedding)?.features().clone()));
        let all = std::iter::once(Ok(logits.features().clone())).chain(heads).collect::<Result<Vec<_>>>()?;
        logits.with_features(Tensor::cat(&all, 1)?)
    }

    /// The patterns that the name of a part stands for.
    pub(crate) fn part(name: &str, config: &Config) -> Vec<&'static str> {
        let (network, has_points) = (&config.network, config.network.point_channels > 0);
        let [encoder, decoder, last] = Backbone::parts(network);
        match name {
            "encoder" => [&["embed"], encoder].concat(),
            "decoder" if has_points => [decoder, last, &["head"]].concat(),
            "decoder" => decoder.into(),
            "classifier" if !has_points => last.into(),
            _ => Vec::new(),
        }
    }
}

impl SparseModule<TensorField> for StockNetwork {
    fn forward_t(&self, input: &TensorField, train: bool) -> Result<TensorField> {
        self.classify(&self.decode(self.encode(input, train)?, train, |_| {})?)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.backbone.set_precision(precision)
    }
}

fn dense(inputs: usize, outputs: usize, vb: VarBuilder) -> Result<LinearNorm> {
    let linear = Linear::new(inputs, outputs, false, vb.clone())?.never_int8();
    Ok(LinearNorm::new(linear, BatchNorm::new(outputs, BatchNormConfig::default(), vb)?))
}
