//! Pointcept's preprocessed scans: a folder with an array per field.

use std::path::Path;

use super::{Dataset, Found, Split, Storage, entries};
use crate::error::bail;
use crate::{Field, PointCloud, Result, io};

/// The arrays beside the labels that are read. Others, such as image features, can be huge.
const ARRAYS: [&str; 5] = ["coord", "color", "normal", "strength", "instance"];

pub(super) fn holds_arrays(folder: &Path) -> bool {
    folder.join("coord.npy").is_file()
}

pub(super) fn find(root: &Path, split: Split) -> Result<Vec<Found>> {
    let scans = entries(&root.join(split.name()))?.into_iter().filter(|(_, path)| holds_arrays(path));
    Ok(scans.map(|(name, path)| Found { name, path, storage: Storage::Arrays }).collect())
}

/// Their labels count the benchmark's classes from 0, and are negative where there is none.
pub(super) fn read(folder: &Path, dataset: Dataset) -> Result<PointCloud> {
    let labels = match dataset {
        Dataset::ScanNet => "segment20",
        Dataset::ScanNet200 => "segment200",
        _ => "segment",
    };
    let mut cloud = io::read_arrays(folder, &[&ARRAYS[..], &[labels]].concat())?;
    let Some(indices) = cloud.fields.extract_if(.., |field| field.name == labels).next() else { return Ok(cloud) };
    let Some(official) = dataset.official() else {
        return cloud.set_field(indices.renamed("label")).map(|()| cloud);
    };
    let code = |index: f64| match official.classes.get(index as usize) {
        _ if index < 0.0 => Ok(-1),
        Some(class) => Ok(i32::from(class.codes[0])),
        None => bail!("{labels}.npy has the label {index}, but {dataset:?} has {} classes", official.classes.len()),
    };
    let codes = indices.values().map(code).collect::<Result<Vec<_>>>()?;
    cloud.set_field(Field::new(&official.label_field, codes)).map(|()| cloud)
}
