//! nuScenes lidarseg: the key sweeps of scenes, found through the set's tables.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::{Found, Split, Storage, read_json};
use crate::error::{InFile, bail, ensure};
use crate::{Field, PointCloud, Result, io};

/// The devkit's validation scenes. The others of a version are for training.
const VALIDATION_SCENES: [u16; 150] = [
    3, 12, 13, 14, 15, 16, 17, 18, 35, 36, 38, 39, 92, 93, 94, 95, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106,
    107, 108, 109, 110, 221, 268, 269, 270, 271, 272, 273, 274, 275, 276, 277, 278, 329, 330, 331, 332, 344, 345, 346,
    519, 520, 521, 522, 523, 524, 552, 553, 554, 555, 556, 557, 558, 559, 560, 561, 562, 563, 564, 565, 625, 626, 627,
    629, 630, 632, 633, 634, 635, 636, 637, 638, 770, 771, 775, 777, 778, 780, 781, 782, 783, 784, 794, 795, 796, 797,
    798, 799, 800, 802, 904, 905, 906, 907, 908, 909, 910, 911, 912, 913, 914, 915, 916, 917, 919, 920, 921, 922, 923,
    924, 925, 926, 927, 928, 929, 930, 931, 962, 963, 966, 967, 968, 969, 971, 972, 1059, 1060, 1061, 1062, 1063, 1064,
    1065, 1066, 1067, 1068, 1069, 1070, 1071, 1072, 1073,
];
const MINI_VALIDATION_SCENES: [u16; 2] = [103, 916];

#[derive(Deserialize)]
struct Scene {
    token: String,
    name: String,
}

#[derive(Deserialize)]
struct Sample {
    token: String,
    scene_token: String,
}

#[derive(Deserialize)]
struct SampleData {
    token: String,
    sample_token: String,
    filename: String,
    is_key_frame: bool,
}

/// Of the millions of rows about sensor data, only the lidar's key frames take memory.
#[derive(Deserialize)]
#[serde(from = "SampleData")]
struct KeySweep(Option<Box<SampleData>>);

impl From<SampleData> for KeySweep {
    fn from(data: SampleData) -> Self {
        Self((data.is_key_frame && data.filename.contains("LIDAR_TOP")).then(|| Box::new(data)))
    }
}

#[derive(Deserialize)]
struct Lidarseg {
    sample_data_token: String,
    filename: String,
}

pub(super) fn find(root: &Path, split: Split) -> Result<Vec<Found>> {
    let (version, validation) = match split {
        Split::Test => ("v1.0-test", &[][..]),
        _ if !root.join("v1.0-trainval").is_dir() && root.join("v1.0-mini").is_dir() => {
            ("v1.0-mini", &MINI_VALIDATION_SCENES[..])
        }
        _ => ("v1.0-trainval", &VALIDATION_SCENES[..]),
    };
    let table = |name: &str| root.join(version).join(name).with_extension("json");
    let is_wanted = |scene: &Scene| {
        let number = scene.name.strip_prefix("scene-").and_then(|number| number.parse().ok());
        number.is_some_and(|number| validation.contains(&number)) == (split == Split::Val)
    };
    let scenes: Vec<Scene> = read_json(&table("scene"))?;
    let scenes: hashbrown::HashSet<String> = scenes.into_iter().filter(is_wanted).map(|scene| scene.token).collect();
    let samples =
        read_json::<Vec<Sample>>(&table("sample"))?.into_iter().filter(|sample| scenes.contains(&sample.scene_token));
    let samples: hashbrown::HashSet<String> = samples.map(|sample| sample.token).collect();
    let labels: Vec<Lidarseg> = if split == Split::Test { Vec::new() } else { read_json(&table("lidarseg"))? };
    let labels: HashMap<_, _> =
        labels.into_iter().map(|row| (row.sample_data_token, root.join(row.filename))).collect();

    let mut found = Vec::new();
    for sweep in read_json::<Vec<KeySweep>>(&table("sample_data"))?.into_iter().filter_map(|sweep| sweep.0) {
        // It names a file of the submission.
        if !sweep.token.chars().all(|letter| letter.is_ascii_alphanumeric()) {
            bail!("{:.100?} in {version}/sample_data.json is not a token", sweep.token);
        }
        // The sweeps come in ten archives, and the tables in one.
        let path = root.join(&sweep.filename);
        if samples.contains(&sweep.sample_token) && path.is_file() {
            found.push(Found { storage: Storage::Sweep(labels.get(&sweep.token).cloned()), name: sweep.token, path });
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}

pub(super) fn read(sweep: &Path, labels: Option<&Path>) -> Result<PointCloud> {
    let mut cloud = io::read(sweep)?;
    let Some(labels) = labels else { return Ok(cloud) };
    let read = || {
        let (mut input, mut codes, points) = (io::Input::open(labels)?, Vec::new(), cloud.len() as u64);
        ensure!(input.length == points, "{} bytes are not one for each of the sweep's {points} points", input.length);
        input.reader.read_to_end(&mut codes)?;
        Ok(Field::new("label", codes))
    };
    let codes = read().in_file(labels)?;
    cloud.set_field(codes).map(|()| cloud)
}
