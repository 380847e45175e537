//! The network and its optimizer: one step of learning, alone or in a group.

use std::sync::Arc;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor, Var};
use candle_minkowski::nn::{Parameters, SparseModule, Weights, clip_gradient_norm};
use candle_minkowski::{AllReduce, Features, backward};

use super::checkpoint::State;
use super::optimizer::Scheduled;
use super::parts::Parts;
use super::{Batch, Trainer, Transfer};
use crate::error::ensure;
use crate::model::is_finite;
use crate::network::AnyNetwork;
use crate::{Error, Outputs, Result};

pub struct Learner<'a> {
    trainer: &'a Trainer<'a>,
    parameters: Parameters,
    frozen: Parts,
    /// candle's own batch norm moves these whenever it is told to train, so each step puts them back.
    frozen_statistics: Weights,
    network: AnyNetwork,
    optimizer: Scheduled,
    average: Option<Weights>,
    /// `None` for a process that trains alone.
    replicas: Option<Arc<dyn AllReduce>>,
    pub transfer: Option<Transfer>,
    pub frozen_values: usize,
}

/// What a step did, over the whole group.
pub struct Outcome {
    pub loss: f64,
    pub points: usize,
    pub learning_rate: f64,
}

impl<'a> Learner<'a> {
    /// One that is to be [restored](Self::restore) takes nothing from the model that it fine-tunes.
    pub fn new(trainer: &'a Trainer<'a>, is_resumed: bool) -> Result<Self> {
        let Trainer { config, device, .. } = trainer;
        let frozen = Parts::new(&config.training.frozen, config)?;
        let parameters = Parameters::partly_frozen(config.training.seed, {
            let frozen = frozen.clone();
            move |name| frozen.contain(name)
        });
        let network = (trainer.network)(config, parameters.builder(DType::F32, device))?;
        let transfer =
            trainer.start.filter(|_| !is_resumed).map(|model| trainer.transfer(model, &parameters)).transpose()?;
        let weights = parameters.weights()?;
        frozen.check("training.frozen", Vec::from_iter(weights.names()).into_iter())?;
        let frozen_values = weights.iter().filter(|(name, _)| frozen.contain(name)).map(|(_, t)| t.elem_count()).sum();
        ensure!(frozen_values == 0 || !parameters.trainable().is_empty(), "training.frozen leaves nothing to train");
        let optimizer = Scheduled::new(&parameters, config, trainer.allow_unused)?;
        let frozen_statistics = statistics_of(&frozen, &weights);
        let (average, replicas) = ((config.training.average > 0.0).then_some(weights), trainer.replicas());
        Ok(Self {
            trainer,
            parameters,
            frozen,
            frozen_statistics,
            network,
            optimizer,
            average,
            replicas,
            transfer,
            frozen_values,
        })
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.trainable().iter().map(|variable| variable.elem_count()).sum()
    }

    /// Takes the step that follows `done` earlier ones, on the mean loss of its batches.
    pub fn step(&mut self, batches: impl Iterator<Item = Result<Batch>>, done: usize) -> Result<Outcome> {
        let (training, diverged) = (&self.trainer.config.training, Error::Diverged { step: done + 1 });
        let (mut gradients, mut loss, mut points) = (GradStore::default(), 0.0, 0);
        for batch in batches {
            let batch = batch?;
            let (own, value) = self.loss(&batch)?;
            // The value is the group's, so every member stops here together.
            if !value.is_finite() {
                return Err(diverged);
            }
            gradients.extend(backward(&(own / training.accumulate as f64)?)?)?;
            (loss, points) = (loss + value / training.accumulate as f64, points + batch.input().rows());
        }
        self.parameters.load_part(&self.frozen_statistics)?;
        self.sum_gradients(&mut gradients)?;
        if training.clip > 0.0
            && !clip_gradient_norm(&mut gradients, &self.parameters.trainable(), training.clip)?.is_finite()
        {
            return Err(diverged);
        }
        let learning_rate = self.optimizer.step(&gradients, done)?;
        if let Some(average) = &mut self.average {
            // A short memory at first, so that the initial weights do not linger.
            self.parameters.average_into(average, training.average.min((1 + done) as f64 / (10 + done) as f64))?;
        }
        Ok(Outcome { loss, points: self.total(points as f64)? as usize, learning_rate })
    }

    /// What this member differentiates, and the loss of the group.
    fn loss(&self, batch: &Batch) -> Result<(Tensor, f64)> {
        let outputs = Outputs::new(batch.input(), &self.network.forward_t(batch.input(), true)?, &self.trainer.config)?;
        let mut loss = batch.class_loss(outputs.logits())?;
        let mut value = f64::from(loss.to_scalar::<f32>()?);
        for term in &self.trainer.losses {
            let term = term(&outputs, &batch.unshared())?;
            ensure!(term.elem_count() == 1, "a loss must be one number, but one has the shape {:?}", term.dims());
            let share = (term.reshape(())?.to_dtype(DType::F32)? / self.trainer.members() as f64)?;
            value += self.total(share.to_scalar::<f32>()?.into())?;
            loss = (loss + share)?;
        }
        Ok((loss, value))
    }

    /// The [weights of the model](Self::model_weights), with batch norm statistics that are averaged over `batches`.
    ///
    /// A norm's own running statistics remember about ten batches. Crops differ so much that those few would leave
    /// the model's quality to chance. The network itself is left as it was.
    pub fn settled_weights(&self, step: usize, batches: impl Iterator<Item = Result<Batch>>) -> Result<Weights> {
        let (before, mut settled) = (self.parameters.weights()?, self.model_weights(step)?);
        self.parameters.load(&settled)?;
        for (seen, batch) in batches.enumerate() {
            let input = batch?.input().clone();
            self.network.forward_t(&input.with_mode(input.mode().record(false)), true)?;
            let (now, share) = (self.parameters.weights()?, 1.0 / (seen + 1) as f64);
            for name in before.names().filter(|name| is_statistic(name) && !self.frozen.contain(name)) {
                let mean = (settled.get(name)? * (1.0 - share))? + now.get(name)?.to_device(&Device::Cpu)? * share;
                settled.insert(name, mean?);
            }
        }
        self.parameters.load(&before)?;
        Ok(settled)
    }

    /// Whether this is true for any member.
    pub fn any(&self, wish: bool) -> Result<bool> {
        Ok(self.total(wish.into())? > 0.0)
    }

    /// Fails unless all members have the same numbers.
    pub fn check_agreement(&self, numbers: [u64; 3]) -> Result<()> {
        let Some(group) = &self.trainer.group else { return Ok(()) };
        // Byte by byte, so that the sums are exact.
        let own: Vec<f64> = numbers.into_iter().flat_map(u64::to_le_bytes).map(f64::from).collect();
        let mut sums = own.clone();
        group.sum(&mut sums)?;
        let agreed = own.iter().zip(sums).all(|(own, sum)| own * group.size() as f64 == sum);
        ensure!(!self.any(!agreed)?, "the ranks see different training data, seeds or checkpoints");
        Ok(())
    }

    /// A copy of the weights after `step`, or of their average if there is one.
    pub fn model_weights(&self, step: usize) -> Result<Weights> {
        finite(&self.average.clone().map_or_else(|| self.parameters.weights(), Ok)?, step)
    }

    pub fn state(&self, step: usize) -> Result<State> {
        Ok(State {
            weights: finite(&self.parameters.weights()?, step)?,
            optimizer: on_cpu(&self.optimizer.state()?)?,
            average: on_cpu(&self.average.clone().unwrap_or_default())?,
        })
    }

    pub fn restore(&mut self, state: &State, step: usize) -> Result<()> {
        if let Some(average) = &mut self.average {
            self.parameters.load(&state.average)?;
            *average = self.parameters.weights()?;
        }
        self.parameters.load(&state.weights)?;
        self.frozen_statistics = statistics_of(&self.frozen, &state.weights);
        self.network.seek((step * self.trainer.config.training.accumulate) as u64);
        self.optimizer.load_state(&state.optimizer)
    }

    fn total(&self, value: f64) -> Result<f64> {
        let mut sum = [value];
        self.replicas.iter().try_for_each(|replicas| replicas.sum(&mut sum))?;
        Ok(sum[0])
    }

    /// Replaces each gradient by its sum over the members, in one exchange.
    fn sum_gradients(&self, gradients: &mut GradStore) -> Result<()> {
        let Some(replicas) = &self.replicas else { return Ok(()) };
        let variables = self.parameters.trainable();
        // A network may skip a layer on some members, or on all.
        let mut holders: Vec<f64> = variables.iter().map(|variable| gradients.get(variable).is_some().into()).collect();
        replicas.sum(&mut holders)?;
        let used: Vec<&Var> =
            variables.iter().zip(holders).filter(|&(_, holders)| holders > 0.0).map(|(used, _)| used).collect();
        if used.is_empty() {
            return Ok(());
        }
        let flat = |variable: &&Var| {
            gradients.remove(variable).map_or_else(|| variable.zeros_like(), Ok)?.detach().flatten_all()
        };
        let own = Tensor::cat(&used.iter().map(flat).collect::<candle_core::Result<Vec<_>>>()?, 0)?;
        let (sums, mut start) = (replicas.sum_tensor(&own)?, 0);
        for variable in used {
            gradients.insert(variable, sums.narrow(0, start, variable.elem_count())?.reshape(variable.shape())?);
            start += variable.elem_count();
        }
        Ok(())
    }
}

fn is_statistic(name: &str) -> bool {
    name.ends_with("running_mean") || name.ends_with("running_var")
}

fn statistics_of(parts: &Parts, weights: &Weights) -> Weights {
    let mut statistics = weights.clone();
    statistics.retain(|name| is_statistic(name) && parts.contain(name));
    statistics
}

fn on_cpu(weights: &Weights) -> Result<Weights> {
    weights.iter().map(|(name, tensor)| Ok((name.to_owned(), tensor.to_device(&Device::Cpu)?))).collect()
}

/// Weights that have diverged must not be kept.
fn finite(weights: &Weights, step: usize) -> Result<Weights> {
    let weights = on_cpu(weights)?;
    for (_, tensor) in weights.iter() {
        is_finite(tensor)?.then_some(()).ok_or(Error::Diverged { step })?;
    }
    Ok(weights)
}
