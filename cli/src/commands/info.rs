//! `minkowski info`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use candle_minkowski_scene::{Field, PointCloud, io};
use serde_json::json;

use crate::options::{Compute, Reading};
use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Point files, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print a line with one JSON object for each file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> Result<()> {
    let (files, mut failed) = (files::find(&args.paths)?, 0);
    let is_single = matches!(args.paths.as_slice(), [path] if !path.is_dir());
    for file in &files {
        match io::read_with(file, &args.reading.options()) {
            Ok(cloud) => describe(file, &cloud, args.json, is_single)?,
            Err(error) if is_single => return Err(error.into()),
            Err(error) => {
                terminal::note(format_args!("error: {error}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} files could not be read", files.len());
    Ok(())
}

fn describe(file: &Path, cloud: &PointCloud, as_json: bool, is_single: bool) -> Result<()> {
    terminal::note_remarks(file, cloud);
    let (bounds, labels) = (cloud.bounds(), cloud.label_counts());
    let mut out = std::io::stdout().lock();
    if as_json {
        let info = json!({
            "file": file.to_string_lossy(),
            "points": cloud.len(),
            "finite_points": cloud.finite_points(),
            "min": bounds.map(|[min, _]| min),
            "max": bounds.map(|[_, max]| max),
            "units": cloud.units().to_string(),
            "coordinate_system": cloud.coordinate_system(),
            "density": cloud.density(),
            "fields": cloud.names_in_file(),
            "labels": labels,
        });
        return Ok(writeln!(out, "{info}")?);
    }

    if !is_single {
        writeln!(out, "file    {}", terminal::printable(file.display()))?;
    }
    writeln!(out, "points  {} ({} finite)", cloud.len(), cloud.finite_points())?;
    for (name, [x, y, z]) in ["min", "max"].iter().zip(bounds.into_iter().flatten()) {
        writeln!(out, "{name}     {x:.6} {y:.6} {z:.6}")?;
    }
    if let Some(density) = cloud.density() {
        writeln!(out, "density {density:.2} points per square metre")?;
    }
    writeln!(out, "system  {}", terminal::printable(cloud.coordinate_system().unwrap_or("unstated")))?;
    writeln!(out, "units   {}", cloud.units())?;
    let fields = match cloud.names_in_file() {
        Some(names) => names.join(", "),
        None => {
            let names: Vec<&str> = ["x", "y", "z"].into_iter().chain(cloud.fields().iter().map(Field::name)).collect();
            format!("{} (assumed: the file has no header)", names.join(", "))
        }
    };
    writeln!(out, "fields  {}", terminal::printable(fields))?;
    for (label, count) in labels.into_iter().flatten() {
        writeln!(out, "label   {label:>5}: {count}")?;
    }
    if !is_single {
        writeln!(out)?;
    }
    Ok(())
}
