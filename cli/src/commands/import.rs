//! `minkowski import`

use std::path::PathBuf;

use anyhow::ensure;
use candle_minkowski_scene::{Config, Model, io};

use crate::options::Compute;
use crate::receipt::weights_checksum;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A MinkUNet's weights, as .pth or safetensors
    checkpoint: PathBuf,
    /// The classes, features, voxel size and network that it was trained with (see `minkowski preset indoor`)
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Replace an existing file even if it is not a model with these weights
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    for input in [&args.checkpoint, &args.config] {
        ensure!(!io::would_overwrite(&args.output, input), "the output would overwrite {}", input.display());
    }
    let (model, output) = (Model::import(&args.checkpoint, Config::read(&args.config)?)?, &args.output);
    if !args.overwrite && output.metadata().is_ok_and(|file| file.len() > 0) {
        let earlier = Model::read(output).ok().as_ref().map(weights_checksum).transpose()?;
        ensure!(
            earlier == Some(weights_checksum(&model)?),
            "{}: this exists and does not hold these weights: choose another name, or add --overwrite",
            output.display()
        );
    }
    model.write(output)?;
    Ok(terminal::wrote(output)?)
}
