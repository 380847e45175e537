//! `minkowski preset`

use std::io::Write;

use crate::options::{Network, Preset};

#[derive(clap::Args)]
pub struct Args {
    /// The preset to print
    name: Preset,
    /// The network in place of the preset's, with Pointcept's inputs on a standard data set
    #[arg(long)]
    network: Option<Network>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let text = match args.network {
        Some(_) => args.name.config(args.network)?.to_toml()?,
        None => candle_minkowski_scene::Preset::from(args.name).toml().into(),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
