//! Reading and writing point files. The extension chooses the format.
//!
//! | Format | Extensions | Written too |
//! | --- | --- | --- |
//! | LAS, LAZ, COPC | `las`, `laz` | yes (COPC as plain LAZ) |
//! | PLY, PCD | `ply`, `pcd` | yes |
//! | text | `csv`, `txt`, `xyz`, `pts` | `csv` |
//! | KITTI, nuScenes | `bin`, `pcd.bin`, with their `label` file | `label` |
//! | E57 | `e57` | no |
//! | NumPy | `npy`, `npz` | no |

mod atomic;
mod csv;
mod e57;
mod kitti;
pub(crate) mod las;
mod lines;
mod numpy;
mod pcd;
mod ply;
mod records;
mod text;

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

pub(crate) use atomic::{PARTIAL_SUFFIX, check_destination, write_atomically};
pub(crate) use lines::read_text;
pub(crate) use text::{axis_names, units_in_names};

use crate::error::{InFile, bail, ensure};
use crate::{PointCloud, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Las,
    Laz,
    Ply,
    Pcd,
    E57,
    Bin,
    Label,
    Npy,
    Npz,
    Csv,
    Pts,
    Text,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "las" => Self::Las,
            "laz" => Self::Laz,
            "ply" => Self::Ply,
            "pcd" => Self::Pcd,
            "e57" => Self::E57,
            "bin" => Self::Bin,
            "label" => Self::Label,
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "csv" => Self::Csv,
            "pts" => Self::Pts,
            "txt" | "xyz" => Self::Text,
            _ => return None,
        })
    }

    /// The format of a file that is to be written.
    pub fn of_output(path: &Path) -> Result<Self> {
        match Self::of(path) {
            Some(format @ (Self::Las | Self::Laz | Self::Ply | Self::Pcd | Self::Csv | Self::Label)) => Ok(format),
            _ => bail!("the name of an output must end in .las, .laz, .ply, .pcd, .csv or .label"),
        }
    }

    pub fn is_las(self) -> bool {
        matches!(self, Self::Las | Self::Laz)
    }
}

/// Reads every point and field of a file.
pub fn read(path: impl AsRef<Path>) -> Result<PointCloud> {
    read_fields(path.as_ref(), None)
}

/// Reads a file, free to leave out the fields that are not `wanted`.
pub(crate) fn read_fields(path: &Path, wanted: Option<&[&str]>) -> Result<PointCloud> {
    let read = || {
        let input = Input::open(path)?;
        match Format::of(path) {
            Some(Format::Las | Format::Laz) => las::read(input, wanted),
            Some(Format::Ply) => ply::read(input),
            Some(Format::Pcd) => pcd::read(input),
            Some(Format::E57) => e57::read(input),
            Some(Format::Bin) => kitti::read(input, path),
            Some(Format::Npy) => numpy::read_npy(input),
            Some(Format::Npz) => numpy::read_npz(input),
            Some(format @ (Format::Csv | Format::Pts | Format::Text)) => text::read(input, format == Format::Pts),
            Some(Format::Label) => bail!("a .label file holds no points: name the .bin file that it belongs to"),
            None => bail!("unknown format: expected las, laz, ply, pcd, e57, bin, npy, npz, csv, txt, xyz or pts"),
        }
    };
    read().in_file(path)
}

/// Writes every point, and every field that the format can hold. The file appears whole or not at all.
///
/// This makes a new file, without a coordinate system. [`Segmenter::segment_file`](crate::Segmenter::segment_file)
/// keeps all the records of a LAS or LAZ input.
pub fn write(path: impl AsRef<Path>, cloud: &PointCloud) -> Result<()> {
    let path = path.as_ref();
    let format = Format::of_output(path).in_file(path)?;
    write_atomically(path, |output| match format {
        Format::Las | Format::Laz => las::create(output, cloud, format == Format::Laz),
        Format::Ply => ply::write(output, cloud),
        Format::Pcd => pcd::write(output, cloud),
        Format::Label => kitti::write_labels(output, cloud),
        _ => csv::write(output, cloud),
    })
}

/// The point files that `paths` name, each once: files as given, and what lies in and below folders in sorted order.
///
/// Hidden files are passed over, and so are `.txt` files in a folder that has other point files, where they are
/// usually notes or poses. A folder without point files is an error; a missing file is one when it is read.
pub fn find(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        match path.is_dir() {
            true => files.extend(find_in_folder(path).in_file(path)?),
            false => files.push(path.to_owned()),
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

fn find_in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let entry = entry.map_err(crate::Error::invalid)?;
        if entry.file_type().is_file() && Format::of(entry.path()).is_some_and(|format| format != Format::Label) {
            files.push(entry.into_path());
        }
    }
    let is_txt = |file: &PathBuf| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
    if !files.iter().all(is_txt) {
        files.retain(|file| !is_txt(file));
    }
    ensure!(!files.is_empty(), "the folder holds no point files");
    Ok(files)
}

/// Whether writing `output` would destroy `input`, or destroy or hide the `.label` file that belongs to it.
#[doc(hidden)]
pub fn would_overwrite(output: &Path, input: &Path) -> bool {
    let same = |a: &Path, b: &Path| a.exists() && same_file::is_same_file(a, b).unwrap_or(false);
    let labels = (Format::of(input) == Some(Format::Bin)).then(|| kitti::label_file(input)).flatten();
    let beside = || {
        let [ours, theirs] = [output, input].map(|file| file.with_file_name("."));
        output.file_name() == input.with_extension("label").file_name() && same(&ours, &theirs)
    };
    let is_output = |path: &Path| output.is_file() && same(output, path);
    is_output(input) || labels.is_some_and(|labels| is_output(&labels) || beside())
}

/// An open file and its length, against which the claims of its header are checked.
pub(crate) struct Input {
    pub reader: BufReader<File>,
    pub length: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe could wait for ever.
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "this is not a file");
        Ok(Self { reader: BufReader::with_capacity(1 << 16, File::open(path)?), length: metadata.len() })
    }
}
