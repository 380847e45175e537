//! The course of a run: checks, then steps, with validation and saving in between.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Instant;

use candle_core::DType;
use candle_minkowski::nn::Weights;

use super::checkpoint::{Checkpoint, Position};
use super::folder::{CHECKPOINT, MODEL, RunFolder};
use super::learner::Learner;
use super::load::Progress;
use super::{Batch, Batches, Event, Step, Trainer};
use crate::config::Quantity;
use crate::error::{InFile, ensure};
use crate::experience::Experience;
use crate::segment::LOGITS;
use crate::{Confusion, Error, Model, Result, Segmenter, memory};

/// Batches that are prepared while the network works.
const BATCHES_AHEAD: usize = 2;
/// The final model's norm statistics are averaged over one batch per ten steps of the run, up to this many.
const SETTLING_BATCHES: usize = 200;

/// The mIoU and the user's metrics.
type Scores = (Option<f64>, BTreeMap<String, f64>);

pub fn run(trainer: &Trainer, progress: &mut Progress) -> Result<Model> {
    let config = &trainer.config;
    trainer.check_data()?;
    trainer.check_losses()?;
    ensure!(!trainer.resume || trainer.folder.is_some(), "only a run with a folder can be resumed");
    let checked = trainer.folder.as_ref().map(|folder| RunFolder::check(folder, trainer.resume)).transpose()?;
    let saved = trainer.folder.as_ref().map(|folder| folder.join(CHECKPOINT)).filter(|path| path.exists());
    let checkpoint = saved.as_ref().map(|path| Checkpoint::read(path, config, trainer.number_format())).transpose()?;

    trainer.check_memory((0.0, 0.0))?;
    let mut learner = Learner::new(trainer, checkpoint.is_some())?;
    let class_order = checkpoint.as_ref().map_or_else(|| trainer.class_order(), |saved| saved.class_order.clone());
    let validation = if trainer.rank() == 0 { trainer.validation.as_slice() } else { &[] };
    let all_points = checkpoint.as_ref().map_or(config.training.all_points, |saved| saved.all_points);
    let batches = trainer.load(validation, &class_order, all_points, progress)?;
    trainer.check_memory(batches.sampler.estimate())?;
    let (store, mut position) = (&batches.sampler.store, Position::default());
    if let (Some(checkpoint), Some(path)) = (checkpoint, saved) {
        position = checkpoint.position;
        let mut restore = || {
            let is_same = checkpoint.data.matches(store.fingerprint);
            ensure!(is_same, "this run was started on other training data: resume it with the same files");
            learner.restore(&checkpoint.state, position.step)
        };
        restore().in_file(&path)?;
    }
    // Also a barrier: no member writes to the folder before all have looked at it.
    learner.check_agreement([position.step as u64, store.fingerprint.digest(), config.training.seed])?;
    let own_folder = trainer.folder.as_ref().zip(checked).filter(|_| trainer.rank() == 0);
    let folder =
        own_folder.map(|(path, checked)| RunFolder::open(path, &checked, config, position.step)).transpose()?;

    let (transfer, parameters, frozen) = (learner.transfer.take(), learner.parameter_count(), learner.frozen_values);
    let mut run = Run {
        trainer,
        batches: &batches,
        class_order,
        all_points,
        learner,
        folder,
        position,
        progress,
        stop_wanted: false,
        result: None,
    };
    transfer.iter().for_each(|transfer| run.report(Event::FineTuning(transfer)));
    run.report(Event::Started { done: position.step, class_points: &store.class_points, parameters, frozen });
    run.take_steps()?;
    run.finish()
}

impl Trainer<'_> {
    fn check_losses(&self) -> Result<()> {
        let (training, is_added) = (&self.config.training, !self.losses.is_empty());
        let has_own = training.entropy_weight + training.iou_weight + training.lovasz_weight > 0.0;
        ensure!(has_own || is_added, "there is no loss: entropy_weight, iou_weight and lovasz_weight are all 0");
        ensure!(
            self.config.heads.is_empty() || is_added,
            "nothing would train the config's heads: set `heads = []`, or give them a loss with `Trainer::loss`"
        );
        Ok(())
    }

    /// A GPU that runs out of memory says so itself, and only the stock network's size is known.
    fn check_memory(&self, (points, voxels): (f64, f64)) -> Result<()> {
        match (self.is_stock(), self.device.is_cpu()) {
            (true, true) => memory::check_training(&self.config, points, voxels),
            (true, false) => memory::check_training(&self.config, 0.0, 0.0),
            (false, _) => Ok(()),
        }
    }
}

struct Run<'a> {
    trainer: &'a Trainer<'a>,
    batches: &'a Batches<'a>,
    class_order: Vec<usize>,
    all_points: bool,
    learner: Learner<'a>,
    /// Only rank 0 has it.
    folder: Option<RunFolder>,
    position: Position,
    progress: &'a mut Progress<'a>,
    stop_wanted: bool,
    /// The final model, once the last step is done.
    result: Option<Model>,
}

impl Run<'_> {
    fn report(&mut self, event: Event) {
        self.stop_wanted |= (self.progress)(event).is_break();
    }

    fn take_steps(&mut self) -> Result<()> {
        let (training, batches, start) = (&self.trainer.config.training, self.batches, self.position);
        let numbers = start.step * training.accumulate..training.steps * training.accumulate;
        let firsts = (start.crops..).step_by(batches.sampler.crops_per_batch()).take(numbers.len());
        std::thread::scope(|scope| {
            let (sender, drawn) = mpsc::sync_channel(BATCHES_AHEAD);
            scope.spawn(move || firsts.map(|first| batches.sampler.draw(first)).try_for_each(|b| sender.send(b).ok()));
            let mut drawn = drawn.into_iter();
            // The channel ends early only if an augmentation has panicked, which the scope then passes on.
            let mut ready = numbers.map(|number| batches.assemble(&drawn.next().ok_or(Error::Interrupted)??, number));
            (start.step..training.steps).try_for_each(|_| self.step(ready.by_ref().take(training.accumulate)))
        })
    }

    fn step(&mut self, batches: impl Iterator<Item = Result<Batch>>) -> Result<()> {
        let (training, started) = (&self.trainer.config.training, Instant::now());
        let samples = self.batches.sampler.crops_per_batch() * training.accumulate;
        let outcome = self.learner.step(batches, self.position.step)?;
        self.position = Position { step: self.position.step + 1, crops: self.position.crops + samples as u64 };
        let (step, seconds) = (self.position.step, started.elapsed().as_secs_f64());
        let is_due = |every: usize| step.is_multiple_of(every) || step == training.steps;

        if step == training.steps {
            self.result = Some(self.final_model()?);
        }
        let ((miou, metrics), cut_short) = match is_due(training.validate_every).then(|| self.validate()).transpose() {
            Err(Error::Interrupted) => (Scores::default(), true),
            scored => (scored?.unwrap_or_default(), false),
        };
        let (loss, points, learning_rate) = (outcome.loss, outcome.points, outcome.learning_rate);
        let record = Step { step, loss, samples, points, learning_rate, seconds, miou, metrics };
        self.folder.iter_mut().try_for_each(|folder| folder.log(&record))?;
        self.report(Event::Step(&record));

        let stop = self.learner.any(cut_short || (self.stop_wanted && step < training.steps))?;
        if stop || is_due(training.checkpoint_every) {
            self.save()?;
        }
        if stop { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Only one member scores.
    fn validate(&mut self) -> Result<Scores> {
        let trainer @ Trainer { config, .. } = self.trainer;
        if trainer.validation.is_empty() || trainer.rank() != 0 {
            return Ok(Scores::default());
        }
        let mut segmenter = Segmenter::build(&self.model()?, DType::F32, &trainer.device, &trainer.network)?;
        if !trainer.metrics.is_empty() {
            segmenter.keep_outputs(config.heads.iter().map(Quantity::name).chain([LOGITS]))?;
        }
        let (mut confusion, mut scores) = (Confusion::new(config), BTreeMap::<String, Vec<f64>>::new());
        for source in &trainer.validation {
            source.with(trainer, |cloud| {
                let prediction = segmenter.segment_with_progress(cloud, |_, _| {
                    self.report(Event::Validating);
                    if self.stop_wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                for (name, metric) in &trainer.metrics {
                    let score = Some(metric(cloud, &prediction)?).filter(|score| score.is_finite());
                    score.into_iter().for_each(|score| scores.entry(name.clone()).or_default().push(score));
                }
                confusion.add(cloud, &prediction)
            })?;
        }
        self.draw(|folder| folder.draw_confusion(&confusion, config));
        self.report(Event::Validated { step: self.position.step, confusion: &confusion });
        let mean = |(name, scores): (String, Vec<f64>)| (name, scores.iter().sum::<f64>() / scores.len() as f64);
        Ok((confusion.miou(), scores.into_iter().map(mean).collect()))
    }

    fn save(&mut self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        folder.sync_log()?;
        let checkpoint = Checkpoint {
            config: self.trainer.config.clone(),
            dtype: self.trainer.number_format(),
            data: self.batches.sampler.store.fingerprint,
            position: self.position,
            class_order: self.class_order.clone(),
            all_points: self.all_points,
            state: self.learner.state(self.position.step)?,
        };
        checkpoint.write(&folder.file(CHECKPOINT))?;
        self.draw(RunFolder::draw_curves);
        self.report(Event::Saved { step: self.position.step });
        Ok(())
    }

    /// A picture is not worth a run.
    fn draw(&mut self, draw: impl FnOnce(&RunFolder) -> Result<()>) {
        if let Some(Err(error)) = self.folder.as_ref().map(draw) {
            self.report(Event::NotDrawn(&error));
        }
    }

    /// The model as it is now.
    fn model(&self) -> Result<Model> {
        match &self.result {
            Some(model) => Ok(model.clone()),
            None => self.model_of(self.learner.model_weights(self.position.step)?),
        }
    }

    /// It follows from the last checkpoint alone, so a run that is resumed at its very end gets the same one.
    fn final_model(&self) -> Result<Model> {
        let (batches, Position { step, crops }) = (self.batches, self.position);
        let firsts = (crops..).step_by(batches.sampler.crops_per_batch()).take((step / 10).min(SETTLING_BATCHES));
        let draw = |(first, number)| batches.assemble(&batches.sampler.draw(first)?, number);
        let numbered = firsts.zip(step * self.trainer.config.training.accumulate..);
        self.model_of(self.learner.settled_weights(step, numbered.map(draw))?)
    }

    fn model_of(&self, weights: Weights) -> Result<Model> {
        let mut config = self.trainer.config.clone();
        // A run that starts from this model and its config is to keep what these parts have learnt.
        config.training.fresh.clear();
        let mut model = Model::new(config, weights)?.of_network(self.trainer.network_name);
        let earlier = self.trainer.start.and_then(|start| start.experience.clone());
        model.experience = Experience::join(earlier, self.batches.experience.clone());
        Ok(model)
    }

    fn finish(mut self) -> Result<Model> {
        let path = self.folder.as_ref().map(|folder| folder.file(MODEL));
        if self.result.is_none() {
            // Resumed after the last step. Every member takes part in this, even if the run's own model is there.
            self.result = Some(self.final_model()?);
            if let Some(finished) = path.as_ref().and_then(|path| Model::read(path).ok()) {
                return Ok(finished);
            }
            self.validate()?;
        }
        let model = self.model()?;
        path.iter().try_for_each(|path| model.write(path))?;
        Ok(model)
    }
}
