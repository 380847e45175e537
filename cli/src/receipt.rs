//! A record of what an output was made from, for `--skip-existing`.
//!
//! A labelled LAS file differs from its input in the classes alone, so the record cannot be inside it. It is an
//! extended attribute of the file or, where there are none, a hidden file beside it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use candle_core::DType;
use candle_minkowski_scene::Model;

const ATTRIBUTE: &str = "user.minkowski";

/// A checksum of everything but the input that decides an output.
#[derive(Clone, Copy)]
pub struct Recipe(u32);

/// What an output's record says.
pub enum Made {
    /// From the input as it is now, by this recipe.
    Likewise,
    /// From another input or by another recipe.
    Otherwise,
    /// There is no record, or the file has changed since.
    Unknown,
}

impl Recipe {
    pub fn new(model: &Model, settings: impl Debug) -> Result<Self> {
        Ok(Self(crc32fast::hash(format!("{:08x} {settings:?}", weights_checksum(model)?).as_bytes())))
    }

    pub fn look_up(self, input: &Path, output: &Path) -> Made {
        let record = xattr::get(output, ATTRIBUTE).ok().flatten().or_else(|| std::fs::read(beside(output)).ok());
        match record.unwrap_or_default().strip_prefix(version(output).as_bytes()) {
            Some(source) if source == self.source(input).as_bytes() => Made::Likewise,
            Some(_) => Made::Otherwise,
            None => Made::Unknown,
        }
    }

    /// Without a record an output is merely labelled again, so a failure here is none of the command.
    pub fn record(self, input: &Path, output: &Path) {
        let record = version(output) + &self.source(input);
        let _ = xattr::set(output, ATTRIBUTE, record.as_bytes()).or_else(|_| std::fs::write(beside(output), record));
    }

    fn source(self, input: &Path) -> String {
        format!("{}{:08x}", version(input), self.0)
    }
}

pub fn weights_checksum(model: &Model) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for (name, tensor) in model.weights().iter() {
        let values = tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>()?;
        hasher.update(name.as_bytes());
        hasher.update(&values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<u8>>());
    }
    Ok(hasher.finalize())
}

/// The size of a file and the time of its last change.
fn version(path: &Path) -> String {
    let file = path.metadata().ok();
    let changed = file.as_ref().and_then(|file| file.modified().ok()?.duration_since(UNIX_EPOCH).ok());
    format!("{} {};", file.map_or(0, |file| file.len()), changed.unwrap_or_default().as_nanos())
}

fn beside(output: &Path) -> PathBuf {
    output.with_file_name(format!(".{}.minkowski", output.file_name().unwrap_or_default().display()))
}
