//! The networks that turn points into class scores.

use std::sync::Arc;

use candle_core::Result;
use candle_minkowski::nn::{
    BatchNorm, BatchNormConfig, BlockConfig, BlockKind, Linear, LinearNorm, MinkUNet, MinkUNetConfig, Sequential,
    SparseModule,
};
use candle_minkowski::{Features, Precision, Reduction, TensorField};
use candle_nn::VarBuilder;

use crate::Config;
use crate::config::Block;

/// A module from [`Config::input_channels`] values per point to a score per class, with positions in voxels.
///
/// Every such module has this trait. Pass a constructor to [`Trainer::network`](crate::Trainer::network) and to
/// [`Segmenter::with_network`](crate::Segmenter::with_network) to use your own.
pub trait PointNetwork: SparseModule<TensorField> + Send + Sync + 'static {}

impl<N: SparseModule<TensorField> + Send + Sync + 'static> PointNetwork for N {}

/// A network of any type. As a `Sequential`, it takes a precision whether or not it has a `set_precision` itself.
pub(crate) type AnyNetwork = Sequential<TensorField>;

pub(crate) type Constructor<'a> = Arc<dyn Fn(&Config, VarBuilder) -> Result<AnyNetwork> + 'a>;

pub(crate) fn boxed<'a, N: PointNetwork>(new: impl Fn(&Config, VarBuilder) -> Result<N> + 'a) -> Constructor<'a> {
    Arc::new(move |config, vb| Ok(Sequential::new().then(new(config, vb)?)))
}

/// The class scores in a network's `output` for `input`, checked because the network may be the user's.
pub(crate) fn scores(input: &TensorField, output: &TensorField, config: &Config) -> crate::Result<candle_core::Tensor> {
    let scores = output.features().to_dtype(candle_core::DType::F32)?;
    let (found, expected) = (scores.dims(), [input.rows(), config.classes.len()]);
    crate::error::ensure!(found == expected, "the network gave scores of shape {found:?}, not {expected:?}");
    Ok(scores)
}

/// The network that [`Config::network`] describes.
pub(crate) struct StockNetwork {
    unet: MinkUNet,
    points: Option<PointLayers>,
}

/// The layers before and after the voxels. They are never int8: they tell centimetres apart, and cost little.
struct PointLayers {
    embed: LinearNorm,
    head: LinearNorm,
    classifier: Linear,
}

impl StockNetwork {
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (inputs, classes, width) = (config.input_channels(), config.classes.len(), config.network.point_channels);
        let shape = unet_config(config);
        if width == 0 {
            return Ok(Self { unet: MinkUNet::new(inputs, classes, &shape, vb)?, points: None });
        }
        let points = PointLayers {
            embed: dense(inputs, width, vb.pp("embed"))?,
            head: dense(3 * width, 2 * width, vb.pp("head"))?,
            classifier: Linear::new(2 * width, classes, true, vb.pp("classifier"))?.never_int8(),
        };
        Ok(Self { unet: MinkUNet::new(width, 2 * width, &shape, vb)?, points: Some(points) })
    }
}

impl SparseModule<TensorField> for StockNetwork {
    fn forward_t(&self, input: &TensorField, train: bool) -> Result<TensorField> {
        let through_voxels = |points: &TensorField| self.unet.forward_t(&points.voxelize(Reduction::Average)?, train);
        let Some(PointLayers { embed, head, classifier }) = &self.points else {
            return input.slice(&through_voxels(input)?);
        };
        let own = embed.forward_t(input, train)?;
        classifier.forward_t(&head.forward_t(&own.cat_slice(&through_voxels(&own)?)?, train)?, train)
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
