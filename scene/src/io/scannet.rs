//! ScanNet's pairs of meshes: one with the true colours, and one with the labels, which is painted by them.

use std::path::{Path, PathBuf};

use super::{Input, ply};
use crate::error::{InFile, ensure};
use crate::{PointCloud, Result};

pub const MESH: &str = "_vh_clean_2.ply";
const LABELS: &str = "_vh_clean_2.labels.ply";
/// The mesh before it was decimated, which has no labels.
const FINE_MESH: &str = "_vh_clean.ply";

/// The file of the same scan that ends in `other`, if `path` ends in `own` and that is there.
fn sibling(path: &Path, own: &str, other: &str) -> Option<PathBuf> {
    let scan = path.file_name()?.to_str()?.strip_suffix(own)?;
    Some(path.with_file_name(format!("{scan}{other}"))).filter(|path| path.is_file())
}

pub fn label_file(mesh: &Path) -> Option<PathBuf> {
    sibling(mesh, MESH, LABELS)
}

/// Whether this only goes with a mesh that lies beside it.
pub fn is_companion(path: &Path) -> bool {
    [LABELS, FINE_MESH].into_iter().any(|own| sibling(path, own, MESH).is_some())
}

/// Gives a mesh its labels, and marks the colours of a painted one.
pub fn complete(mut cloud: PointCloud, path: &Path) -> Result<PointCloud> {
    cloud.carried.is_painted = path.to_string_lossy().ends_with(LABELS);
    if let Some(file) = label_file(path).filter(|_| cloud.field("label").is_none()) {
        let read = || {
            let labelled = ply::read(Input::open(&file)?)?;
            ensure!(labelled.len() == cloud.len(), "it has {} vertices, and its mesh {}", labelled.len(), cloud.len());
            labelled.require("label", "ScanNet's file of labels").cloned()
        };
        let labels = read().in_file(&file)?;
        cloud.set_field(labels)?;
    }
    Ok(cloud)
}
