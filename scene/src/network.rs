//! What a network takes and gives, whoever wrote it.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use candle_minkowski::nn::{Sequential, SparseModule};
use candle_minkowski::{Features, TensorField};
use candle_nn::VarBuilder;

use crate::config::Quantity;
use crate::error::{bail, ensure};
use crate::{Config, Result};

/// A module from [`Config::input_channels`] values per point to [`Config::output_channels`], with positions in voxels.
///
/// Every such module has this trait. Pass a constructor to [`Trainer::network`](crate::Trainer::network) and to
/// [`Segmenter::with_network`](crate::Segmenter::with_network) to use your own.
pub trait PointNetwork: SparseModule<TensorField> + Send + Sync + 'static {}

impl<N: SparseModule<TensorField> + Send + Sync + 'static> PointNetwork for N {}

/// A network of any type. As a `Sequential`, it takes a precision whether or not it has a `set_precision` itself.
pub(crate) type AnyNetwork = Sequential<TensorField>;

pub(crate) type Constructor<'a> = Arc<dyn Fn(&Config, VarBuilder) -> candle_core::Result<AnyNetwork> + 'a>;

pub(crate) fn boxed<'a, N: PointNetwork>(
    new: impl Fn(&Config, VarBuilder) -> candle_core::Result<N> + 'a,
) -> Constructor<'a> {
    Arc::new(move |config, vb| Ok(Sequential::new().then(new(config, vb)?)))
}

/// A network's output for each point, cut into the class scores and the [heads](Config::heads), in `f32`.
#[derive(Clone, Debug)]
pub struct Outputs {
    logits: Tensor,
    heads: Vec<(String, Tensor)>,
}

impl Outputs {
    /// Cuts up what a network made of `input`. Fails unless it has the rows of that and the channels of the config.
    pub fn new(input: &TensorField, output: &TensorField, config: &Config) -> Result<Self> {
        let (all, classes) = (output.features().to_dtype(DType::F32)?, config.classes.len());
        let (found, expected) = (all.dims(), [input.rows(), config.output_channels()]);
        ensure!(found == expected, "the network gave scores of shape {found:?}, not {expected:?}");
        Ok(Self { logits: all.narrow(1, 0, classes)?, heads: columns(&all, &config.heads, classes)? })
    }

    /// `[points, classes]`.
    pub fn logits(&self) -> &Tensor {
        &self.logits
    }

    /// `[points, channels]`.
    pub fn head(&self, name: &str) -> Result<&Tensor> {
        named(&self.heads, "head", name)
    }
}

/// The part of each quantity in a matrix that holds them all from column `first` on.
pub(crate) fn columns(all: &Tensor, quantities: &[Quantity], first: usize) -> Result<Vec<(String, Tensor)>> {
    let part = |(first, own): (usize, &Quantity)| Ok((own.name().into(), all.narrow(1, first, own.channels())?));
    Quantity::placed(quantities, first).map(part).collect()
}

pub(crate) fn named<'a>(tensors: &'a [(String, Tensor)], kind: &str, name: &str) -> Result<&'a Tensor> {
    match tensors.iter().find(|(own, _)| own == name) {
        Some((_, tensor)) => Ok(tensor),
        None => bail!("there is no {kind} `{name}` among {:?}", Vec::from_iter(tensors.iter().map(|(own, _)| own))),
    }
}
