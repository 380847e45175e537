//! `minkowski evaluate`

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use candle_minkowski_scene::{Agreement, Config, Confusion, Picture, PointCloud, io};
use serde_json::json;

use crate::files::{self, create_parent, named_files, tell_apart};
use crate::options::{Compute, Inference, Preset, Reading, Split};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Labelled files, or folders of them
    #[arg(value_name = "PATH", required_unless_present = "data")]
    paths: Vec<PathBuf>,
    /// The folder of the standard data set that the model's config names
    #[arg(long, value_name = "DIR", conflicts_with = "paths")]
    data: Option<PathBuf>,
    /// The part of it to score on [default: val]
    #[arg(long, value_enum, requires = "data")]
    split: Option<Split>,
    /// Score the labels that PATH has against this file, or the files of the same names in this folder. No model runs
    #[arg(long, value_name = "PATH", conflicts_with = "data")]
    reference: Option<PathBuf>,
    /// With --reference, score in this preset's classes, or with --model in that's [default: each code is a class]
    #[arg(long, requires = "reference", conflicts_with = "model")]
    preset: Option<Preset>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw each file's classes and errors, and the confusion matrix, into this folder
    #[arg(long, value_name = "DIR")]
    pictures: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    inference: Inference,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    let (config, confusion) = match &args.reference {
        Some(reference) => compare(&args, reference)?,
        None => run_model(&args)?,
    };
    ensure!(confusion.points() > 0, "no point has a label that belongs to one of the classes");
    if let Some(folder) = &args.pictures {
        draw(&Picture::of_confusion(&confusion, &config), &folder.join("confusion.png"))?;
    }
    match args.json {
        true => writeln!(std::io::stdout(), "{}", to_json(&confusion, &config))?,
        false => terminal::print_scores(&confusion, &config)?,
    }
    Ok(())
}

fn compare(args: &Args, reference: &Path) -> Result<(Config, Confusion)> {
    let of_model = args.inference.model.as_ref().map(|_| args.inference.model()).transpose()?;
    let config = of_model.map(|model| model.config().clone()).or(args.preset.map(|name| Config::preset(name.into())));
    let mut agreement =
        config.map_or_else(Agreement::by_code, Agreement::in_classes).all_points(args.inference.all_points);
    for [labelled, reference] in paired(&args.paths, reference)? {
        let read = |path| agreement.config().read_cloud(path, args.reading.options());
        let (own, theirs) = (read(&labelled)?, read(&reference)?);
        agreement
            .add(&own, &theirs)
            .with_context(|| format!("{} against {}", labelled.display(), reference.display()))?;
    }
    Ok(agreement.scores()?)
}

/// Each labelled file with its reference: the one that is named, or that of its name in any format.
fn paired(paths: &[PathBuf], reference: &Path) -> Result<Vec<[PathBuf; 2]>> {
    let (files, references) = (named_files(paths)?, named_files(&[reference.to_owned()])?);
    if let ([(file, _)], false) = (files.as_slice(), reference.is_dir()) {
        return Ok(vec![[file.clone(), reference.to_owned()]]);
    }
    let stem = |name: &Path| io::output_name(name, Some("las"));
    let mut by_stem = HashMap::<_, Vec<_>>::new();
    references.iter().for_each(|entry| by_stem.entry(stem(&entry.1)).or_default().push(entry));
    if references.len() > files.len() {
        terminal::note(format_args!("note: only {} of {} reference files are scored", files.len(), references.len()));
    }
    let pair = |(file, name): (PathBuf, PathBuf)| {
        let alike = by_stem.get(&stem(&name)).map_or(&[][..], Vec::as_slice);
        match (alike.iter().find(|(_, theirs)| *theirs == name), alike) {
            (Some((path, _)), _) | (None, [(path, _)]) => Ok([file, path.clone()]),
            (None, []) => bail!("{}: {} has no file of that name", file.display(), reference.display()),
            (None, _) => bail!("{}: {} has several files of that name", file.display(), reference.display()),
        }
    };
    files.into_iter().map(pair).collect()
}

fn run_model(args: &Args) -> Result<(Config, Confusion)> {
    let mut files = named_files(&args.paths)?;
    tell_apart(&mut files)?;
    let segmenter = args.inference.segmenter(&args.inference.model()?, &args.compute.device()?)?;
    let config = segmenter.config();
    let mut confusion = Confusion::new(config);
    let mut score = |file: &Path, name: &Path, cloud: PointCloud| {
        let in_file = || file.display().to_string();
        config.check_labels(&cloud).with_context(in_file)?;
        let prediction =
            segmenter.segment_with_progress(&cloud, terminal::labelling(name.display())).with_context(in_file)?;
        terminal::note_input(file, &cloud);
        terminal::warn(file, &prediction);
        confusion.add(&cloud, &prediction).with_context(in_file)?;
        if let Some(folder) = &args.pictures {
            draw(&Picture::of_errors(&cloud, &prediction)?, &folder.join(name).with_added_extension("png"))?;
        }
        anyhow::Ok(())
    };
    for (file, name) in &files {
        score(file, name, config.read_cloud(file, args.reading.options())?)?;
    }
    if let Some(root) = &args.data {
        for scan in files::scans(config, root, args.split.unwrap_or(Split::Val).into())? {
            score(scan.path(), scan.name().as_ref(), scan.read()?)?;
        }
    }
    Ok((config.clone(), confusion))
}

fn draw(picture: &Picture, path: &Path) -> Result<()> {
    create_parent(path)?;
    Ok(picture.write(path)?)
}

fn to_json(confusion: &Confusion, config: &Config) -> serde_json::Value {
    let names: Vec<&str> = config.classes.iter().map(|class| class.name.as_str()).collect();
    json!({
        "miou": confusion.miou(),
        "accuracy": confusion.accuracy(),
        "points": confusion.points(),
        "classes": names,
        "iou": serde_json::Value::from_iter(names.iter().copied().zip(confusion.iou())),
        "confusion": confusion.rows(),
        "unclassed": confusion.unclassed(),
    })
}
