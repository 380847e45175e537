//! Sweeps of KITTI (`.bin`) and nuScenes (`.pcd.bin`), and SemanticKITTI's `.label` files.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Input, records};
use crate::error::{InFile, ensure};
use crate::{Field, PointCloud, Result, Scalar, Units};

pub fn read(mut input: Input, path: &Path) -> Result<PointCloud> {
    let nuscenes = path.to_string_lossy().to_ascii_lowercase().ends_with(".pcd.bin");
    let names = &["x", "y", "z", "intensity", "ring"][..if nuscenes { 5 } else { 4 }];
    let size = 4 * names.len() as u64;
    ensure!(
        input.length.is_multiple_of(size),
        "{} bytes are not a whole number of {size}-byte points (.bin is read as KITTI, .pcd.bin as nuScenes)",
        input.length
    );
    let mut fields: Vec<Field> = names.iter().map(|&name| Field::empty(name, Scalar::F32, 1)).collect();
    records::read_rows(&mut input.reader, &mut fields, input.length / size)?;
    let mut cloud = PointCloud::from_fields(fields)?;
    cloud.set_units(Units::METRES);
    if let Some(labels) = label_file(path) {
        read_labels(&labels, &mut cloud).in_file(&labels)?;
    }
    Ok(cloud)
}

/// The labels of a sweep: beside it, or in `labels/` beside its folder as SemanticKITTI has them.
pub fn label_file(sweep: &Path) -> Option<PathBuf> {
    let beside = sweep.with_extension("label");
    let apart = sweep.parent()?.join("../labels").join(beside.file_name()?);
    [beside, apart].into_iter().find(|path| path.is_file())
}

fn read_labels(path: &Path, cloud: &mut PointCloud) -> Result<()> {
    let mut input = Input::open(path)?;
    let points = cloud.len() as u64;
    ensure!(input.length == 4 * points, "{} bytes are not 4 for each of the sweep's {points} points", input.length);
    let mut fields = ["label", "instance"].map(|name| Field::empty(name, Scalar::U16, 1));
    records::read_rows(&mut input.reader, &mut fields, points)?;
    fields.into_iter().try_for_each(|field| cloud.set_field(field))
}

pub fn write_labels(output: &mut impl Write, cloud: &PointCloud) -> Result<()> {
    for label in cloud.require("classification", "a .label file")?.values() {
        ensure!(Scalar::U16.holds(label), "a .label file cannot hold the label {label}");
        output.write_all(&(label as u32).to_le_bytes())?;
    }
    Ok(())
}
