//! The network and its optimizer: one step of learning, alone or in a group.

use std::sync::Arc;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, soft_iou};
use candle_minkowski::nn::{Parameters, Schedule, SparseModule, Weights};
use candle_minkowski::{AllReduce, Features, Mode};

use super::Trainer;
use super::batch::Batch;
use super::checkpoint::{Checkpoint, Position};
use super::fingerprint::Fingerprint;
use super::optimizer::AnyOptimizer;
use crate::error::{bail, ensure};
use crate::input::Input;
use crate::labels::NO_CLASS;
use crate::model::is_finite;
use crate::network::{self, AnyNetwork};
use crate::{Error, Model, Result};

pub struct Learner<'a> {
    trainer: &'a Trainer<'a>,
    parameters: Parameters,
    network: AnyNetwork,
    optimizer: AnyOptimizer,
    loss: LossConfig,
    /// `None` for a process that trains alone.
    replicas: Option<Arc<dyn AllReduce>>,
}

/// What a step did, over the whole group.
pub struct Outcome {
    pub loss: f64,
    pub points: usize,
    pub learning_rate: f64,
}

impl<'a> Learner<'a> {
    pub fn new(trainer: &'a Trainer<'a>) -> Result<Self> {
        let Trainer { config, device, .. } = trainer;
        let parameters = Parameters::new(config.training.seed);
        let network = (trainer.network)(config, parameters.builder(DType::F32, device))?;
        let optimizer = AnyOptimizer::new(parameters.trainable(), &config.training, trainer.allow_unused)?;

        let replicas = trainer.group.clone().filter(|group| group.size() > 1).map(|group| group as Arc<dyn AllReduce>);
        let class_weights = Tensor::from_iter(config.classes.iter().map(|class| class.weight.unwrap_or(1.0)), device)?;
        let loss = LossConfig::default().ignore_label(NO_CLASS.into()).class_weights(class_weights);
        let loss = replicas.iter().cloned().fold(loss, LossConfig::replicas);

        let learner = Self { trainer, parameters, network, optimizer, loss, replicas };
        trainer.start.iter().try_for_each(|model| learner.start_from(model))?;
        Ok(learner)
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.trainable().iter().map(|variable| variable.elem_count()).sum()
    }

    /// Takes the step that follows `done` earlier ones.
    pub fn step(&mut self, batch: Batch, done: usize) -> Result<Outcome> {
        let (training, points) = (&self.trainer.config.training, batch.input.points());
        let labels = Tensor::from_vec(batch.classes, points, &self.trainer.device)?;
        let scores = self.forward(batch.input, Mode::default().step(done as u64))?;
        let mut loss = cross_entropy(&scores, &labels, &self.loss)?;
        if training.iou_weight > 0.0 {
            loss = (loss + soft_iou(&scores, &labels, &self.loss)? * training.iou_weight)?;
        }
        // The loss is the group's, so every member stops here together.
        let value = f64::from(loss.to_scalar::<f32>()?);
        if !value.is_finite() {
            return Err(Error::Diverged { step: done + 1 });
        }
        let mut gradients = loss.backward()?;
        self.sum_gradients(&mut gradients)?;

        let warmup = (training.warmup * training.steps as f64) as usize;
        let learning_rate = Schedule::cosine(training.learning_rate, training.steps).warmup(warmup).rate(done);
        self.optimizer.step(&gradients, learning_rate)?;
        Ok(Outcome { loss: value, points: self.total(points as f64)? as usize, learning_rate })
    }

    /// The weights after `step`, with batch norm statistics that are averaged over `batches`.
    ///
    /// A norm's own running statistics remember about ten batches. Crops differ so much that those few would leave
    /// the model's quality to chance. The network itself is left as it was.
    pub fn settled_weights(&self, step: usize, batches: impl Iterator<Item = Result<Batch>>) -> Result<Weights> {
        let before = self.finite_weights(step)?;
        let is_statistic = |name: &&str| name.ends_with("running_mean") || name.ends_with("running_var");
        let mut settled = before.clone();
        for (seen, batch) in batches.enumerate() {
            self.forward(batch?.input, Mode::default().step((step + seen) as u64).record(false))?;
            let (now, share) = (self.parameters.weights()?, 1.0 / (seen + 1) as f64);
            for name in before.names().filter(is_statistic) {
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

    /// A copy of the weights after `step`, which must not be kept if they have diverged.
    pub fn finite_weights(&self, step: usize) -> Result<Weights> {
        let weights = on_cpu(&self.parameters.weights()?)?;
        for (_, tensor) in weights.iter() {
            is_finite(tensor)?.then_some(()).ok_or(Error::Diverged { step })?;
        }
        Ok(weights)
    }

    pub fn checkpoint(&self, position: Position, data: Fingerprint) -> Result<Checkpoint> {
        let (weights, optimizer) = (self.finite_weights(position.step)?, on_cpu(&self.optimizer.state()?)?);
        Ok(Checkpoint {
            config: self.trainer.config.clone(),
            dtype: self.trainer.dtype,
            data,
            position,
            weights,
            optimizer,
        })
    }

    pub fn restore(&mut self, checkpoint: &Checkpoint, data: Fingerprint) -> Result<()> {
        ensure!(
            checkpoint.data.matches(data),
            "this run was started on other training data: resume it with the same files"
        );
        self.parameters.load(&checkpoint.weights)?;
        self.network.seek(checkpoint.position.step as u64);
        Ok(self.optimizer.load_state(&checkpoint.optimizer)?)
    }

    fn forward(&self, input: Input, mode: Mode) -> Result<Tensor> {
        let Trainer { config, device, dtype, .. } = self.trainer;
        let input =
            input.into_field(*dtype, device)?.with_mode(self.replicas.iter().cloned().fold(mode, Mode::replicas));
        network::scores(&input, &self.network.forward_t(&input, true)?, config)
    }

    fn start_from(&self, model: &Model) -> Result<()> {
        let config = &self.trainer.config;
        let mut compatible = config.clone();
        (compatible.features, compatible.network) = (model.config().features.clone(), model.config().network.clone());
        if let Some(key) = compatible.first_difference(config)? {
            bail!("the model to fine-tune has another `{key}`, which cannot be changed");
        }
        let classes = (model.config().classes.len(), config.classes.len());
        let mut weights = model.weights().clone();
        for (name, fresh) in self.parameters.weights()?.iter() {
            let mut sizes = weights.get(name)?.dims().iter().copied().zip(fresh.dims().iter().copied());
            if classes.0 != classes.1 && sizes.any(|pair| pair == classes) {
                weights.insert(name, fresh.clone());
            }
        }
        Ok(self.parameters.load(&weights)?)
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
        // Each gradient follows a count of the members that have one, since a network may skip a layer on some.
        let mut values = Vec::with_capacity(self.parameter_count() + variables.len());
        for variable in &variables {
            let end = values.len() + 1 + variable.elem_count();
            if let Some(gradient) = gradients.get(variable) {
                values.push(1.0);
                values.extend(gradient.flatten_all()?.to_vec1::<f32>()?.into_iter().map(f64::from));
            }
            values.resize(end, 0.0);
        }
        replicas.sum(&mut values)?;
        let mut rest = values.as_slice();
        for variable in &variables {
            let own;
            (own, rest) = rest.split_at(1 + variable.elem_count());
            if own[0] > 0.0 {
                let sum: Vec<f32> = own[1..].iter().map(|&value| value as f32).collect();
                gradients.insert(variable, Tensor::from_vec(sum, variable.shape(), variable.device())?);
            }
        }
        Ok(())
    }
}

fn on_cpu(weights: &Weights) -> Result<Weights> {
    weights.iter().map(|(name, tensor)| Ok((name.to_owned(), tensor.to_device(&Device::Cpu)?))).collect()
}
