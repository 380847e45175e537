//! Reading and writing point files. The extension chooses the format.
//!
//! LAS, LAZ, PLY, PCD, csv and SemanticKITTI's labels are read and written. COPC, E57, NumPy's arrays, the sweeps of
//! KITTI and nuScenes, and other tables of text are read.

mod atomic;
mod columns;
mod csv;
mod e57;
mod folders;
mod format;
pub(crate) mod kitti;
pub(crate) mod las;
mod lines;
mod numpy;
mod pcd;
mod ply;
mod records;
pub(crate) mod scannet;
mod text;

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

pub(crate) use atomic::{PARTIAL_SUFFIX, check_destination, write_atomically};
pub use folders::{find, find_with};
pub(crate) use format::{Reader, Writer};
pub use format::{output_extensions, output_name};
pub(crate) use lines::read_text;
pub(crate) use numpy::read_arrays;

use crate::carried::{Origin, Role};
use crate::error::{InFile, bail, ensure};
use crate::{PointCloud, Result, Units};

/// What the user knows about a file better than the file itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The units of the positions.
    pub units: Option<Units>,
    /// A name for each column of a text file, a `.bin` sweep or a plain NumPy table. Other files ignore them.
    pub columns: Vec<String>,
}

impl From<Option<Units>> for ReadOptions {
    fn from(units: Option<Units>) -> Self {
        Self { units, ..Self::default() }
    }
}

/// Reads every point and field of a file.
pub fn read(path: impl AsRef<Path>) -> Result<PointCloud> {
    read_with(path, &ReadOptions::default())
}

/// Like [`read`], for a file whose units or columns have to be stated.
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<PointCloud> {
    read_fields(path.as_ref(), options, None)
}

/// Reads a file, free to leave out the fields that are not `wanted`.
pub(crate) fn read_fields(path: &Path, options: &ReadOptions, wanted: Option<&[&str]>) -> Result<PointCloud> {
    let read = || {
        let (input, columns) = (Input::open(path)?, options.columns.as_slice());
        let mut cloud = match Reader::of(path)? {
            Reader::Las => las::read(input, wanted),
            Reader::Ply => ply::read(input).and_then(|cloud| scannet::complete(cloud, path)),
            Reader::Pcd => pcd::read(input),
            Reader::E57 => e57::read(input),
            Reader::Sweep => kitti::read(input, path, columns),
            Reader::Npy => numpy::read_npy(input, columns),
            Reader::Npz => numpy::read_npz(input, columns),
            Reader::Text => text::read(input, false, columns),
            Reader::Pts => text::read(input, true, columns),
        }?;
        cloud.carried.path = Some(std::path::absolute(path)?);
        match (options.units, cloud.carried.unit_doubt.take()) {
            (Some(units), _) => cloud.set_units(units),
            (None, Some(doubt)) => bail!("{doubt}: state the unit with --units"),
            (None, None) => {}
        }
        Ok(cloud)
    };
    read().in_file(path)
}

/// Writes every point, and every field that the format can hold. The file appears whole or not at all.
///
/// This makes a new file, without a coordinate system. [`Segmenter::segment_file`](crate::Segmenter::segment_file)
/// keeps all the records of a LAS or LAZ input.
pub fn write(path: impl AsRef<Path>, cloud: &PointCloud) -> Result<()> {
    let path = path.as_ref();
    if Writer::of(path).in_file(path)?.is_las() {
        las::Grid::covering(cloud).and_then(|grid| grid.check_holds_all(cloud)).in_file(path)?;
    }
    write_noting(path, cloud).map(drop)
}

/// Writes what the format can hold, and returns notes on the rest.
pub(crate) fn write_noting(path: &Path, cloud: &PointCloud) -> Result<Vec<String>> {
    let writer = Writer::of(path).in_file(path)?;
    let mut notes = Vec::new();
    let parts = left_out(cloud, writer);
    if !parts.is_empty() {
        notes.push(format!("the output leaves out {}", parts.join(", ")));
    }
    let states_units = match (&cloud.carried.origin, writer) {
        (_, Writer::Csv | Writer::Label) => true,
        (Origin::Ply(mesh), Writer::Ply) => ply::units(mesh).is_ok_and(|stated| stated == cloud.units()),
        _ => false,
    };
    if !states_units && ![Units::METRES, Units::Unstated].contains(&cloud.units()) {
        notes.push(format!("the output is in {} too, but does not say so; read it with --units", cloud.units()));
    }
    write_atomically(path, |output| match writer {
        Writer::Las | Writer::Laz => las::create(output, cloud, writer == Writer::Laz, &mut notes),
        Writer::Ply => ply::write(output, cloud, &mut notes),
        Writer::Pcd => pcd::write(output, cloud, &mut notes),
        Writer::Csv => csv::write(output, cloud),
        Writer::Label => kitti::write_labels(output, cloud),
    })?;
    Ok(notes)
}

/// The parts of the cloud's file that `writer` has no place for.
fn left_out(cloud: &PointCloud, writer: Writer) -> Vec<String> {
    let mut parts = cloud.carried.unread.clone();
    match (&cloud.carried.origin, writer) {
        // Nobody expects more than labels of it.
        (_, Writer::Label) => parts.clear(),
        (Origin::Text(_), Writer::Csv) | (Origin::Ply(_), Writer::Ply) | (Origin::Pcd(..), Writer::Pcd) => {}
        (Origin::Text(columns), _) => {
            let words = columns.iter().filter(|column| matches!(column.role, Role::Words(_)));
            parts.extend(words.map(|column| format!("the text column `{}`", column.name)));
        }
        (Origin::Ply(mesh), _) => parts.extend(ply::beyond_points(mesh)),
        (&Origin::Pcd(height, pose), _) => {
            parts.extend((height > 1).then(|| "the shape of the image".into()));
            parts.extend((pose != pcd::NO_POSE).then(|| "the viewpoint".into()));
        }
        (Origin::Las(_) | Origin::Other, _) => {}
    }
    parts
}

/// Whether writing `output` would destroy `input`, or destroy or hide the file of labels that belongs to it.
#[doc(hidden)]
pub fn would_overwrite(output: &Path, input: &Path) -> bool {
    let same = |a: &Path, b: &Path| a.exists() && same_file::is_same_file(a, b).unwrap_or(false);
    let labels = matches!(Reader::of(input), Ok(Reader::Sweep)).then(|| kitti::label_file(input)).flatten();
    let beside = || {
        let [ours, theirs] = [output, input].map(|file| file.with_file_name("."));
        output.file_name() == input.with_extension("label").file_name() && same(&ours, &theirs)
    };
    let is_output = |path: &Path| output.is_file() && same(output, path);
    is_output(input)
        || scannet::label_file(input).is_some_and(|labels| is_output(&labels))
        || labels.is_some_and(|labels| is_output(&labels) || beside())
}

/// An open file and its length, against which the claims of its header are checked.
pub(crate) struct Input {
    pub reader: BufReader<File>,
    pub length: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if let (false, Ok(target)) = (path.exists(), path.read_link()) {
            bail!("this is a link to {}, which is not there", target.display());
        }
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            path.read_dir()?;
        }
        // Opening a pipe could wait for ever.
        ensure!(metadata.is_file(), "this is not a file");
        Ok(Self { reader: BufReader::with_capacity(1 << 16, File::open(path)?), length: metadata.len() })
    }
}
