//! `minkowski preset`

use std::io::Write;

use crate::options::Preset;

#[derive(clap::Args)]
pub struct Args {
    /// The preset to print
    name: Preset,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(candle_minkowski_scene::Preset::from(args.name).toml().as_bytes())?)
}
