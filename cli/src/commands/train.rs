//! `minkowski train`

use std::path::PathBuf;

use anyhow::{Result, bail};
use candle_core::DType;
use candle_minkowski_scene::datasets::Split;
use candle_minkowski_scene::{self as scene, Config, Error, Event, Model, Trainer};

use crate::job::{self, Job};
use crate::options::{Compute, Network, Preset, Reading};
use crate::terminal::{self, TrainingDisplay};
use crate::{files, interrupt};

#[derive(clap::Args)]
pub struct Args {
    /// The settings to start from
    #[arg(long, required_unless_present_any = ["config", "from"])]
    preset: Option<Preset>,
    /// The network in place of the preset's, with Pointcept's inputs on a standard data set
    #[arg(long, requires = "preset")]
    network: Option<Network>,
    /// A config file: complete, or with --preset or --from only the keys to change
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Labelled files, or folders of them, to learn from
    #[arg(long, value_name = "PATH", num_args = 1.., required_unless_present = "data")]
    train: Vec<PathBuf>,
    /// The folder of the preset's standard data set, whose official splits are learnt from and scored on
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Labelled files, or folders of them, to score the model on
    #[arg(long, value_name = "PATH", num_args = 1..)]
    val: Vec<PathBuf>,
    /// The run's folder, for model.safetensors, the checkpoint, the log and the pictures
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Fine-tune this model file, or `built-in`. Classes are carried over by name
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// Fixes the initial weights and the crops [default: the config's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The length of the run [default: the config's]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Steps between checkpoints [default: the config's]
    #[arg(long, value_name = "N")]
    checkpoint_every: Option<usize>,
    /// Continue the run in --out from its checkpoint. Give the other arguments as before
    #[arg(long)]
    resume: bool,
    /// Also take withheld points and those of code 7 or 18, which otherwise take no part
    #[arg(long)]
    all_points: bool,
    /// Keep activations in bf16, with f32 weights
    #[arg(long)]
    mixed_precision: bool,
    /// On a GPU, multiply f32 on tensor cores, which round it to TF32
    #[arg(long, conflicts_with = "mixed_precision")]
    tf32: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    // An interruption is something that all ranks agree on, so they leave MPI in good order.
    match job::run(|job| train(&args, job))? {
        Outcome::Finished => Ok(()),
        Outcome::Interrupted(Some(step)) => bail!("interrupted; step {step} is saved: add --resume to continue"),
        Outcome::Interrupted(None) => bail!("interrupted"),
    }
}

enum Outcome {
    Finished,
    /// With the step of the checkpoint that this process wrote.
    Interrupted(Option<usize>),
}

fn train(args: &Args, job: &Job) -> Result<Outcome> {
    let start = args.from.as_ref().map(|path| if path == "built-in" { Model::built_in() } else { Model::read(path) });
    let start = start.transpose()?;
    let config = config(args, start.as_ref())?;
    let reading = args.reading.options();
    let mut trainer = Trainer::new(config.clone())
        .device(&args.compute.device_of_rank(job.local_rank)?)
        .dtype(if args.mixed_precision { DType::BF16 } else { DType::F32 })
        .tf32(args.tf32)
        .train_on(files::find(&args.train)?)
        .validate_on(files::find(&args.val)?)
        .columns(reading.columns)
        .folder(&args.out)
        .resume(args.resume);
    if let Some(root) = &args.data {
        trainer = trainer.train_on(files::scans(&config, root, Split::Train)?);
        if let Some(dataset) = config.dataset.filter(|_| args.val.is_empty()) {
            let scans = dataset.scans_if_any(root, Split::Val)?;
            match scans.len() {
                0 => terminal::note(format_args!(
                    "note: training without validation: {} has no val split",
                    root.display()
                )),
                count => terminal::note(format_args!("{}: {count} scans to validate on", root.display())),
            }
            trainer = trainer.validate_on(scans);
        }
    }
    if let Some(units) = reading.units {
        trainer = trainer.units(units);
    }
    if let Some(model) = &start {
        trainer = trainer.start_from(model);
    }
    if let Some(group) = &job.group {
        trainer = trainer.group(group.clone());
    }

    interrupt::listen()?;
    let mut display = (job.rank() == 0).then(|| TrainingDisplay::new(&config));
    let (mut saved, mut scores) = (None, None);
    let result = trainer.run(|event| {
        match event {
            Event::Started { done, .. } if args.resume && job.rank() == 0 => {
                terminal::note(format_args!("resuming from step {done}"));
            }
            Event::Saved { step, .. } => saved = Some(step),
            Event::Validated { confusion, .. } => scores = Some(confusion.clone()),
            _ => {}
        }
        display.iter_mut().for_each(|display| display.show(event));
        interrupt::flow()
    });
    drop(display);
    match result {
        Err(Error::Interrupted) => return Ok(Outcome::Interrupted(saved)),
        result => result?,
    };
    if job.rank() == 0 {
        terminal::wrote(&args.out.join("model.safetensors"))?;
        scores.iter().try_for_each(|confusion| terminal::print_scores(confusion, &config))?;
    }
    Ok(Outcome::Finished)
}

/// The preset or else the fine-tuned model's config, with the changes.
///
/// A run, or a model that only fits that, goes on with its preset as it was in format 1.
fn config(args: &Args, start: Option<&Model>) -> Result<Config> {
    let (preset, start) =
        (args.preset.filter(|_| args.network.is_none()).map(scene::Preset::from), start.map(Model::config));
    let current = changed(args.preset.map(|preset| preset.config(args.network)).transpose()?.or(start.cloned()), args)?;
    let Some(Ok(earlier)) = preset.and_then(scene::Preset::in_format_1).map(|base| changed(Some(base), args)) else {
        return Ok(current);
    };
    let fits = |own: &Config| start.is_some_and(|old| old.network == own.network && old.features == own.features);
    let is_wanted = match Config::read(args.out.join("config.toml")) {
        Ok(mut recorded) if args.resume => {
            recorded.training.checkpoint_every = earlier.training.checkpoint_every;
            recorded.training.validate_every = earlier.training.validate_every;
            recorded == earlier
        }
        _ => fits(&earlier) && !fits(&current),
    };
    Ok(if is_wanted { earlier } else { current })
}

/// `base` after the config file, and then the flags.
fn changed(base: Option<Config>, args: &Args) -> Result<Config> {
    let mut config = match (base, &args.config) {
        (Some(base), Some(file)) => base.merged_with_file(file)?,
        (Some(base), None) => base,
        (None, Some(file)) => Config::read(file)?,
        (None, None) => bail!("one of --preset, --config and --from is needed"),
    };
    let training = &mut config.training;
    training.seed = args.seed.unwrap_or(training.seed);
    training.steps = args.steps.unwrap_or(training.steps);
    training.checkpoint_every = args.checkpoint_every.unwrap_or(training.checkpoint_every);
    training.all_points |= args.all_points;
    config.check()?;
    Ok(config)
}
