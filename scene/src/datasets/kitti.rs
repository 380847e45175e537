//! SemanticKITTI: sequences of sweeps.

use std::path::Path;

use super::{Found, Split, Storage, entries};
use crate::Result;

pub(super) fn find(root: &Path, split: Split) -> Result<Vec<Found>> {
    let nested = root.join("dataset/sequences");
    let mut found = Vec::new();
    for (sequence, folder) in entries(&if nested.is_dir() { nested } else { root.join("sequences") })? {
        let own = match sequence.parse::<u8>() {
            Ok(8) => Split::Val,
            Ok(..=10) => Split::Train,
            Ok(11..=21) => Split::Test,
            _ => continue,
        };
        if own == split {
            found.extend(entries(&folder.join("velodyne"))?.into_iter().filter_map(|(name, path)| {
                Some(Found { name: format!("{sequence}/{}", name.strip_suffix(".bin")?), path, storage: Storage::File })
            }));
        }
    }
    Ok(found)
}
