//! `minkowski segment`

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_minkowski_scene::{FileOptions, Picture, Replace, Segmenter, Tiles, io};
use clap::builder::PossibleValuesParser;

use crate::files::{create_parent, named_files};
use crate::job::{self, Job};
use crate::options::{Compute, Inference, Reading};
use crate::receipt::{Made, Recipe};
use crate::{interrupt, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Point files, or folders of them
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The file to write, in one of the formats of --format, or a folder for several
    #[arg(short, long)]
    output: PathBuf,
    /// The format of the files in an output folder [default: the input's, or the nearest that can be written]
    #[arg(long, value_parser = PossibleValuesParser::new(io::output_extensions()))]
    format: Option<String>,
    /// Pass over the inputs that this model and these settings have labelled already
    #[arg(long)]
    skip_existing: bool,
    /// Replace existing files even if they are not earlier outputs for the same points
    #[arg(long)]
    overwrite: bool,
    /// Add a field `confidence`, with the probability of each point's class
    #[arg(long)]
    confidence: bool,
    /// Add a field `height_above_ground`
    #[arg(long)]
    height: bool,
    /// Leave the points that have these codes as they are, as in 2,9
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    keep: Vec<u16>,
    /// Write only these of the model's codes. Other points keep theirs
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    only: Vec<u16>,
    /// Write other codes for the model's, as in 3=5,4=5
    #[arg(long, value_name = "FROM=TO", value_delimiter = ',', value_parser = code_pair)]
    map: Vec<(u16, u16)>,
    /// Label each file without the margins of those that adjoin it
    #[arg(long)]
    separately: bool,
    /// Draw each result from above and at an angle, as OUTPUT.png
    #[arg(long)]
    pictures: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    inference: Inference,
    #[command(flatten)]
    pub compute: Compute,
}

fn code_pair(text: &str) -> Result<(u16, u16)> {
    let (from, to) = text.split_once(['=', ':']).context("expected two codes, as in 3=5")?;
    Ok((from.trim().parse()?, to.trim().parse()?))
}

impl Args {
    fn file_options(&self) -> Result<FileOptions> {
        let (mut options, reading) = (FileOptions::default(), self.reading.options());
        (options.units, options.columns) = (reading.units, reading.columns);
        (options.confidence, options.height) = (self.confidence, self.height);
        (options.codes.keep, options.codes.only) = (self.keep.clone(), self.only.clone());
        for &(from, to) in &self.map {
            let other = options.codes.map.insert(from, to).unwrap_or(to);
            ensure!(other == to, "--map gives the code {from} both {other} and {to}");
        }
        Ok(options)
    }
}

struct Task {
    input: PathBuf,
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let (failed, files) = job::run(|job| segment_all(&args, job))?;
    ensure!(failed == 0, "{failed} of {files} files could not be labelled");
    Ok(())
}

/// The number of files that failed on any rank, and the number of files.
fn segment_all(args: &Args, job: &Job) -> Result<(usize, usize)> {
    let tasks = plan(args)?;
    // No rank may start writing while another is still listing the folders.
    job.total(0)?;
    let model = args.inference.model()?;
    let segmenter = args.inference.segmenter(&model, &args.compute.device_of_rank(job.local_rank)?)?;
    let mut options = args.file_options()?;
    let recipe = Recipe::new(&model, (segmenter.config(), args.inference.precision, &options, args.separately))?;
    if tasks.len() > 1 && !args.separately {
        let inputs = tasks.iter().map(|task| &task.input);
        options.tiles = Some(Arc::new(Tiles::new(inputs, segmenter.config(), args.reading.options())));
    }
    interrupt::listen()?;
    let mut failed = 0;
    for task in tasks.iter().skip(job.rank()).step_by(job.size()) {
        match segment(args, &segmenter, options.clone(), recipe, task) {
            Ok(()) => {}
            Err(error) if tasks.len() == 1 || interrupt::requested() => return Err(error),
            Err(error) => {
                terminal::note(format_args!("error: {error:#}"));
                failed += 1;
            }
        }
    }
    Ok((job.total(failed)?, tasks.len()))
}

fn segment(
    args: &Args,
    segmenter: &Segmenter,
    mut options: FileOptions,
    recipe: Recipe,
    Task { input, output }: &Task,
) -> Result<()> {
    let picture = args.pictures.then(|| output.with_added_extension("png"));
    options.replace = match args.skip_existing.then(|| recipe.look_up(input, output)) {
        Some(Made::Likewise) if picture.as_ref().is_none_or(|picture| picture.exists()) => {
            terminal::note(format_args!("skipped {}: {} exists", input.display(), output.display()));
            return Ok(());
        }
        _ if args.overwrite => Replace::Anything,
        // It may have been corrected by hand.
        Some(Made::Unknown) => Replace::SameLabels,
        _ => Replace::SamePoints,
    };
    if *output != args.output {
        create_parent(output)?;
    }
    let (cloud, prediction) = segmenter.segment_file(input, output, &options, terminal::labelling(input.display()))?;
    terminal::note_input(input, &cloud);
    terminal::summarise(input, &cloud, &prediction);
    terminal::warn(input, &prediction);
    if let Some(picture) = picture {
        Picture::of_prediction(&cloud, &prediction)?.write(picture)?;
    }
    recipe.record(input, output);
    // The files are the result, so the work goes on even if nobody reads this.
    let _ = terminal::wrote(output);
    Ok(())
}

/// Pairs every input with its output, and refuses a plan in which a file would be lost.
fn plan(args: &Args) -> Result<Vec<Task>> {
    let output = &args.output;
    let is_folder = output.is_dir() || output.to_string_lossy().ends_with(std::path::is_separator);
    if let ([input], false) = (args.inputs.as_slice(), is_folder || args.inputs[0].is_dir()) {
        ensure!(args.format.is_none(), "--format is for an output folder; a file's format follows from its name");
        return Ok(vec![Task { input: input.clone(), output: output.clone() }]);
    }
    let extension = output.extension().unwrap_or_default();
    let names_format = io::output_extensions().iter().any(|known| extension.eq_ignore_ascii_case(known));
    let is_file = !is_folder && (output.exists() || names_format);
    ensure!(!is_file, "{}: the output of several files, or of a folder, must be a folder", output.display());

    let mut files = named_files(&args.inputs)?;
    // An output folder inside an input folder holds earlier results, not more inputs.
    let inside = |path: &Path, folder: &Path| matches!((path.canonicalize(), folder.canonicalize()), (Ok(path), Ok(folder)) if path.starts_with(&folder));
    if !args.inputs.iter().any(|input| inside(input, output)) {
        files.retain(|(file, _)| !inside(file, output));
    }
    let inputs: HashSet<PathBuf> = files.iter().filter_map(|(file, _)| file.canonicalize().ok()).collect();
    let mut sources = HashMap::new();
    let mut tasks = Vec::new();
    for (input, name) in files {
        let output = output.join(io::output_name(&name, args.format.as_deref()));
        let is_input = io::would_overwrite(&output, &input) || output.canonicalize().is_ok_and(|p| inputs.contains(&p));
        ensure!(!is_input, "{}: the output would overwrite an input: choose another folder", output.display());
        if let Some(other) = sources.insert(output.clone(), input.clone()) {
            bail!("{} and {} would both be written to {}", other.display(), input.display(), output.display());
        }
        tasks.push(Task { input, output });
    }
    Ok(tasks)
}
