//! Sweeps of KITTI (`.bin`) and nuScenes (`.pcd.bin`), and SemanticKITTI's `.label` files.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::{Input, columns, records};
use crate::error::{InFile, bail, ensure};
use crate::field::leading;
use crate::{Field, PointCloud, Result, Scalar, Units};

/// The values at the start of a sweep that show how many belong to a point.
const SAMPLE: usize = 1 << 18;

pub fn read(mut input: Input, path: &Path, stated: &[String]) -> Result<PointCloud> {
    let nuscenes = path.to_string_lossy().to_ascii_lowercase().ends_with(".pcd.bin");
    let usual = ["x", "y", "z", "intensity", "ring"].map(String::from);
    let names = if stated.is_empty() { &usual[..if nuscenes { 5 } else { 4 }] } else { stated };
    columns::check_stated(names, names.len())?;
    let (width, size) = (names.len(), 4 * names.len() as u64);
    let advice = columns::ADVICE;
    if stated.is_empty()
        && let Some(other) = likelier_width(&sample(&mut input)?, width)
    {
        bail!("the points seem to have {other} values each, not the {width} of [{}]: {advice}", names.join(", "));
    }
    ensure!(
        input.length.is_multiple_of(size),
        "{} bytes are not a whole number of points with {width} values of f32 each: {advice}",
        input.length
    );
    let mut fields: Vec<Field> = names.iter().map(|name| Field::empty(name, Scalar::F32, 1)).collect();
    records::read_rows(&mut input.reader, &mut fields, input.length / size)?;
    let mut cloud = PointCloud::from_fields(fields)?;
    if cloud.units() == Units::Unstated {
        cloud.set_units(Units::METRES);
    }
    if let Some(labels) = label_file(path) {
        let fields = read_labels(&labels, cloud.len()).in_file(&labels)?;
        fields.into_iter().try_for_each(|field| cloud.set_field(field))?;
    }
    Ok(cloud)
}

fn sample(input: &mut Input) -> Result<Vec<f32>> {
    let mut bytes = Vec::new();
    input.reader.by_ref().take(4 * SAMPLE as u64).read_to_end(&mut bytes)?;
    input.reader.rewind()?;
    Ok(bytes.chunks_exact(4).map(|value| f32::from_le_bytes(leading(value))).collect())
}

/// A number of values per point that fits clearly better than `assumed`, which nothing in the file confirms.
///
/// Cut at the right width, the columns differ in sign and size. Cut at another, each is a mix and all look alike.
fn likelier_width(values: &[f32], assumed: usize) -> Option<usize> {
    let traits = |&value: &f32| if value.is_finite() { f64::from(value).asinh() } else { 0.0 };
    let traits: Vec<[f64; 2]> = values.iter().map(traits).map(|value| [value, value.abs()]).collect();
    let mean = [0, 1].map(|k| traits.iter().map(|value| value[k]).sum::<f64>() / traits.len() as f64);
    // The part of the sum of squares that lies between the columns.
    let between = |width: usize| -> f64 {
        let column = |first: usize, k: usize| {
            let deviations = traits.iter().skip(first).step_by(width).map(|value| value[k] - mean[k]);
            deviations.clone().sum::<f64>().powi(2) / deviations.count().max(1) as f64
        };
        (0..width).map(|first| column(first, 0) + column(first, 1)).sum()
    };
    let by_chance = 60.0 * between(traits.len()) / traits.len() as f64;
    let scores: Vec<(usize, f64)> = (3..=16).map(|width| (width, between(width))).collect();
    let best = scores.iter().map(|score| score.1).fold(0.0, f64::max);
    // Multiples of the right width score as well as it does.
    let narrowest = scores.iter().find(|score| score.1 >= 0.9 * best)?.0;
    (between(assumed) + by_chance < 0.7 * best).then_some(narrowest)
}

/// The labels of a sweep: beside it, or in `labels/` beside its folder as SemanticKITTI has them.
pub fn label_file(sweep: &Path) -> Option<PathBuf> {
    let beside = sweep.with_extension("label");
    let apart = sweep.parent()?.join("../labels").join(beside.file_name()?);
    [beside, apart].into_iter().find(|path| path.is_file())
}

/// The labels and the instances in a `.label` file.
pub fn read_labels(path: &Path, points: usize) -> Result<[Field; 2]> {
    let (mut input, points) = (Input::open(path)?, points as u64);
    ensure!(input.length == 4 * points, "{} bytes are not 4 for each of the sweep's {points} points", input.length);
    let mut fields = ["label", "instance"].map(|name| Field::empty(name, Scalar::U16, 1));
    records::read_rows(&mut input.reader, &mut fields, points)?;
    Ok(fields)
}

pub fn write_labels(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    for label in cloud.require("classification", "a .label file")?.values() {
        ensure!(Scalar::U16.holds(label), "a .label file cannot hold the label {label}");
        output.write_all(&(label as u32).to_le_bytes())?;
    }
    Ok(())
}
