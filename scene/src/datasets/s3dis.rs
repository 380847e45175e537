//! S3DIS: a text file for each object of each room.

use std::io::BufRead;
use std::path::Path;

use super::{Found, Split, Storage, entries, pointcept};
use crate::error::{InFile, bail};
use crate::{Config, Field, PointCloud, Preset, Result, io};

pub(super) fn find(root: &Path, split: Split) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for area in (1..=6).filter(|&area| (area == 5) != (split == Split::Train)).map(|area| format!("Area_{area}")) {
        for (room, path) in entries(&root.join(&area))? {
            let storage = match () {
                () if pointcept::holds_arrays(&path) => Storage::Arrays,
                () if path.join("Annotations").is_dir() => Storage::Annotations,
                () => continue,
            };
            found.push(Found { name: format!("{area}/{room}"), path, storage });
        }
    }
    Ok(found)
}

/// The objects in the order of their names. One of no class, such as stairs, is clutter.
pub(super) fn read(room: &Path) -> Result<PointCloud> {
    let classes = Config::preset(Preset::S3dis).classes;
    let (mut rows, mut labels, mut instances, mut notes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let objects = entries(&room.join("Annotations"))?.into_iter().filter(|(name, _)| name.ends_with(".txt"));
    for (instance, (name, path)) in (0u32..).zip(objects) {
        let class = classes.iter().find(|class| name.split('_').next() == Some(&class.name)).or(classes.last());
        let damaged = read_object(&path, &mut rows).in_file(&path)?;
        notes.extend(
            damaged.iter().map(|line| format!("line {line} of {name} has a control character, and is left out")),
        );
        labels.resize(rows.len(), class.map_or(0, |class| class.codes[0]));
        instances.resize(rows.len(), instance);
    }
    let mut cloud = PointCloud::new(rows.iter().map(|&[x, y, z, ..]| [x, y, z]).collect())?;
    let colour = |(at, name)| Field::new(name, rows.iter().map(|row: &[f64; 6]| row[at] as u8));
    cloud.fields.extend([(3, "red"), (4, "green"), (5, "blue")].map(colour));
    cloud.fields.extend([Field::new("label", labels), Field::new("instance", instances)]);
    cloud.carried.notes = notes;
    Ok(cloud)
}

/// Returns the numbers of the damaged lines, of which the download is known to have a few.
fn read_object(path: &Path, rows: &mut Vec<[f64; 6]>) -> Result<Vec<usize>> {
    let mut damaged = Vec::new();
    for (number, line) in (1..).zip(io::Input::open(path)?.reader.split(b'\n')) {
        let line = line?;
        let text = String::from_utf8_lossy(&line);
        let values: Result<Vec<f64>, _> = text.split_whitespace().map(str::parse).collect();
        match values.as_deref() {
            Ok([]) => {}
            Ok(&[x, y, z, red, green, blue]) => rows.push([x, y, z, red, green, blue]),
            _ if text.contains(|letter: char| letter.is_control() && !letter.is_whitespace()) => damaged.push(number),
            _ => bail!("line {number} is not x, y, z, red, green and blue"),
        }
    }
    Ok(damaged)
}
