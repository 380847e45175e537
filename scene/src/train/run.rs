//! The course of a run: checks, then steps, with validation and saving in between.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use candle_core::DType;

use super::batch::Batch;
use super::checkpoint::{Checkpoint, Position};
use super::dataset::{Dataset, DatasetBuilder};
use super::folder::{CHECKPOINT, MODEL, RunFolder};
use super::learner::Learner;
use super::{Event, Step, Trainer};
use crate::blocks::Blocks;
use crate::error::{InFile, ensure};
use crate::labels::{NO_CLASS, classes_of};
use crate::{Confusion, Error, Model, Result, Segmenter, memory};

/// Batches that are prepared while the network works.
const BATCHES_AHEAD: usize = 2;
/// The final model's norm statistics are averaged over one batch per ten steps of the run, up to this many.
const SETTLING_BATCHES: usize = 200;

type Progress<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

pub fn run(trainer: &Trainer, progress: &mut Progress) -> Result<Model> {
    let config = &trainer.config;
    config.check()?;
    ensure!(!trainer.train.is_empty(), "there is no training data");
    ensure!(!trainer.resume || trainer.folder.is_some(), "only a run with a folder can be resumed");
    let checked = trainer.folder.as_ref().map(|folder| RunFolder::check(folder, trainer.resume)).transpose()?;
    let saved = trainer.folder.as_ref().map(|folder| folder.join(CHECKPOINT)).filter(|path| path.exists());
    let checkpoint = saved.as_ref().map(|path| Checkpoint::read(path, config, trainer.dtype)).transpose()?;

    trainer.check_memory((0.0, 0.0))?;
    let mut learner = Learner::new(trainer)?;
    let dataset = load(trainer, progress)?;
    trainer.check_memory(Batch::estimate(&dataset, config))?;
    let mut position = Position::default();
    if let (Some(checkpoint), Some(path)) = (checkpoint, saved) {
        position = checkpoint.position;
        learner.restore(&checkpoint, dataset.fingerprint).in_file(&path)?;
    }
    // Also a barrier: no member writes to the folder before all have looked at it.
    learner.check_agreement([position.step as u64, dataset.fingerprint.digest(), config.training.seed])?;
    let own_folder = trainer.folder.as_ref().zip(checked).filter(|_| trainer.rank() == 0);
    let folder =
        own_folder.map(|(path, checked)| RunFolder::open(path, &checked, config, position.step)).transpose()?;

    let mut run =
        Run { trainer, dataset: &dataset, learner, folder, position, progress, stop_wanted: false, result: None };
    let parameters = run.learner.parameter_count();
    run.report(Event::Started { done: position.step, class_points: &dataset.class_points, parameters });
    run.take_steps()?;
    run.finish()
}

impl Trainer<'_> {
    fn rank(&self) -> usize {
        self.group.as_ref().map_or(0, |group| group.rank())
    }

    fn members(&self) -> usize {
        self.group.as_ref().map_or(1, |group| group.size())
    }

    /// A GPU that runs out of memory says so itself, and only the stock network's size is known.
    fn check_memory(&self, (points, voxels): (f64, f64)) -> Result<()> {
        match (self.is_stock, self.device.is_cpu()) {
            (true, true) => memory::check_training(&self.config, points, voxels),
            (true, false) => memory::check_training(&self.config, 0.0, 0.0),
            (false, _) => Ok(()),
        }
    }

    /// The crops of all members in one step.
    fn crops_per_step(&self) -> usize {
        self.config.training.batch * self.members()
    }
}

/// Prepares the training data, and makes sure that the validation data will be usable when its time comes.
fn load(trainer: &Trainer, progress: &mut Progress) -> Result<Dataset> {
    let config = &trainer.config;
    // The run's own disk has room, where the temporary folder may be memory.
    let folder = trainer.folder.as_ref().map(std::path::absolute).transpose()?;
    let scratch = folder.and_then(|folder| folder.ancestors().find(|path| path.is_dir()).map(Path::to_owned));
    let mut builder = DatasetBuilder::new(config, &scratch.unwrap_or_else(std::env::temp_dir))?;
    let mut has_scored_points = false;
    let validation = if trainer.rank() == 0 { trainer.validation.as_slice() } else { &[] };
    for source in validation {
        source.with(config, &trainer.reading, |cloud| {
            has_scored_points |= classes_of(cloud, config)?.iter().any(|&class| class != NO_CLASS);
            Blocks::new(cloud, config)?;
            progress(Event::Loaded { source, cloud }).continue_value().ok_or(Error::Interrupted)
        })?;
    }
    let can_score = validation.is_empty() || has_scored_points;
    ensure!(can_score, "no point of the validation data has a label that belongs to one of the classes");
    for source in &trainer.train {
        source.with(config, &trainer.reading, |cloud| {
            builder.add(cloud)?;
            progress(Event::Loaded { source, cloud }).continue_value().ok_or(Error::Interrupted)
        })?;
    }
    builder.finish()
}

struct Run<'a> {
    trainer: &'a Trainer<'a>,
    dataset: &'a Dataset,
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
        let (config, dataset, start) = (&self.trainer.config, self.dataset, self.position);
        let (rank, members) = (self.trainer.rank(), self.trainer.members());
        let firsts = (start.crops..).step_by(self.trainer.crops_per_step()).take(config.training.steps - start.step);
        std::thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
            scope.spawn(move || {
                firsts
                    .map(|first| Batch::draw(dataset, config, first, rank, members))
                    .try_for_each(|b| sender.send(b).ok())
            });
            let mut clock = Instant::now();
            for batch in batches {
                self.step(batch?, clock)?;
                clock = Instant::now();
            }
            Ok(())
        })
    }

    fn step(&mut self, batch: Batch, started: Instant) -> Result<()> {
        let (training, samples) = (&self.trainer.config.training, self.trainer.crops_per_step());
        let outcome = self.learner.step(batch, self.position.step)?;
        self.position = Position { step: self.position.step + 1, crops: self.position.crops + samples as u64 };
        let (step, seconds) = (self.position.step, started.elapsed().as_secs_f64());
        let is_due = |every: usize| step.is_multiple_of(every) || step == training.steps;

        if step == training.steps {
            self.result = Some(self.final_model()?);
        }
        let (miou, cut_short) = match is_due(training.validate_every).then(|| self.validate()).transpose() {
            Err(Error::Interrupted) => (None, true),
            scored => (scored?.flatten(), false),
        };
        let (loss, points, learning_rate) = (outcome.loss, outcome.points, outcome.learning_rate);
        let record = Step { step, loss, samples, points, learning_rate, seconds, miou };
        self.folder.iter_mut().try_for_each(|folder| folder.log(&record))?;
        self.report(Event::Step(&record));

        let stop = self.learner.any(cut_short || (self.stop_wanted && step < training.steps))?;
        if stop || is_due(training.checkpoint_every) {
            self.save()?;
        }
        if stop { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// The mIoU, on the member that scores.
    fn validate(&mut self) -> Result<Option<f64>> {
        let trainer @ Trainer { config, .. } = self.trainer;
        if trainer.validation.is_empty() || trainer.rank() != 0 {
            return Ok(None);
        }
        let segmenter = Segmenter::build(&self.model()?, DType::F32, &trainer.device, &trainer.network)?;
        let mut confusion = Confusion::new(config);
        for source in &trainer.validation {
            source.with(config, &trainer.reading, |cloud| {
                let prediction = segmenter.segment_with_progress(cloud, |_, _| {
                    self.report(Event::Validating);
                    if self.stop_wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
                confusion.add(cloud, &prediction?)
            })?;
        }
        self.draw(|folder| folder.draw_confusion(&confusion, config));
        self.report(Event::Validated { step: self.position.step, confusion: &confusion });
        Ok(confusion.miou())
    }

    fn save(&mut self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        folder.sync_log()?;
        self.learner.checkpoint(self.position, self.dataset.fingerprint)?.write(&folder.file(CHECKPOINT))?;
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
            None => Model::new(self.trainer.config.clone(), self.learner.finite_weights(self.position.step)?),
        }
    }

    /// It follows from the last checkpoint alone, so a run that is resumed at its very end gets the same one.
    fn final_model(&self) -> Result<Model> {
        let (trainer, Position { step, crops }) = (self.trainer, self.position);
        let firsts = (crops..).step_by(trainer.crops_per_step()).take((step / 10).min(SETTLING_BATCHES));
        let draw = |first| Batch::draw(self.dataset, &trainer.config, first, trainer.rank(), trainer.members());
        Model::new(trainer.config.clone(), self.learner.settled_weights(step, firsts.map(draw))?)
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
