//! `minkowski demo`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use candle_core::DType;
use candle_minkowski_scene::{Confusion, Picture, PointCloud, Segmenter, Trainer, io, synthetic};

use crate::interrupt;
use crate::options::Compute;
use crate::terminal::{self, TrainingDisplay};

const TRAINING_TOWNS: u64 = 8;
const PLOTS: u8 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write demo.laz, demo.png and demo.safetensors
    #[arg(long, value_name = "DIR", default_value = "runs/demo")]
    out: PathBuf,
    /// Train for this many steps instead of the usual number
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let device = args.compute.device()?;
    std::fs::create_dir_all(&args.out).with_context(|| format!("cannot create the folder {}", args.out.display()))?;
    interrupt::listen()?;
    let mut config = synthetic::config();
    config.training.steps = args.steps.unwrap_or(config.training.steps);

    terminal::note(format_args!("generating {TRAINING_TOWNS} towns to train on, and another to label"));
    let towns: Vec<PointCloud> = (1..=TRAINING_TOWNS).map(|seed| synthetic::town(seed, PLOTS)).collect();
    let mut unseen = synthetic::town(0, PLOTS);

    let mut display = TrainingDisplay::new(&config);
    let model = Trainer::new(config).device(&device).train_on(&towns).run(move |event| {
        display.show(event);
        interrupt::flow()
    })?;
    let prediction = Segmenter::new(&model, DType::F32, &device)?.segment(&unseen)?;
    let mut confusion = Confusion::new(model.config());
    confusion.add(&unseen, &prediction)?;

    let [points, picture, weights] = ["demo.laz", "demo.png", "demo.safetensors"].map(|name| args.out.join(name));
    unseen.set_field(prediction.to_field("classification"))?;
    io::write(&points, &unseen)?;
    Picture::of_prediction(&unseen, &prediction)?.write(&picture)?;
    model.write(&weights)?;
    let [points, picture, weights] = [points, picture, weights].map(|path| terminal::printable(path.display()));
    writeln!(std::io::stdout(), "wrote {points}, {picture} and {weights}")?;
    Ok(terminal::print_scores(&confusion, model.config())?)
}
