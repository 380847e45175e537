//! Training a model.

mod batch;
mod checkpoint;
mod dataset;
mod events;
mod fingerprint;
mod folder;
mod group;
mod learner;
mod optimizer;
mod run;
mod source;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use candle_core::{DType, Device};
use candle_nn::VarBuilder;

pub use self::events::{Event, Step};
pub use self::group::Group;
pub use self::source::Source;
use crate::io::ReadOptions;
use crate::network::{self, Constructor, PointNetwork, StockNetwork};
use crate::{Config, Model, Result, Units};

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
    /// Whether the config describes the network.
    is_stock: bool,
    start: Option<&'a Model>,
    dtype: DType,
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
            is_stock: true,
            start: None,
            dtype: DType::F32,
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

    /// Trains your own network instead of the stock one.
    pub fn network<N: PointNetwork>(self, new: impl Fn(&Config, VarBuilder) -> candle_core::Result<N> + 'a) -> Self {
        Self { network: network::boxed(new), is_stock: false, ..self }
    }

    /// Whether a step may leave out variables of your own network that got no gradient. By default that is an error.
    pub fn allow_unused_variables(self, allow_unused: bool) -> Self {
        Self { allow_unused, ..self }
    }

    /// Fine-tunes a model that has the same features and network. If the classes differ, the layers whose shape
    /// depends on their number start afresh.
    pub fn start_from(self, model: &'a Model) -> Self {
        Self { start: Some(model), ..self }
    }

    /// The type of the activations. Weights and optimizer state are f32 whatever this is.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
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
}
