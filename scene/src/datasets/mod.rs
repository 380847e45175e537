//! The standard data sets, as they are downloaded: their official splits, and their benchmarks' submissions.
//!
//! ```no_run
//! # use candle_core::{DType, Device};
//! use candle_minkowski_scene::datasets::{Dataset, Split};
//! use candle_minkowski_scene::{Config, Preset, Segmenter, Trainer};
//!
//! let scans = |split| Dataset::ScanNet.scans("scannet", split);
//! let trainer = Trainer::new(Config::preset(Preset::ScanNet)).train_on(scans(Split::Train)?);
//! let model = trainer.validate_on(scans(Split::Val)?).run(|_| std::ops::ControlFlow::Continue(()))?;
//! let segmenter = Segmenter::new(&model, DType::F32, &Device::Cpu)?;
//! for scan in scans(Split::Test)? {
//!     scan.submit(&segmenter.segment(&scan.read()?)?, "submission")?;
//! }
//! # Ok::<(), candle_minkowski_scene::Error>(())
//! ```

mod kitti;
mod nuscenes;
mod pointcept;
mod s3dis;
mod scannet;
mod submit;

use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::InFile;
use crate::{Config, Error, PointCloud, Preset, Result, Units, io};

/// A data set's layout on disk. For ScanNet, ScanNet200 and S3DIS, Pointcept's preprocessed folders serve as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dataset {
    /// `scans/` and `scans_test/`.
    ScanNet,
    /// The same with each scan's segments and their aggregation, and `scannetv2-labels.combined.tsv`.
    ScanNet200,
    /// `Area_1/` to `Area_6/`. Area 5 is both the validation and the test split.
    S3dis,
    /// `sequences/`, or `dataset/sequences/`.
    #[serde(rename = "semantic-kitti")]
    SemanticKitti,
    /// `samples/`, `lidarseg/`, and the tables of `v1.0-trainval/` or `v1.0-mini/`, and of `v1.0-test/`.
    NuScenes,
    /// Any other of Pointcept's sets: `train/`, `val/` and `test/`, whose `segment.npy` holds the codes.
    Pointcept,
}

/// A part of a data set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// To learn from.
    Train,
    /// To score on.
    Val,
    /// To submit. Its labels are withheld.
    Test,
}

impl Split {
    fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Val => "val",
            Self::Test => "test",
        }
    }
}

/// One room or sweep of a data set.
#[derive(Clone, Debug)]
pub struct Scan {
    dataset: Dataset,
    split: Split,
    found: Found,
}

/// What a layout knows of a scan.
#[derive(Clone, Debug)]
struct Found {
    /// What its submission is named after.
    name: String,
    path: PathBuf,
    storage: Storage,
}

#[derive(Clone, Debug)]
enum Storage {
    /// A point file, which finds its labels by itself.
    File,
    Segmented(scannet::Categories),
    Annotations,
    /// With the file of its labels.
    Sweep(Option<PathBuf>),
    Arrays,
}

impl Dataset {
    /// The scans of a split that are under `root`, in a fixed order. A part of the download is enough, but none is not.
    pub fn scans(self, root: impl AsRef<Path>, split: Split) -> Result<Vec<Scan>> {
        let (root, scans) = (root.as_ref(), self.scans_if_any(&root, split)?);
        let lack =
            || Error::Invalid(format!("it has no scan of {self:?}'s {} split, {}", split.name(), self.place(split)));
        Some(scans).filter(|scans| !scans.is_empty()).ok_or_else(lack).in_file(root)
    }

    /// Like [`Self::scans`], for a split that may be absent.
    pub fn scans_if_any(self, root: impl AsRef<Path>, split: Split) -> Result<Vec<Scan>> {
        let root = root.as_ref();
        let find = || -> Result<_> {
            root.read_dir()?;
            let found = match self {
                Self::ScanNet | Self::ScanNet200 => scannet::find(root, split, self == Self::ScanNet200),
                Self::S3dis => s3dis::find(root, split),
                Self::SemanticKitti => kitti::find(root, split),
                Self::NuScenes => nuscenes::find(root, split),
                Self::Pointcept => pointcept::find(root, split),
            }?;
            Ok(found.into_iter().map(|found| Scan { dataset: self, split, found }).collect())
        };
        find().in_file(root)
    }

    fn place(self, split: Split) -> &'static str {
        match (self, split) {
            (Self::ScanNet | Self::ScanNet200, Split::Test) => "such as scans_test/scene0707_00/",
            (Self::ScanNet | Self::ScanNet200, Split::Val) => "such as scans/scene0011_00/",
            (Self::ScanNet | Self::ScanNet200, Split::Train) => "such as scans/scene0000_00/",
            (Self::S3dis, Split::Train) => "such as Area_1/office_1/Annotations/",
            (Self::S3dis, _) => "such as Area_5/office_1/Annotations/",
            (Self::SemanticKitti, Split::Train) => "such as sequences/00/velodyne/000000.bin",
            (Self::SemanticKitti, Split::Val) => "such as sequences/08/velodyne/000000.bin",
            (Self::SemanticKitti, Split::Test) => "such as sequences/11/velodyne/000000.bin",
            (Self::NuScenes, _) => "in samples/LIDAR_TOP/",
            (Self::Pointcept, _) => "as a folder with coord.npy in one named after the split",
        }
    }

    /// The config with the benchmark's own classes, in its order.
    fn official(self) -> Option<Config> {
        Some(Config::preset(match self {
            Self::ScanNet => Preset::ScanNet,
            Self::ScanNet200 => Preset::ScanNet200,
            Self::S3dis => Preset::S3dis,
            Self::SemanticKitti => Preset::SemanticKitti,
            Self::NuScenes => Preset::NuScenes,
            Self::Pointcept => return None,
        }))
    }
}

impl Scan {
    /// Its name in the data set.
    pub fn name(&self) -> &str {
        &self.found.name
    }

    /// Its file or folder.
    pub fn path(&self) -> &Path {
        &self.found.path
    }

    /// Reads its points, with any labels in the field and the codes that the data set's preset has.
    pub fn read(&self) -> Result<PointCloud> {
        let path = self.path();
        let read = match &self.found.storage {
            Storage::File => io::read(path),
            Storage::Segmented(categories) => scannet::read_segmented(path, self.name(), categories),
            Storage::Annotations => s3dis::read(path),
            Storage::Sweep(labels) => nuscenes::read(path, labels.as_deref()),
            Storage::Arrays => pointcept::read(path, self.dataset),
        };
        let mut cloud = read.in_file(path)?;
        cloud.set_units(Units::METRES);
        cloud.carried.path = Some(std::path::absolute(path)?);
        Ok(cloud)
    }
}

/// The names and paths of what a folder holds, in order, less hidden ones. One that is not there holds nothing.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let named = |entry: std::fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let all = folder.read_dir().and_then(|all| all.map(|entry| entry.map(named)).collect());
    let mut all: Vec<(String, PathBuf)> = all.in_file(folder)?;
    all.retain(|(name, _)| !name.starts_with('.'));
    all.sort();
    Ok(all)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = |reader: BufReader<_>| serde_json::from_reader(reader).map_err(Error::invalid);
    io::Input::open(path).and_then(|input| parse(input.reader)).in_file(path)
}
