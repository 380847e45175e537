//! The point files in folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::format::{Reader, has_extension};
use super::{Input, scannet, text};
use crate::Result;
use crate::error::{InFile, ensure};

/// The point files that `paths` name, each once: files as given, and what lies in and below folders in sorted order.
///
/// Hidden files are passed over. So is a `.txt` file beside other point files if it holds no table of points, or if
/// those are sweeps, which come with poses and calibrations. A folder without point files is an error; a file that is
/// missing or out of reach is one when it is read.
pub fn find(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    find_with(paths, |_| {})
}

/// Like [`find`], and calls `passed_over` with each file that is neither taken, nor hidden, nor a sweep's or a ScanNet mesh's companion.
pub fn find_with(paths: &[impl AsRef<Path>], mut passed_over: impl FnMut(&Path)) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        match path.is_dir() {
            true => files.extend(find_in_folder(path, &mut passed_over).in_file(path)?),
            false => files.push(path.to_owned()),
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

fn find_in_folder(folder: &Path, passed_over: &mut impl FnMut(&Path)) -> Result<Vec<PathBuf>> {
    let is_hidden = |path: &Path| path != folder && path.file_name().is_some_and(|n| n.as_encoded_bytes()[0] == b'.');
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| !is_hidden(entry.path())) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A dangling link or a closed folder is reported in its turn, so that it does not stop the rest.
            Err(error) => error.path().unwrap_or(folder).to_owned(),
        };
        match path {
            _ if is_hidden(&path) || has_extension(&path, "label") || scannet::is_companion(&path) => {}
            _ if path.is_dir() || Reader::of(&path).is_ok() => files.push(path),
            _ => passed_over(&path),
        }
    }

    let has_others = !files.iter().all(|file| has_extension(file, "txt"));
    let has_sweeps = files.iter().any(|file| matches!(Reader::of(file), Ok(Reader::Sweep)));
    let holds_points = |file: &Path| !has_sweeps && Input::open(file).ok().is_none_or(text::is_table);
    let notes = files.extract_if(.., |file| has_others && has_extension(file, "txt") && !holds_points(file));
    notes.for_each(|file| passed_over(&file));
    ensure!(!files.is_empty(), "the folder holds no point files");
    Ok(files)
}
