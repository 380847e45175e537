//! `minkowski import`

use std::path::PathBuf;

use anyhow::{bail, ensure};
use candle_minkowski_scene::{Config, Model, io};

use crate::options::{Compute, Network, Preset};
use crate::receipt::weights_checksum;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The weights of a MinkUNet, SpUNet, PTv3 or LitePT, as .pth or safetensors
    checkpoint: PathBuf,
    /// The classes, features, voxel size and network that it was trained with
    #[arg(long, required_unless_present = "config")]
    preset: Option<Preset>,
    /// The network in place of the preset's, with Pointcept's inputs on a standard data set
    #[arg(long, requires = "preset")]
    network: Option<Network>,
    /// The same as a file: complete, or with --preset only the keys to change
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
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
    for input in args.config.iter().chain([&args.checkpoint]) {
        ensure!(!io::would_overwrite(&args.output, input), "the output would overwrite {}", input.display());
    }
    let config = match (args.preset.map(|preset| preset.config(args.network)).transpose()?, &args.config) {
        (Some(preset), Some(file)) => preset.merged_with_file(file)?,
        (Some(preset), None) => preset,
        (None, Some(file)) => Config::read(file)?,
        (None, None) => bail!("one of --preset and --config is needed"),
    };
    let (model, output) = (Model::import(&args.checkpoint, config)?, &args.output);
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
