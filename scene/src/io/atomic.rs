//! The library's whole-or-nothing write, with errors that name the file.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use candle_minkowski::nn::atomic;
pub use candle_minkowski::nn::atomic::PARTIAL_SUFFIX;

use crate::Result;
use crate::error::InFile;

pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    atomic::write(path, fill).in_file(path)
}

/// Fails now if `path` could not be written later.
pub fn check_destination(path: &Path) -> Result<()> {
    atomic::check(path).in_file(path)
}
