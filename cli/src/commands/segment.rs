//! `minkowski segment`

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use candle_minkowski_scene::{FileOptions, Picture, Segmenter, Units, io};

use crate::files::{create_parent, named_files};
use crate::job::{self, Job};
use crate::options::{Compute, Inference};
use crate::{interrupt, terminal};

const FORMATS: [&str; 6] = ["las", "laz", "ply", "pcd", "csv", "label"];

#[derive(clap::Args)]
pub struct Args {
    /// Point files, or folders of them
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The file to write (las, laz, ply, pcd, csv or label), or a folder for several
    #[arg(short, long)]
    output: PathBuf,
    /// The format of the files in an output folder [default: the input's, or the nearest that can be written]
    #[arg(long, value_parser = FORMATS)]
    format: Option<String>,
    /// Leave inputs alone whose output exists. Outputs are never half-written
    #[arg(long)]
    skip_existing: bool,
    /// Add a field `confidence`, with the probability of each point's class
    #[arg(long)]
    confidence: bool,
    /// Draw each result from above and at an angle, as OUTPUT.png
    #[arg(long)]
    pictures: bool,
    #[command(flatten)]
    inference: Inference,
    #[command(flatten)]
    pub compute: Compute,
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
    let segmenter = args.inference.segmenter(&args.compute.device_of_rank(job.local_rank)?)?;
    interrupt::listen()?;
    let mut failed = 0;
    for task in tasks.iter().skip(job.rank()).step_by(job.size()) {
        if args.skip_existing && task.output.is_file() {
            terminal::note(format_args!("skipped {}: {} exists", task.input.display(), task.output.display()));
            continue;
        }
        match segment(args, &segmenter, task) {
            // The files are the result, so the work goes on even if nobody reads this.
            Ok(()) => drop(writeln!(std::io::stdout(), "wrote {}", task.output.display())),
            Err(error) if tasks.len() == 1 || interrupt::requested() => return Err(error),
            Err(error) => {
                terminal::note(format_args!("error: {error:#}"));
                failed += 1;
            }
        }
    }
    Ok((job.total(failed)?, tasks.len()))
}

fn segment(args: &Args, segmenter: &Segmenter, Task { input, output }: &Task) -> Result<()> {
    if *output != args.output {
        create_parent(output)?;
    }
    let mut options = FileOptions::default();
    (options.units, options.confidence) = (args.inference.units(), args.confidence);
    let (cloud, prediction) = segmenter.segment_file(input, output, &options, terminal::labelling(input.display()))?;
    terminal::note_units(input, cloud.units());
    let is_las = |path| extension(path).starts_with("la");
    let states_units = is_las(input) && is_las(output) || ["csv", "label"].contains(&extension(output).as_str());
    if !states_units && ![Units::METRES, Units::Unstated].contains(&cloud.units()) {
        let (output, units) = (output.display(), cloud.units());
        terminal::note(format_args!("note: {output} is in {units} too, but does not say so; read it with --units"));
    }
    if args.pictures {
        Picture::of_prediction(&cloud, &prediction)?.write(output.with_added_extension("png"))?;
    }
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
    let is_file = !is_folder && (output.exists() || FORMATS.contains(&extension(output).as_str()));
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
        let output = output.join(name).with_extension(args.format.clone().unwrap_or_else(|| nearest_format(&input)));
        let is_input = io::would_overwrite(&output, &input) || output.canonicalize().is_ok_and(|p| inputs.contains(&p));
        ensure!(!is_input, "{}: the output would overwrite an input: choose another folder", output.display());
        if let Some(other) = sources.insert(output.clone(), input.clone()) {
            bail!("{} and {} would both be written to {}", other.display(), input.display(), output.display());
        }
        tasks.push(Task { input, output });
    }
    Ok(tasks)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn nearest_format(input: &Path) -> String {
    match extension(input).as_str() {
        own if FORMATS.contains(&own) => own,
        "bin" => "label",
        "txt" | "xyz" | "pts" => "csv",
        _ => "ply",
    }
    .to_owned()
}
