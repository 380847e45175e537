//! Labelling clouds of any size with a model.

mod file;
mod outputs;
mod view;

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::SparseModule;
use candle_minkowski::{Features, Mode, Precision, TensorField};
use candle_nn::VarBuilder;
use rayon::prelude::*;

pub use self::file::{FileOptions, Replace};
use self::outputs::Kept;
use self::view::View;
use crate::blocks::{Block, Blocks};
use crate::config::{Quantity, Segmenting};
use crate::error::{bail, ensure};
use crate::features::normal_channels;
use crate::input::Input;
use crate::labels::NO_CLASS;
use crate::network::{self, AnyNetwork, PointNetwork};
use crate::{Config, Error, Model, Outputs, PointCloud, Prediction, Result, StockNetwork};

pub(crate) const LOGITS: &str = "logits";
pub(crate) const EMBEDDING: &str = "embedding";

/// A model that is ready to run. One segmenter can serve many threads at once.
///
/// ```
/// use candle_core::{DType, Device};
/// use candle_minkowski_scene::{Field, Model, Segmenter, synthetic};
///
/// let segmenter = Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu)?;
/// let mut cloud = synthetic::town(0, 1);
/// // The built-in model reads three fields that every LAS file has.
/// for name in ["intensity", "return_number", "number_of_returns"] {
///     cloud.set_field(Field::new(name, vec![1u8; cloud.len()]))?;
/// }
/// let prediction = segmenter.segment(&cloud)?;
/// assert_eq!(prediction.codes().len(), cloud.len());
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
pub struct Segmenter {
    config: Arc<Config>,
    network: Network,
    dtype: DType,
    device: Device,
    kept: Vec<Quantity>,
}

enum Network {
    Stock(Box<StockNetwork>),
    Own(AnyNetwork),
}

impl Segmenter {
    /// Runs a model of the stock network, with features and weights of type `dtype`.
    pub fn new(model: &Model, dtype: DType, device: &Device) -> Result<Self> {
        model.check_stock()?;
        match model.weights().build(dtype, device, |vb| StockNetwork::new(model.config(), vb)) {
            Err(error) if model.network().is_none() && device.is_cpu() => {
                bail!("this model's tensors are not the stock network's, so it may hold another: {error}")
            }
            network => Ok(Self::running(Network::Stock(Box::new(network?)), model, dtype, device)),
        }
    }

    /// Runs a model that was trained with [`Trainer::network`](crate::Trainer::network) and the same constructor.
    pub fn with_network<N: PointNetwork>(
        model: &Model,
        dtype: DType,
        device: &Device,
        new: impl Fn(&Config, VarBuilder) -> candle_core::Result<N>,
    ) -> Result<Self> {
        Self::build(model, dtype, device, &network::boxed(new))
    }

    pub(crate) fn build(model: &Model, dtype: DType, device: &Device, new: &network::Constructor) -> Result<Self> {
        let network = model.weights().build(dtype, device, |vb| new(model.config(), vb))?;
        Ok(Self::running(Network::Own(network), model, dtype, device))
    }

    fn running(network: Network, model: &Model, dtype: DType, device: &Device) -> Self {
        Self { config: Arc::new(model.config().clone()), network, dtype, device: device.clone(), kept: Vec::new() }
    }

    /// Chooses what each [`Prediction::output`] can give: `logits`, the name of a [head](Config::heads), or the stock
    /// network's `embedding`. Each takes 4 bytes per point and channel.
    pub fn keep_outputs(&mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let mut known = [&[Quantity::values(LOGITS, self.config.classes.len())], &self.config.heads[..]].concat();
        if let Network::Stock(_) = self.network {
            known.push(Quantity::values(EMBEDDING, StockNetwork::embedding_channels(&self.config)));
        }
        let find = |name: &str| match known.iter().find(|quantity| quantity.name() == name) {
            Some(quantity) => Ok(quantity.clone()),
            None => bail!("there is no output `{name}` among {:?}", Vec::from_iter(known.iter().map(Quantity::name))),
        };
        self.kept = names.into_iter().map(|name| find(name.as_ref())).collect::<Result<_>>()?;
        Ok(())
    }

    /// The model's config, with any change from [`Self::set_segmenting`].
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Trades accuracy for speed in the network's products.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        match &mut self.network {
            Network::Stock(network) => Ok(network.set_precision(precision)?),
            Network::Own(network) => Ok(network.set_precision(precision)?),
        }
    }

    /// Changes the size of blocks, their margin or the number of views.
    pub fn set_segmenting(&mut self, segmenting: Segmenting) -> Result<()> {
        let mut config = Config::clone(&self.config);
        config.segmenting = segmenting;
        config.check()?;
        self.config = Arc::new(config);
        Ok(())
    }

    /// Gives every finite point a class.
    pub fn segment(&self, cloud: &PointCloud) -> Result<Prediction> {
        self.segment_with_progress(cloud, |_, _| ControlFlow::Continue(()))
    }

    /// Like [`Self::segment`], and calls `progress` with the points done and their total, at the start and after each
    /// block. A `Break` gives [`Error::Interrupted`].
    pub fn segment_with_progress(
        &self,
        cloud: &PointCloud,
        mut progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Prediction> {
        let blocks = Blocks::new(cloud, &self.config)?;
        let (mut classes, mut confidence) = (vec![NO_CLASS; cloud.len()], vec![0.0; cloud.len()]);
        let mut kept = self.kept.iter().map(|quantity| Kept::new(quantity, cloud.len())).collect::<Result<Vec<_>>>()?;
        let (mut done, total) = (0, cloud.finite_points());
        progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        for block in blocks {
            let probabilities = self.probabilities(&block, &mut kept)?;
            for (&point, row) in block.own.iter().zip(probabilities.chunks_exact(self.config.classes.len())) {
                let best = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
                ensure!(row[best].is_finite(), "the network's scores overflowed in {:?}", self.dtype);
                (classes[point as usize], confidence[point as usize]) = (best as u8, row[best]);
            }
            done += block.own.len();
            progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        }
        let outputs = kept.into_iter().map(Kept::finish).collect::<Result<_>>()?;
        Ok(Prediction { config: self.config.clone(), classes, confidence, outputs })
    }

    /// A row for each of the block's own points, averaged over the views, as is what goes into `kept`.
    fn probabilities(&self, block: &Block, kept: &mut [Kept]) -> Result<Vec<f32>> {
        let (views, classes) = (self.config.segmenting.views, self.config.classes.len());
        let mut mean = vec![0.0; block.own.len() * classes];
        for number in 0..views {
            let view = View::new(number, self.config.voxel_size);
            let (outputs, embedding) = self.infer(&self.seen_from(&view, block)?)?;
            for kept in &mut *kept {
                let values = match (kept.quantity.name(), &embedding) {
                    (LOGITS, _) => outputs.logits(),
                    (EMBEDDING, Some(embedding)) => embedding,
                    (head, _) => outputs.head(head)?,
                };
                kept.add(&block.own, values, &view, number)?;
            }
            let scores = outputs.logits().flatten_all()?.to_vec1::<f32>()?;
            mean.par_chunks_mut(classes).zip(scores.par_chunks(classes)).with_min_len(4096).for_each(
                |(mean, scores)| {
                    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
                    let odds = scores.iter().map(|score| (score - highest).exp());
                    let total = odds.clone().sum::<f32>() * views as f32;
                    mean.iter_mut().zip(odds).for_each(|(mean, odds)| *mean += odds / total);
                },
            );
        }
        Ok(mean)
    }

    /// The outputs, and the stock network's embedding.
    fn infer(&self, input: &TensorField) -> Result<(Outputs, Option<Tensor>)> {
        let (output, embedding) = match &self.network {
            Network::Own(network) => (network.infer(input)?, None),
            Network::Stock(network) => {
                let encoded = network.encode(&input.with_mode(Mode::default().record(false)), false)?;
                let embedding = network.decode(encoded, false, |_| {})?;
                (network.classify(&embedding)?, Some(embedding.features().clone()))
            }
        };
        Ok((Outputs::new(input, &output, &self.config)?, embedding))
    }

    fn seen_from(&self, view: &View, block: &Block) -> Result<TensorField> {
        let (mut input, mut features) = (Input::new(&self.config), Cow::from(&block.features));
        for [x, y, _] in normal_channels(&self.config.features) {
            features.to_mut().chunks_exact_mut(self.config.feature_channels()).for_each(|row| view.turn(row, [x, y]));
        }
        input.push_sample(&Vec::from_iter(block.positions.iter().map(|&position| view.place(position))), &features);
        input.into_field(self.dtype, &self.device)
    }
}
