//! `minkowski import`

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use candle_minkowski_scene::{Config, Model, io};

use crate::options::Compute;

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
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    for input in [&args.checkpoint, &args.config] {
        ensure!(!io::would_overwrite(&args.output, input), "the output would overwrite {}", input.display());
    }
    Model::import(&args.checkpoint, Config::read(&args.config)?)?.write(&args.output)?;
    Ok(writeln!(std::io::stdout(), "wrote {}", args.output.display())?)
}
