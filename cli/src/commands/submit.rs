//! `minkowski submit`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::options::{Compute, Inference, Split};
use crate::{files, interrupt, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of the standard data set that the model's config names
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The part of it to label
    #[arg(long, value_enum, default_value = "test")]
    split: Split,
    /// The folder to fill, which the benchmark takes as a zip file
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Write into a folder that is not empty
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    inference: Inference,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    let is_empty = !args.output.exists() || args.output.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_empty || args.overwrite,
        "{}: this is not an empty folder: choose another, or add --overwrite",
        args.output.display()
    );
    let segmenter = args.inference.segmenter(&args.inference.model()?, &args.compute.device()?)?;
    let scans = files::scans(segmenter.config(), &args.data, args.split.into())?;
    interrupt::listen()?;
    let bar = terminal::counting("labelling", scans.len());
    for scan in bar.wrap_iter(scans.iter()) {
        let cloud = scan.read()?;
        bar.suspend(|| terminal::note_remarks(scan.path(), &cloud));
        let prediction = segmenter.segment_with_progress(&cloud, |_, _| interrupt::flow());
        scan.submit(&prediction.with_context(|| scan.path().display().to_string())?, &args.output)?;
    }
    Ok(terminal::wrote(&args.output)?)
}
