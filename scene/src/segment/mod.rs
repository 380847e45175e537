//! Labelling clouds of any size with a model.

mod file;
mod finish;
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

pub use self::file::{CodeRules, FileOptions, Replace, Tiles};
use self::outputs::Kept;
use self::view::View;
use crate::blocks::{Block, Blocks};
use crate::codes::code_of;
use crate::config::{Quantity, Segmenting};
use crate::error::{bail, ensure};
use crate::excluded::Excluded;
use crate::experience::Experience;
use crate::features::normal_channels;
use crate::input::Input;
use crate::labels::{NO_CLASS, written_codes};
use crate::network::{self, AnyNetwork, PointNetwork};
use crate::{Config, Error, Field, Model, Outputs, PointCloud, Prediction, Result, StockNetwork};

pub(crate) const LOGITS: &str = "logits";
pub(crate) const EMBEDDING: &str = "embedding";

/// A model that is ready to run. One segmenter can serve many threads at once.
///
/// ```
/// use candle_core::{DType, Device};
/// use candle_minkowski_scene::{Model, Segmenter, synthetic};
///
/// let segmenter = Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu)?;
/// let cloud = synthetic::town(0, 1);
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
    experience: Option<Experience>,
}

/// What one call asks for beyond the config.
#[derive(Default)]
struct Wishes<'a> {
    /// The codes that the points have.
    earlier: Option<&'a Field>,
    /// Those of them that stay.
    keep: &'a [u16],
    heights: bool,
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
        Self {
            config: Arc::new(model.config().clone()),
            network,
            dtype,
            device: device.clone(),
            kept: Vec::new(),
            experience: model.experience.clone(),
        }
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

    /// Changes how clouds are cut up, and what is made of the network's answers.
    pub fn set_segmenting(&mut self, segmenting: Segmenting) -> Result<()> {
        let mut config = Config::clone(&self.config);
        config.segmenting = segmenting;
        config.check()?;
        self.config = Arc::new(config);
        Ok(())
    }

    /// Gives a class to every finite point that is not withheld or noise already.
    pub fn segment(&self, cloud: &PointCloud) -> Result<Prediction> {
        self.segment_with_progress(cloud, |_, _| ControlFlow::Continue(()))
    }

    /// Like [`Self::segment`], and calls `progress` with the points done and their total, at the start and after each
    /// block. A `Break` gives [`Error::Interrupted`].
    pub fn segment_with_progress(
        &self,
        cloud: &PointCloud,
        progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Prediction> {
        self.predict(cloud, &Wishes { earlier: cloud.field(&self.config.label_field), ..Wishes::default() }, progress)
    }

    fn predict(
        &self,
        cloud: &PointCloud,
        wishes: &Wishes,
        progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Prediction> {
        let excluded = Excluded::new(cloud, &self.config, self.config.segmenting.all_points);
        let mut prediction = self.classify(cloud, &excluded, progress)?;
        let earlier = wishes.earlier.into_iter().flat_map(Field::values).map(code_of).take(cloud.own_len());
        for (point, code) in earlier.enumerate().filter_map(|(point, code)| Some((point, code?))) {
            if excluded.contains(point) || wishes.keep.contains(&code) {
                (prediction.classes[point], prediction.codes[point], prediction.confidence[point]) =
                    (NO_CLASS, code, 0.0);
            }
        }
        finish::finish(&mut prediction, cloud, &excluded, wishes.heights)?;
        let doubts = |known: &Experience| Some(known.doubts(&Experience::of(cloud, &self.config, &excluded)?));
        prediction.warnings = self.experience.as_ref().and_then(doubts).unwrap_or_default();
        Ok(prediction)
    }

    /// What the network says.
    fn classify(
        &self,
        cloud: &PointCloud,
        excluded: &Excluded,
        mut progress: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Prediction> {
        let (blocks, points) = (Blocks::new(cloud, &self.config, excluded)?, cloud.own_len());
        let (mut classes, mut confidence) = (vec![NO_CLASS; points], vec![0.0; points]);
        let mut kept = self.kept.iter().map(|quantity| Kept::new(quantity, points)).collect::<Result<Vec<_>>>()?;
        let (mut done, total, banded) = (0, blocks.points(), finish::banded_classes(&self.config));
        progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        let best_of = |best: usize, class: usize, row: &[f32]| if row[class] > row[best] { class } else { best };
        for block in blocks {
            let mut probabilities = self.probabilities(&block, &mut kept)?;
            for (&point, row) in block.own.iter().zip(probabilities.chunks_exact_mut(self.config.classes.len())) {
                if let Some(likeliest) = banded.iter().copied().reduce(|best, class| best_of(best, class, row)) {
                    row[likeliest] = banded.iter().map(|&class| row[class]).sum::<f32>().clamp(0.0, 1.0);
                }
                let best = (0..row.len()).fold(0, |best, class| best_of(best, class, row));
                ensure!(row[best].is_finite(), "the network's scores overflowed in {:?}", self.dtype);
                (classes[point as usize], confidence[point as usize]) = (best as u8, row[best]);
            }
            done += block.own.len();
            progress(done, total).continue_value().ok_or(Error::Interrupted)?;
        }
        let (outputs, first_codes) =
            (kept.into_iter().map(Kept::finish).collect::<Result<_>>()?, written_codes(&self.config));
        let (config, codes) =
            (self.config.clone(), classes.iter().map(|&class| first_codes[usize::from(class)]).collect());
        Ok(Prediction { config, classes, codes, confidence, heights: None, warnings: Vec::new(), outputs })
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
