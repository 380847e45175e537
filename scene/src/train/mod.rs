//! Training a model.

mod augment;
mod batch;
mod checkpoint;
mod crop;
mod events;
mod fingerprint;
mod folder;
mod group;
mod learner;
mod load;
mod optimizer;
mod parts;
mod run;
mod sampler;
mod source;
mod store;
mod transfer;
mod variants;

use std::any::{TypeId, type_name};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::AllReduce;
use candle_nn::VarBuilder;

pub use self::batch::{Batch, Batches};
pub use self::crop::Crop;
pub use self::events::{Event, Step};
pub use self::group::Group;
use self::sampler::Augmenter;
pub use self::source::Source;
pub use self::transfer::Transfer;
use crate::config::Quantity;
use crate::error::ensure;
use crate::io::ReadOptions;
use crate::network::{self, Constructor, PointNetwork};
use crate::{Config, Model, Outputs, PointCloud, Prediction, Result, StockNetwork, Units};

type Target<'a> = (Quantity, Box<dyn Fn(&PointCloud) -> Result<Vec<f32>> + 'a>);
type Loss<'a> = Box<dyn Fn(&Outputs, &Batch) -> Result<Tensor> + 'a>;
type Metric<'a> = (String, Box<dyn Fn(&PointCloud, &Prediction) -> Result<f64> + 'a>);

/// The set-up of a training run. The same data, config and seed give the same weights on any number of threads.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use candle_minkowski_scene::{Event, Trainer, synthetic};
///
/// let mut config = synthetic::config();
/// config.training.steps = 2;
/// let town = synthetic::town(1, 2);
/// let model = Trainer::new(config).train_on([&town]).run(|event| {
///     if let Event::Step(step) = event {
///         println!("step {}: loss {:.3}", step.step, step.loss);
///     }
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(model.config().classes.len(), 5);
/// # Ok::<(), candle_minkowski_scene::Error>(())
/// ```
#[must_use = "nothing is trained until `run` is called"]
pub struct Trainer<'a> {
    config: Config,
    train: Vec<Source<'a>>,
    validation: Vec<Source<'a>>,
    reading: ReadOptions,
    network: Constructor<'a>,
    network_name: &'static str,
    targets: Vec<Target<'a>>,
    losses: Vec<Loss<'a>>,
    metrics: Vec<Metric<'a>>,
    augmenters: Vec<Augmenter<'a>>,
    start: Option<&'a Model>,
    dtype: DType,
    tf32: bool,
    device: Device,
    folder: Option<PathBuf>,
    resume: bool,
    allow_unused: bool,
    group: Option<Arc<dyn Group>>,
}

impl<'a> Trainer<'a> {
    /// Trains the stock network from scratch, on the CPU, without writing a run folder.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            train: Vec::new(),
            validation: Vec::new(),
            reading: ReadOptions::default(),
            network: network::boxed(StockNetwork::new),
            network_name: StockNetwork::NAME,
            targets: Vec::new(),
            losses: Vec::new(),
            metrics: Vec::new(),
            augmenters: Vec::new(),
            start: None,
            dtype: DType::F32,
            tf32: false,
            device: Device::Cpu,
            folder: None,
            resume: false,
            allow_unused: false,
            group: None,
        }
    }

    /// Adds labelled clouds or files to learn from.
    pub fn train_on(mut self, sources: impl IntoIterator<Item: Into<Source<'a>>>) -> Self {
        self.train.extend(sources.into_iter().map(Into::into));
        self
    }

    /// Adds labelled clouds or files to score on. They have no influence on the weights.
    pub fn validate_on(mut self, sources: impl IntoIterator<Item: Into<Source<'a>>>) -> Self {
        self.validation.extend(sources.into_iter().map(Into::into));
        self
    }

    /// States the units of all files, whatever they state themselves.
    pub fn units(mut self, units: Units) -> Self {
        self.reading.units = Some(units);
        self
    }

    /// Names the columns of all files that are plain tables, as in [`ReadOptions`].
    pub fn columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.reading.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Trains your own network instead of the stock one. The model records the name of its type.
    pub fn network<N: PointNetwork>(self, new: impl Fn(&Config, VarBuilder) -> candle_core::Result<N> + 'a) -> Self {
        let network_name =
            if TypeId::of::<N>() == TypeId::of::<StockNetwork>() { StockNetwork::NAME } else { type_name::<N>() };
        Self { network: network::boxed(new), network_name, ..self }
    }

    /// Adds a [`Batch::target`]. `make` gives a row of it for each point of a training cloud, once. A target is cropped
    /// and mixed with its points, and a vector turns with them.
    pub fn target(mut self, quantity: Quantity, make: impl Fn(&PointCloud) -> Result<Vec<f32>> + 'a) -> Self {
        self.targets.push((quantity, Box::new(make)));
        self
    }

    /// Adds a term to the loss that the config asks for. In a group it is averaged over the processes.
    pub fn loss(mut self, term: impl Fn(&Outputs, &Batch) -> Result<Tensor> + 'a) -> Self {
        self.losses.push(Box::new(term));
        self
    }

    /// Adds a score to each validation: its mean over the clouds for which it is finite. The prediction has the logits
    /// and the heads as [outputs](Prediction::output).
    pub fn metric(mut self, name: &str, score: impl Fn(&PointCloud, &Prediction) -> Result<f64> + 'a) -> Self {
        self.metrics.push((name.into(), Box::new(score)));
        self
    }

    /// Adds a change to every crop, after those of the config. It is given a seed: if it draws all its random numbers
    /// from that, a resumed run has the same bits.
    pub fn augment(mut self, change: impl Fn(&mut Crop, u64) + Send + Sync + 'a) -> Self {
        self.augmenters.push(Arc::new(change));
        self
    }

    /// Whether a step may leave out variables of your own network that got no gradient. By default that is an error.
    pub fn allow_unused_variables(self, allow_unused: bool) -> Self {
        Self { allow_unused, ..self }
    }

    /// Fine-tunes a model. Classes are carried over by name, in any order, and new classes and heads start afresh. The
    /// features and the network must be the same, but for the parts in [`fresh`](crate::config::Training::fresh).
    pub fn start_from(self, model: &'a Model) -> Self {
        Self { start: Some(model), ..self }
    }

    /// The type of the activations. Weights and optimizer state are f32 whatever this is.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Lets a GPU round the operands of `f32` products to [TF32](candle_minkowski::Precision::Tf32).
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// What a resumed run must share with its start.
    fn number_format(&self) -> &'static str {
        if self.tf32 && self.dtype == DType::F32 && self.device.is_cuda() { "tf32" } else { self.dtype.as_str() }
    }

    /// Where the network runs.
    pub fn device(self, device: &Device) -> Self {
        Self { device: device.clone(), ..self }
    }

    /// Writes the model, checkpoints, a log and pictures into a folder, which must not hold a run unless it is resumed.
    pub fn folder(self, path: impl Into<PathBuf>) -> Self {
        Self { folder: Some(path.into()), ..self }
    }

    /// Whether to continue from the folder's checkpoint, if it has one. The config and the data must be as before.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Trains as one of several processes, each with a batch of the configured size.
    pub fn group(self, group: Arc<dyn Group>) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Checks the config and every source, then trains, and returns the model after the last step.
    ///
    /// When `progress` answers `Break`, the run saves a checkpoint if it has a folder, and ends with
    /// [`Error::Interrupted`](crate::Error::Interrupted). In a group, all members then stop after the same step.
    pub fn run(self, mut progress: impl FnMut(Event) -> ControlFlow<()>) -> Result<Model> {
        run::run(&self, &mut progress)
    }

    /// Prepares the training data, and returns the batches that [`run`](Self::run) would learn from, for a loop of
    /// your own.
    pub fn batches(&self) -> Result<Batches<'a>> {
        self.check_data()?;
        self.load(&[], &self.class_order(), self.config.training.all_points, &mut |_| ControlFlow::Continue(()))
    }

    fn check_data(&self) -> Result<()> {
        self.config.check()?;
        ensure!(!self.train.is_empty(), "there is no training data");
        Quantity::check_all("target", &self.target_quantities())
    }

    fn target_quantities(&self) -> Vec<Quantity> {
        self.targets.iter().map(|(quantity, _)| quantity.clone()).collect()
    }

    fn is_stock(&self) -> bool {
        self.network_name == StockNetwork::NAME
    }

    fn rank(&self) -> usize {
        self.group.as_ref().map_or(0, |group| group.rank())
    }

    fn members(&self) -> usize {
        self.group.as_ref().map_or(1, |group| group.size())
    }

    /// `None` for a process that trains alone.
    fn replicas(&self) -> Option<Arc<dyn AllReduce>> {
        self.group.clone().filter(|group| group.size() > 1).map(|group| group as _)
    }
}
