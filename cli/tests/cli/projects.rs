//! Whole surveys: folders of tiles, the codes that they have, and references to score against.

use candle_minkowski_scene::io;
use serde_json::Value;

use crate::workspace::Workspace;

#[test]
fn labels_are_scored_against_a_folder_of_references_in_any_format() {
    let here = Workspace::new();
    let printed = here.succeeds("segment towns -o out --format ply --keep 14,20 --map 3=5,4=5 --height");
    assert!(
        printed.stderr.contains("per square metre; ") && printed.stderr.contains("; 6 building "),
        "{}",
        printed.stderr
    );
    let labelled = io::read(here.path("out/1.ply")).unwrap();
    assert!(labelled.field("height_above_ground").is_some() && !labelled.label_counts().unwrap().contains_key(&4));

    let scores = here.succeeds("evaluate out --reference towns --json").json();
    assert_eq!(scores["classes"], serde_json::json!(["ground", "high_vegetation", "building", "conductor", "code_20"]));
    assert!(scores["iou"]["conductor"] == 100.0 && (80.0..100.0).contains(&scores["accuracy"].as_f64().unwrap()));
    assert_eq!(here.succeeds("evaluate out/1.ply --reference out --preset aerial --json").json()["accuracy"], 100.0);
    here.fails("evaluate out/1.ply --reference towns/2.laz", "not the same points");
    here.write("out/3.ply", here.read("out/1.ply"));
    here.fails("evaluate out --reference towns", "has no file of that name");
    here.fails("segment towns/1.laz -o a.laz --map 3=5,3=4", "both 5 and 4");
    here.fails("segment towns/1.laz -o a.laz --vegetation-breaks 2,1", "two ascending heights");
}

#[test]
fn info_describes_each_file_of_a_folder() {
    let here = Workspace::new();
    let lines = here.succeeds("info towns --json").stdout;
    let files: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(files.len(), 2);
    for (file, name) in files.iter().zip(["1.laz", "2.laz"]) {
        let density = file["points"].as_f64().unwrap() / 1600.0;
        assert!(file["file"].as_str().unwrap().ends_with(name) && file["coordinate_system"].is_null());
        assert!((file["density"].as_f64().unwrap() / density - 1.0).abs() < 0.15, "{file}");
    }
    here.write("towns/0.laz", "not a cloud");
    here.fails("info towns", "1 of 3 files could not be read");
}
