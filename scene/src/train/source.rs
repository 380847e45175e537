//! Where labelled points come from.

use std::path::{Path, PathBuf};

use crate::error::InFile;
use crate::io::ReadOptions;
use crate::{Config, PointCloud, Result};

/// A labelled cloud, in memory or in a file. Paths and references to clouds convert into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source<'a> {
    /// A file, which is in memory only while it is being used.
    File(PathBuf),
    /// A cloud in memory.
    Cloud(&'a PointCloud),
}

impl Source<'_> {
    /// Does `work` on the cloud. Errors name the file.
    pub(super) fn with<T>(
        &self,
        config: &Config,
        reading: &ReadOptions,
        work: impl FnOnce(&PointCloud) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::File(path) => work(&config.read_cloud(path, reading.clone())?).in_file(path),
            Self::Cloud(cloud) => work(cloud),
        }
    }
}

impl<'a> From<&'a PointCloud> for Source<'a> {
    fn from(cloud: &'a PointCloud) -> Self {
        Self::Cloud(cloud)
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
