//! Everything that a run needs in order to go on as if it had not stopped.

use std::path::Path;

use candle_minkowski::nn::Weights;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::archive::{self, Description, Tensors};
use crate::error::{InFile, bail, ensure};
use crate::{Config, Result};

const WEIGHTS: &str = "weights.";
const OPTIMIZER: &str = "optimizer.";
const AVERAGE: &str = "average.";

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub step: usize,
    /// The crops drawn so far, by all processes. With the seed, this is the whole random state.
    pub crops: u64,
}

pub struct Checkpoint {
    pub config: Config,
    /// The type of the activations, or `tf32`.
    pub dtype: &'static str,
    pub data: Fingerprint,
    pub position: Position,
    /// The order in which crops pick among the classes.
    pub class_order: Vec<usize>,
    /// Whether the run learns from withheld points and noise too.
    pub all_points: bool,
    pub state: State,
}

pub struct State {
    pub weights: Weights,
    pub optimizer: Weights,
    /// Empty if the run keeps none.
    pub average: Weights,
}

#[derive(Serialize, Deserialize)]
struct CheckpointFile {
    config: String,
    dtype: String,
    #[serde(flatten)]
    data: Fingerprint,
    position: Position,
    /// Without one, it is that of the config.
    #[serde(default)]
    class_order: Option<Vec<usize>>,
    /// Without one, it does.
    #[serde(default)]
    all_points: Option<bool>,
}

impl Description for CheckpointFile {
    const KIND: &str = "checkpoint";
}

impl Checkpoint {
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut tensors = Tensors::new();
        let State { weights, optimizer, average } = &self.state;
        for (prefix, part) in [(WEIGHTS, weights), (OPTIMIZER, optimizer), (AVERAGE, average)] {
            tensors.extend(part.iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor.clone())));
        }
        let (config, dtype) = (self.config.to_toml()?, self.dtype.into());
        let (data, position, class_order) = (self.data, self.position, Some(self.class_order.clone()));
        archive::write(
            path,
            &CheckpointFile { config, dtype, data, position, class_order, all_points: Some(self.all_points) },
            &tensors,
        )
    }

    /// Reads the checkpoint of a run, and fails unless that run had these settings.
    pub fn read(path: &Path, config: &Config, dtype: &'static str) -> Result<Self> {
        let read = || {
            let (CheckpointFile { config: saved, dtype: used, data, position, class_order, all_points }, tensors) =
                archive::read(path)?;
            ensure!(used == dtype, "this run was started in {used:.8}: resume it with the same precision");
            let mut saved = Config::from_toml(&saved)?;
            // These do not change the weights.
            saved.dataset = config.dataset;
            saved.training.checkpoint_every = config.training.checkpoint_every;
            saved.training.validate_every = config.training.validate_every;
            if let Some(key) = saved.first_difference(config)? {
                bail!("this run was started with another `{key}`: resume it with the same settings");
            }
            let possible = position.step <= saved.training.steps && position.crops < 1 << 53;
            ensure!(possible, "the checkpoint lies beyond the end of its run");
            let classes = 0..saved.classes.len();
            let class_order = class_order.unwrap_or_else(|| classes.clone().collect());
            let is_order =
                class_order.len() == classes.len() && classes.clone().all(|class| class_order.contains(&class));
            ensure!(is_order, "the checkpoint does not list each class once");
            let part = |prefix| {
                tensors
                    .iter()
                    .filter_map(|(name, t)| Some((name.strip_prefix(prefix)?.to_owned(), t.clone())))
                    .collect()
            };
            let state = State { weights: part(WEIGHTS), optimizer: part(OPTIMIZER), average: part(AVERAGE) };
            Ok(Self {
                config: saved,
                dtype,
                data,
                position,
                class_order,
                all_points: all_points.unwrap_or(true),
                state,
            })
        };
        read().in_file(path)
    }
}
