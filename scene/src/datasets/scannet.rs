//! ScanNet v2: a folder per scan, with its mesh and the annotation of its segments.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::{Found, Split, Storage, entries, pointcept, read_json};
use crate::error::{InFile, ensure};
use crate::{Error, Field, PointCloud, Result, io};

const TABLE: &str = "scannetv2-labels.combined.tsv";
/// The spaces of `scannetv2_val.txt`. It has all scans of each, and the other spaces of `scans/` are for training.
const VALIDATION_SPACES: [u16; 142] = [
    11, 15, 19, 25, 30, 46, 50, 63, 64, 77, 81, 84, 86, 88, 95, 100, 131, 139, 144, 146, 149, 153, 164, 169, 187, 193,
    196, 203, 207, 208, 217, 221, 222, 231, 246, 249, 251, 256, 257, 277, 278, 300, 304, 307, 314, 316, 328, 329, 334,
    338, 342, 343, 351, 353, 354, 355, 356, 357, 377, 378, 382, 389, 406, 412, 414, 423, 426, 427, 430, 432, 435, 441,
    458, 461, 462, 474, 488, 490, 494, 496, 500, 518, 527, 535, 549, 550, 552, 553, 558, 559, 565, 568, 574, 575, 578,
    580, 583, 591, 593, 595, 598, 599, 606, 607, 608, 609, 616, 618, 621, 629, 633, 643, 644, 645, 647, 648, 651, 652,
    653, 655, 658, 660, 663, 664, 665, 670, 671, 678, 684, 685, 686, 689, 690, 693, 695, 696, 697, 699, 700, 701, 702,
    704,
];

/// ScanNet200's code for each name that the annotations use.
pub(super) type Categories = Arc<HashMap<String, u16>>;

pub(super) fn find(root: &Path, split: Split, in_200_classes: bool) -> Result<Vec<Found>> {
    let is_test = split == Split::Test;
    let folder = root.join(if is_test { "scans_test" } else { "scans" });
    if !folder.is_dir() {
        return pointcept::find(root, split);
    }
    let storage = if in_200_classes && !is_test { Storage::Segmented(categories(root)?) } else { Storage::File };
    let found = |(name, folder): (String, std::path::PathBuf)| {
        let space = name.strip_prefix("scene")?.split('_').next()?.parse().ok()?;
        let path = folder.join(format!("{name}{}", io::scannet::MESH));
        let is_wanted = folder.is_dir() && (is_test || VALIDATION_SPACES.contains(&space) == (split == Split::Val));
        is_wanted.then(|| Found { name, path, storage: storage.clone() })
    };
    Ok(entries(&folder)?.into_iter().filter_map(found).collect())
}

fn categories(root: &Path) -> Result<Categories> {
    #[derive(Deserialize)]
    struct Row {
        id: u16,
        raw_category: String,
    }
    let path = root.join(TABLE);
    let read = || {
        let table =
            csv::ReaderBuilder::new().delimiter(b'\t').flexible(true).from_reader(io::Input::open(&path)?.reader);
        let mut codes = HashMap::new();
        for row in table.into_deserialize() {
            let Row { id, raw_category } = row.map_err(Error::invalid)?;
            codes.entry(raw_category).or_insert(id);
        }
        Result::<_>::Ok(Arc::new(codes))
    };
    read().in_file(&path)
}

/// A mesh with the fields `category_id` and `instance`, which are 0 and -1 where nothing is annotated.
pub(super) fn read_segmented(mesh: &Path, scan: &str, categories: &Categories) -> Result<PointCloud> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Segments {
        seg_indices: Vec<i64>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Aggregation {
        seg_groups: Vec<Object>,
    }
    #[derive(Deserialize)]
    struct Object {
        id: i32,
        label: String,
        segments: Vec<i64>,
    }
    let mut cloud = io::read(mesh)?;
    let Segments { seg_indices } = read_json(&mesh.with_extension("0.010000.segs.json"))?;
    let Aggregation { seg_groups } = read_json(&mesh.with_file_name(format!("{scan}.aggregation.json")))?;
    ensure!(
        seg_indices.len() == cloud.len(),
        "it has {} vertices, and its segments {}",
        cloud.len(),
        seg_indices.len()
    );
    let mut of_segment = HashMap::new();
    for Object { id, label, segments } in seg_groups {
        let code = categories.get(&label).copied().unwrap_or(0);
        of_segment.extend(segments.into_iter().map(|segment| (segment, (code, id))));
    }
    let annotated = seg_indices.iter().map(|segment| of_segment.get(segment).copied().unwrap_or((0, -1)));
    cloud.set_field(Field::new("category_id", annotated.clone().map(|(code, _)| code)))?;
    cloud.set_field(Field::new("instance", annotated.map(|(_, id)| id)))?;
    Ok(cloud)
}
