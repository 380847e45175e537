//! `minkowski evaluate`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use candle_minkowski_scene::{Config, Confusion, Picture, PointCloud};
use serde_json::json;

use crate::files::{self, create_parent, named_files, tell_apart};
use crate::options::{Compute, Inference, Reading, Split};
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
    ensure!(confusion.points() > 0, "no point has a label that belongs to one of the model's classes");
    if let Some(folder) = &args.pictures {
        draw(&Picture::of_confusion(&confusion, config), &folder.join("confusion.png"))?;
    }
    match args.json {
        true => writeln!(std::io::stdout(), "{}", to_json(&confusion, config))?,
        false => terminal::print_scores(&confusion, config)?,
    }
    Ok(())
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
    })
}
