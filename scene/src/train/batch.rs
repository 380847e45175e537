//! Batches of crops, as tensors.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::loss::{LossConfig, focal, lovasz_softmax, soft_iou};
use candle_minkowski::{AllReduce, Features, Mode, Precision, TensorField};

use super::Trainer;
use super::crop::Crop;
use super::sampler::Sampler;
use crate::Result;
use crate::config::{Quantity, Training};
use crate::experience::Experience;
use crate::input::Input;
use crate::labels::{NO_CLASS, label_sets};
use crate::network::{columns, named};

/// Augmented crops, ready for a network.
#[derive(Clone, Debug)]
pub struct Batch {
    input: TensorField,
    labels: Tensor,
    targets: Vec<(String, Tensor)>,
    objective: Arc<Objective>,
    /// Whether its losses are over the rows of all processes.
    is_shared: bool,
}

#[derive(Debug)]
struct Objective {
    training: Training,
    own: LossConfig,
    shared: LossConfig,
}

impl Batch {
    /// The same batch, for a loss over this process's rows alone.
    pub(super) fn unshared(&self) -> Self {
        Self { is_shared: false, ..self.clone() }
    }

    /// The points, with their positions in voxels. Their mode has the batch's number as its step, and any replicas.
    pub fn input(&self) -> &TensorField {
        &self.input
    }

    /// The index of each point's class, as `u32`. Values beyond the classes mark a partial label or none.
    pub fn labels(&self) -> &Tensor {
        &self.labels
    }

    /// The `[points, channels]` values of a [target](Trainer::target).
    pub fn target(&self, name: &str) -> Result<&Tensor> {
        named(&self.targets, "target", name)
    }

    /// What the library's losses need in order to read the labels: weights, sets and the mark for none. In a loop of
    /// your own it also has the group's replicas, so the processes' gradients are to be summed.
    pub fn loss_config(&self) -> &LossConfig {
        if self.is_shared { &self.objective.shared } else { &self.objective.own }
    }

    /// The loss that the config asks of `[points, classes]` logits, under [`loss_config`](Self::loss_config).
    pub fn class_loss(&self, logits: &Tensor) -> Result<Tensor> {
        let (training, config, labels) = (&self.objective.training, self.loss_config(), &self.labels);
        let terms: [(f64, &dyn Fn() -> candle_core::Result<Tensor>); 3] = [
            (training.entropy_weight, &|| focal(logits, labels, training.focal_gamma, config)),
            (training.iou_weight, &|| soft_iou(logits, labels, config)),
            (training.lovasz_weight, &|| lovasz_softmax(logits, labels, config)),
        ];
        let mut wanted = terms.into_iter().filter(|&(weight, _)| weight > 0.0);
        let zero = Tensor::zeros((), DType::F32, logits.device())?;
        Ok(wanted.try_fold(zero, |sum, (weight, term)| sum + term()?.to_dtype(DType::F32)? * weight)?)
    }
}

/// The batches of a run, in order, from [`Trainer::batches`]. Skipping some, as a resumed loop does, costs nothing.
pub struct Batches<'a> {
    pub(super) sampler: Sampler<'a>,
    pub(super) experience: Option<Experience>,
    targets: Vec<Quantity>,
    objective: Arc<Objective>,
    replicas: Option<Arc<dyn AllReduce>>,
    dtype: DType,
    precision: Option<Precision>,
    device: Device,
    left: Range<usize>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(trainer: &Trainer<'a>, sampler: Sampler<'a>, experience: Option<Experience>) -> Result<Self> {
        let Trainer { config, device, dtype, .. } = trainer;
        let (training, replicas) = (&config.training, trainer.replicas());
        let class_weights = Tensor::from_iter(config.classes.iter().map(|class| class.weight.unwrap_or(1.0)), device)?;
        let loss = LossConfig::default().ignore_label(NO_CLASS.into()).class_weights(class_weights);
        let loss = loss.label_smoothing(training.label_smoothing).label_sets(label_sets(config)?);
        Ok(Self {
            sampler,
            experience,
            targets: trainer.target_quantities(),
            objective: Arc::new(Objective {
                training: training.clone(),
                shared: replicas.iter().cloned().fold(loss.clone(), LossConfig::replicas),
                own: loss,
            }),
            replicas,
            dtype: *dtype,
            precision: trainer.tf32.then_some(Precision::Tf32),
            device: device.clone(),
            left: 0..training.steps.saturating_mul(training.accumulate),
        })
    }

    /// The batch with this number in the run, out of its crops.
    pub(super) fn assemble(&self, crops: &[Crop], number: usize) -> Result<Batch> {
        let (config, device, layout) = (&self.sampler.config, &self.device, &*self.sampler.columns);
        let mut input = Input::new(config);
        crops.iter().for_each(|crop| input.push_sample(&crop.positions, &crop.values));
        let rows = crops.iter().flat_map(|crop| crop.values.chunks_exact(layout.all));
        let targets = rows.flat_map(|row| &row[layout.features..]).copied().collect();
        let targets = Tensor::from_vec(targets, (input.points(), layout.all - layout.features), &Device::Cpu)?;
        let on_device = |(name, target): (String, Tensor)| Ok((name, target.force_contiguous()?.to_device(device)?));
        let mode = self.replicas.iter().cloned().fold(Mode::default().step(number as u64), Mode::replicas);
        let mode = self.precision.into_iter().fold(mode, Mode::precision);
        Ok(Batch {
            labels: Tensor::from_iter(
                crops.iter().flat_map(|crop| &crop.labels).map(|&label| u32::from(label)),
                device,
            )?,
            input: input.into_field(self.dtype, device)?.with_mode(mode),
            targets: columns(&targets, &self.targets, 0)?.into_iter().map(on_device).collect::<Result<_>>()?,
            objective: self.objective.clone(),
            is_shared: true,
        })
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let number = self.left.next()?;
        let crops = self.sampler.draw(number as u64 * self.sampler.crops_per_batch() as u64);
        Some(crops.and_then(|crops| self.assemble(&crops, number)))
    }

    fn nth(&mut self, skipped: usize) -> Option<Result<Batch>> {
        self.left.start = self.left.start.saturating_add(skipped);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl ExactSizeIterator for Batches<'_> {}
