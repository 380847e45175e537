//! Where labelled points come from.

use std::path::{Path, PathBuf};

use super::Trainer;
use crate::datasets::Scan;
use crate::error::InFile;
use crate::{PointCloud, Result, io};

/// A labelled cloud, in memory or in a file. Paths, scans and references to clouds convert into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source<'a> {
    /// A file, which is in memory only while it is being used.
    File(PathBuf),
    /// A cloud in memory.
    Cloud(&'a PointCloud),
    /// A scan of a standard data set, which is read like a file.
    Scan(Scan),
}

impl Source<'_> {
    /// Does `work` on the cloud. Errors name the file.
    pub(super) fn with<T>(&self, trainer: &Trainer, work: impl FnOnce(&PointCloud) -> Result<T>) -> Result<T> {
        // The user's own functions may read any field.
        let is_all_needed = !(trainer.targets.is_empty() && trainer.metrics.is_empty());
        match self {
            Self::File(path) if is_all_needed => work(&io::read_with(path, &trainer.reading)?).in_file(path),
            Self::File(path) => work(&trainer.config.read_cloud(path, trainer.reading.clone())?).in_file(path),
            Self::Scan(scan) => work(&scan.read()?).in_file(scan.path()),
            Self::Cloud(cloud) => work(cloud),
        }
    }
}

impl<'a> From<&'a PointCloud> for Source<'a> {
    fn from(cloud: &'a PointCloud) -> Self {
        Self::Cloud(cloud)
    }
}

impl From<Scan> for Source<'_> {
    fn from(scan: Scan) -> Self {
        Self::Scan(scan)
    }
}

impl From<PathBuf> for Source<'_> {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl From<&Path> for Source<'_> {
    fn from(path: &Path) -> Self {
        Self::File(path.to_owned())
    }
}
