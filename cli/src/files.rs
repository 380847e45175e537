//! Names for the files that are made from inputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_minkowski_scene::io;

/// Each point file under `paths`, with its path inside the folder that it was found in, or else its file name.
pub fn named_files(paths: &[PathBuf]) -> Result<Vec<(PathBuf, PathBuf)>> {
    let folders: Vec<&PathBuf> = paths.iter().filter(|path| path.is_dir()).collect();
    let name = |file: &Path| {
        let inside = folders.iter().find_map(|folder| file.strip_prefix(folder).ok());
        inside.or(file.file_name().map(Path::new)).unwrap_or(file).to_owned()
    };
    Ok(io::find(paths)?.into_iter().map(|file| (file.clone(), name(&file))).collect())
}

pub fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}
