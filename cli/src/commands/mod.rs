//! One module per subcommand, each with its `Args` and a `run`.

mod bench;
mod bench_points;
mod check;
mod demo;
mod evaluate;
mod import;
mod info;
mod preset;
mod segment;
mod submit;
mod train;

use crate::options::Compute;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Generate towns, train on them, then label and draw an unseen one
    Demo(demo::Args),
    /// Train a model on labelled point files
    Train(train::Args),
    /// Label every point of a file, or of many
    Segment(segment::Args),
    /// Score a model on labelled point files
    Evaluate(evaluate::Args),
    /// Label a standard data set for its benchmark
    Submit(submit::Args),
    /// Describe a point file
    Info(info::Args),
    /// Print a preset as a config to edit
    Preset(preset::Args),
    /// Make a model file from a checkpoint of MinkowskiEngine or Pointcept
    Import(import::Args),
    /// Time maps, convolutions and whole networks on a voxelised scene
    Bench(bench::Args),
    /// Check every op and gradient on a device against the CPU
    Check(check::Args),
    /// Time the ops on float positions
    BenchPoints(bench_points::Args),
}

impl Command {
    /// The `--threads` and `--device` of a command that has them.
    pub fn compute(&self) -> Option<&Compute> {
        match self {
            Self::Demo(args) => Some(&args.compute),
            Self::Train(args) => Some(&args.compute),
            Self::Segment(args) => Some(&args.compute),
            Self::Evaluate(args) => Some(&args.compute),
            Self::Submit(args) => Some(&args.compute),
            Self::Info(args) => Some(&args.compute),
            Self::Import(args) => Some(&args.compute),
            Self::Bench(args) => Some(&args.compute),
            Self::Check(args) => Some(&args.compute),
            Self::BenchPoints(args) => Some(&args.compute),
            Self::Preset(_) => None,
        }
    }

    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Train(args) => train::run(args),
            Self::Segment(args) => segment::run(args),
            Self::Evaluate(args) => evaluate::run(args),
            Self::Submit(args) => submit::run(args),
            Self::Info(args) => info::run(args),
            Self::Preset(args) => preset::run(args),
            Self::Import(args) => import::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Check(args) => check::run(args),
            Self::BenchPoints(args) => bench_points::run(args),
        }
    }
}
