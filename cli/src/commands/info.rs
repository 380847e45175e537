//! `minkowski info`

use std::io::Write;
use std::path::PathBuf;

use candle_minkowski_scene::{Field, io};
use serde_json::json;

use crate::options::{Compute, Reading};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A point file
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub compute: Compute,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let cloud = io::read_with(&args.file, &args.reading.options())?;
    terminal::note_remarks(&args.file, &cloud);
    let (bounds, labels) = (cloud.bounds(), cloud.label_counts());
    let mut out = std::io::stdout().lock();
    if args.json {
        let info = json!({
            "points": cloud.len(),
            "finite_points": cloud.finite_points(),
            "min": bounds.map(|[min, _]| min),
            "max": bounds.map(|[_, max]| max),
            "units": cloud.units().to_string(),
            "fields": cloud.names_in_file(),
            "labels": labels,
        });
        return Ok(writeln!(out, "{info}")?);
    }

    writeln!(out, "points  {} ({} finite)", cloud.len(), cloud.finite_points())?;
    for (name, [x, y, z]) in ["min", "max"].iter().zip(bounds.into_iter().flatten()) {
        writeln!(out, "{name}     {x:.6} {y:.6} {z:.6}")?;
    }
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
    Ok(())
}
