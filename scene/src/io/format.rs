//! The one table of formats.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    Las,
    Ply,
    Pcd,
    E57,
    Sweep,
    Npy,
    Npz,
    Text,
    Pts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Las,
    Laz,
    Ply,
    Pcd,
    Csv,
    Label,
}

/// Each extension, what reads its points, and what writes their labelled copy. A writer's first row names its files.
const FORMATS: [(&str, Option<Reader>, Writer); 14] = [
    ("las", Some(Reader::Las), Writer::Las),
    ("laz", Some(Reader::Las), Writer::Laz),
    ("ply", Some(Reader::Ply), Writer::Ply),
    ("pcd", Some(Reader::Pcd), Writer::Pcd),
    ("csv", Some(Reader::Text), Writer::Csv),
    ("label", None, Writer::Label),
    ("e57", Some(Reader::E57), Writer::Ply),
    ("bin", Some(Reader::Sweep), Writer::Label),
    ("npy", Some(Reader::Npy), Writer::Ply),
    ("npz", Some(Reader::Npz), Writer::Ply),
    ("txt", Some(Reader::Text), Writer::Csv),
    ("xyz", Some(Reader::Text), Writer::Csv),
    ("asc", Some(Reader::Text), Writer::Csv),
    ("pts", Some(Reader::Pts), Writer::Csv),
];

fn row(path: &Path) -> Option<(&'static str, Option<Reader>, Writer)> {
    FORMATS.into_iter().find(|(extension, ..)| has_extension(path, extension))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn is_copc(path: &Path) -> bool {
    has_extension(&path.with_extension(""), "copc") && Reader::of(path).is_ok_and(|reader| reader == Reader::Las)
}

impl Reader {
    pub fn of(path: &Path) -> Result<Self> {
        match row(path) {
            Some((_, Some(reader), _)) => Ok(reader),
            Some((extension, None, _)) => {
                bail!("a .{extension} file holds no points: name the file that it belongs to")
            }
            None => {
                let known: Vec<&str> = FORMATS.iter().filter_map(|row| row.1.and(Some(row.0))).collect();
                bail!("unknown format: expected one of {}", known.join(", "))
            }
        }
    }
}

impl Writer {
    pub fn of(path: &Path) -> Result<Self> {
        ensure!(!is_copc(path), "COPC cannot be written: leave `.copc` out of the name to get plain LAZ");
        match row(path) {
            Some((extension, _, writer)) if extension == writer.extension() => Ok(writer),
            _ => bail!("the name of an output must end in one of .{}", output_extensions().join(", .")),
        }
    }

    pub fn is_las(self) -> bool {
        matches!(self, Self::Las | Self::Laz)
    }

    fn extension(self) -> &'static str {
        FORMATS.iter().find(|row| row.2 == self).expect("every writer is listed").0
    }
}

/// The extensions of the formats that can be written.
#[doc(hidden)]
pub fn output_extensions() -> Vec<&'static str> {
    FORMATS.iter().filter(|row| row.0 == row.2.extension()).map(|row| row.0).collect()
}

/// The name for a labelled copy of `input`: with that `extension`, or else that of the nearest format that is written.
#[doc(hidden)]
pub fn output_name(input: &Path, extension: Option<&str>) -> PathBuf {
    let nearest = row(input).map_or(Writer::Ply, |row| row.2).extension();
    let plain = if is_copc(input) { input.with_extension("") } else { input.to_owned() };
    plain.with_extension(extension.unwrap_or(nearest))
}
