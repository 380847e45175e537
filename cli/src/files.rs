//! Finding inputs, and naming the files that are made from them.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use candle_minkowski_scene::datasets::{Scan, Split};
use candle_minkowski_scene::{Config, io};

use crate::terminal;

/// The point files under `paths`, with a note on what else is there.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    const NAMED: usize = 5;
    let mut others = Vec::new();
    let found = io::find_with(paths, |path| others.push(path.to_owned()));
    // Text comes first, because it may have been meant as points.
    others.sort_by_key(|path| path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("txt")));
    if !others.is_empty() {
        let names: Vec<String> = others.iter().take(NAMED).map(|path| path.display().to_string()).collect();
        let more = if others.len() > NAMED { format!(" and {} more", others.len() - NAMED) } else { String::new() };
        terminal::note(format_args!("note: not taken for point files: {}{more}", names.join(", ")));
    }
    Ok(found?)
}

/// A split of the data set that the config names.
pub fn scans(config: &Config, root: &Path, split: Split) -> Result<Vec<Scan>> {
    let dataset =
        config.dataset.context("--data needs a preset, config or model with a `dataset`, such as \"scannet\"")?;
    let scans = dataset.scans(root, split)?;
    terminal::note(format_args!("{}: {} scans in {dataset:?}'s split {split:?}", root.display(), scans.len()));
    Ok(scans)
}

/// Each point file under `paths`, with its path inside the folder that it was found in, or else its file name.
pub fn named_files(paths: &[PathBuf]) -> Result<Vec<(PathBuf, PathBuf)>> {
    let folders: Vec<&PathBuf> = paths.iter().filter(|path| path.is_dir()).collect();
    let name = |file: &Path| {
        let inside = folders.iter().find_map(|folder| file.strip_prefix(folder).ok());
        inside.filter(|name| name.file_name().is_some()).or(file.file_name().map(Path::new)).unwrap_or(file).to_owned()
    };
    Ok(find(paths)?.into_iter().map(|file| (file.clone(), name(&file))).collect())
}

/// If two files have one name, names all by their paths from the folder that they share.
pub fn tell_apart(files: &mut [(PathBuf, PathBuf)]) -> Result<()> {
    // Some file systems ignore case.
    let names: HashSet<_> = files.iter().map(|(_, name)| name.as_os_str().to_ascii_lowercase()).collect();
    if names.len() == files.len() {
        return Ok(());
    }
    let in_full = |file: &Path| file.canonicalize().with_context(|| file.display().to_string());
    let paths: Vec<PathBuf> = files.iter().map(|(file, _)| in_full(file)).collect::<Result<_>>()?;
    let shared = paths[0].ancestors().find(|folder| paths.iter().all(|path| path.starts_with(folder)));
    for ((_, name), path) in files.iter_mut().zip(&paths) {
        let own = path.components().skip(shared.map_or(0, |folder| folder.components().count()));
        *name = own.filter(|part| matches!(part, Component::Normal(_))).collect();
    }
    Ok(())
}

pub fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}
