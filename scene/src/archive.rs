//! The container of models and checkpoints: safetensors, with a versioned description and a checksum.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Write};
use std::path::Path;

use candle_core::safetensors::Load;
use candle_core::{Device, Tensor};
use safetensors::{SafeTensors, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{bail, ensure};
use crate::io::{Input, write_atomically};
use crate::{Error, Result};

/// The newest layout that this release reads, and the one that it writes.
const FORMAT: u64 = 1;
/// The only metadata key. Several would be written in random order, and equal models would be unequal files.
const KEY: &str = "candle-minkowski";

pub type Tensors = BTreeMap<String, Tensor>;

/// What an archive says about its tensors. It holds no floats: JSON may read one back with another last bit, and the
/// checksum would then differ.
pub trait Description: Serialize + DeserializeOwned {
    /// What this kind of file is called, in the file and in messages.
    const KIND: &str;
}

/// The part of the metadata that every version has.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u64,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    crc32: u32,
    #[serde(default)]
    description: serde_json::Value,
}

pub fn write<D: Description>(path: &Path, description: &D, tensors: &Tensors) -> Result<()> {
    write_atomically(path, |output| {
        let description = serde_json::to_value(description).map_err(Error::invalid)?;
        let crc32 = checksum(&description, tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
        let envelope = Envelope { format: FORMAT, kind: D::KIND.into(), crc32, description };
        let metadata = HashMap::from([(KEY.into(), serde_json::to_string(&envelope).map_err(Error::invalid)?)]);
        Ok(output.write_all(&safetensors::serialize(tensors, Some(metadata)).map_err(Error::invalid)?)?)
    })
}

pub fn read<D: Description>(path: &Path) -> Result<(D, Tensors)> {
    let Input { mut reader, length } = Input::open(path)?;
    // Some other large file is told apart by its first bytes, before all of it is read.
    let mut bytes = Vec::new();
    reader.by_ref().take(9).read_to_end(&mut bytes)?;
    let plausible = matches!(bytes.split_first_chunk(), Some((size, b"{")) if u64::from_le_bytes(*size) < length);
    ensure!(plausible, "this is not a {} file, or it is cut off", D::KIND);
    reader.read_to_end(&mut bytes)?;
    parse(&bytes)
}

pub fn parse<D: Description>(bytes: &[u8]) -> Result<(D, Tensors)> {
    let kind = D::KIND;
    let damaged = |cause: &dyn std::fmt::Display| Error::Invalid(format!("the {kind} is cut off or damaged ({cause})"));
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
    let Some(envelope) = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY)) else {
        bail!("these are bare weights, not a {kind}: import them together with a config")
    };
    let envelope: Envelope = serde_json::from_str(envelope).map_err(|error| damaged(&error))?;
    let format = envelope.format;
    ensure!(
        format <= FORMAT,
        "this {kind} has format {format}, and this release reads up to {FORMAT}: upgrade candle-minkowski"
    );
    ensure!(envelope.kind == kind, "this is a {:.40}, not a {kind}", envelope.kind);

    let file = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
    let views: BTreeMap<&str, _> = file.iter().collect();
    if checksum(&envelope.description, views.iter().map(|(name, view)| (*name, view))) != envelope.crc32 {
        return Err(damaged(&"its checksum differs"));
    }
    let description = serde_json::from_value(envelope.description).map_err(|error| damaged(&error))?;
    let tensors = views.into_iter().map(|(name, view)| Ok((name.to_owned(), view.load(&Device::Cpu)?)));
    Ok((description, tensors.collect::<Result<_>>()?))
}

/// Over the description, then each tensor's name, type, shape and values, in the order of their names.
fn checksum<'a>(description: &serde_json::Value, tensors: impl Iterator<Item = (&'a str, impl View)>) -> u32 {
    let mut sorted = description.clone();
    sorted.sort_all_objects();
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sorted.to_string().as_bytes());
    for (name, tensor) in tensors {
        hasher.update(serde_json::json!([name, tensor.dtype(), tensor.shape()]).to_string().as_bytes());
        hasher.update(&tensor.data());
    }
    hasher.finalize()
}
