//! The standard data sets, each as a few generated files in its layout.

use candle_minkowski_scene::candle_core::{DType, Device, Tensor};
use candle_minkowski_scene::{Field, PointCloud, io};
use serde_json::json;

use crate::workspace::Workspace;

/// Every scan is a floor, and then a wall.
const FLOOR: usize = 300;
const POINTS: usize = 500;

fn positions() -> impl Iterator<Item = [f64; 3]> {
    let grid = |at: usize| [at % 20, at / 20].map(|cell| cell as f64 / 10.0);
    (0..FLOOR)
        .map(grid)
        .map(|[x, y]| [x + 3.0, y, -1.0])
        .chain((0..POINTS - FLOOR).map(grid).map(|[x, z]| [x + 3.0, 2.0, z]))
}

fn labels<T: Copy>(floor: T, wall: T) -> impl Iterator<Item = T> {
    (0..POINTS).map(move |at| if at < FLOOR { floor } else { wall })
}

fn sweep(rest: &[f32]) -> Vec<u8> {
    positions().flat_map(|point| [&point.map(|value| value as f32), rest].concat()).flat_map(f32::to_le_bytes).collect()
}

/// Trains, checks that `val` has one scan with these two classes, and submits.
fn run(workspace: &Workspace, preset: &str, more: &str, classes: [&str; 2]) {
    let small = "network = { stem_channels = 2, stem_kernel = 3, planes = [2, 2, 2, 2, 2, 2, 2, 2], layers = [1, 1, 1, 1, 1, 1, 1, 1] }";
    workspace.write("small.toml", format!("{more}\n{small}"));
    let printed =
        workspace.succeeds(&format!("train --preset {preset} --config small.toml --data set --steps 2 --out run"));
    assert!(printed.stderr.contains("on 500 labelled points") && printed.stdout.contains("mIoU"), "{}", printed.stderr);
    let scores = workspace.succeeds("evaluate --data set --model run/model.safetensors --json").json();
    let points = classes.map(|name| {
        let class = scores["classes"].as_array().unwrap().iter().position(|own| own == name).unwrap();
        scores["confusion"][class].as_array().unwrap().iter().map(|count| count.as_u64().unwrap()).sum::<u64>()
    });
    assert_eq!(points, [FLOOR as u64, (POINTS - FLOOR) as u64]);
    workspace.succeeds("submit --data set --model run/model.safetensors -o sent");
    workspace.fails("submit --data set --model run/model.safetensors -o sent", "not an empty folder");
    workspace.fails("evaluate --data towns --model run/model.safetensors", "towns");
}

fn assert_lines(workspace: &Workspace, file: &str, is_code: impl Fn(u16) -> bool) {
    let text = String::from_utf8(workspace.read(file)).unwrap();
    assert!(text.lines().count() == POINTS && text.lines().all(|line| is_code(line.parse().unwrap())));
}

fn scannet() -> Workspace {
    let workspace = Workspace::new();
    for scan in ["scans/scene0000_00", "scans/scene0011_01", "scans_test/scene0707_00"] {
        let stem = format!("set/{scan}/{}", scan.rsplit('/').next().unwrap());
        workspace.write(&format!("{stem}.txt"), "sceneType = Office\n");
        let mut cloud = PointCloud::new(positions().collect()).unwrap();
        ["red", "green", "blue"]
            .into_iter()
            .for_each(|name| cloud.set_field(Field::new(name, labels(9u8, 9))).unwrap());
        io::write(workspace.path(&format!("{stem}_vh_clean_2.ply")), &cloud).unwrap();
        io::write(workspace.path(&format!("{stem}_vh_clean.ply")), &cloud).unwrap();
        if scan.starts_with("scans/") {
            cloud
                .set_field(Field::new("red", labels(152u8, 174)))
                .and(cloud.set_field(Field::new("label", labels(2u16, 1))))
                .unwrap();
            io::write(workspace.path(&format!("{stem}_vh_clean_2.labels.ply")), &cloud).unwrap();
            let objects =
                json!([{"id": 0, "label": "floor", "segments": [7]}, {"id": 1, "label": "doors", "segments": [8, 41]}]);
            workspace.write(&format!("{stem}.aggregation.json"), json!({ "segGroups": objects }).to_string());
            let segments = json!({"segIndices": Vec::from_iter(labels(7, 41))});
            workspace.write(&format!("{stem}_vh_clean_2.0.010000.segs.json"), segments.to_string());
        }
    }
    workspace
        .write("set/scannetv2-labels.combined.tsv", "id\traw_category\tcategory\n3\tfloor\tfloor\n5\tdoors\tdoor\n");
    workspace
}

#[test]
fn scannet_is_learnt_from_its_true_colours() {
    let workspace = scannet();
    run(&workspace, "scannet", "", ["floor", "wall"]);
    assert_lines(&workspace, "sent/scene0707_00.txt", |code| (1..=39).contains(&code));

    let stem = "set/scans/scene0000_00/scene0000_00_vh_clean_2";
    let found = io::find(&[workspace.path("set/scans/scene0000_00")]).unwrap();
    assert_eq!(found, [workspace.path(&format!("{stem}.ply"))]);
    let cloud = io::read(&found[0]).unwrap();
    assert_eq!(["red", "label"].map(|name| cloud.field(name).unwrap().get(0)), [Some(9.0), Some(2.0)]);
    workspace
        .fails(&format!("train --preset indoor --train {stem}.labels.ply --out cheat"), "give the network the answers");
    workspace.fails(&format!("segment {stem}.ply -o {stem}.labels.ply --model run/model.safetensors"), "its labels");
}

#[test]
fn scannet200() {
    let workspace = scannet();
    run(&workspace, "scannet200", "", ["floor", "door"]);
    assert_lines(&workspace, "sent/scene0707_00.txt", |code| (1..=1191).contains(&code));
}

#[test]
fn s3dis() {
    let workspace = Workspace::new();
    let lines: Vec<_> = positions().map(|[x, y, z]| format!("{x} {y} {z} 10 20 30\n")).collect();
    for room in ["Area_1/office_1", "Area_5/hallway_6"] {
        workspace
            .write(&format!("set/{room}/Annotations/floor_1.txt"), lines[..FLOOR].concat() + "1 2 3 182 185\x10187\n");
        workspace.write(&format!("set/{room}/Annotations/stairs_1.txt"), lines[FLOOR..].concat());
        workspace.write(&format!("set/{room}/Annotations/Icon"), "");
    }
    run(&workspace, "s3dis", "", ["floor", "clutter"]);
    assert_lines(&workspace, "sent/Area_5/hallway_6.txt", |code| code < 13);
}

#[test]
fn semantic_kitti() {
    let workspace = Workspace::new();
    for sequence in ["00", "08", "11"] {
        let folder = format!("set/dataset/sequences/{sequence}");
        workspace.write(&format!("{folder}/velodyne/000003.bin"), sweep(&[0.5]));
        if sequence != "11" {
            workspace.write(
                &format!("{folder}/labels/000003.label"),
                Vec::from_iter(labels(60u32, 7 << 16 | 257).flat_map(u32::to_le_bytes)),
            );
        }
    }
    run(&workspace, "semantic-kitti", "", ["road", "other_vehicle"]);
    let sent = workspace.read("sent/sequences/11/predictions/000003.label");
    assert!(sent.len() == 4 * POINTS && sent.chunks(4).all(|code| (10..=81).contains(&code[0]) && code[1..] == [0; 3]));
}

#[test]
fn nuscenes() {
    let workspace = Workspace::new();
    for (version, scenes) in [("v1.0-trainval", &["0001", "0003"][..]), ("v1.0-test", &["0077"])] {
        let table = |name: &str, rows: &dyn Fn(&str) -> Vec<serde_json::Value>| {
            let rows: Vec<_> = scenes.iter().flat_map(|scene| rows(scene)).collect();
            workspace.write(&format!("set/{version}/{name}.json"), json!(rows).to_string());
        };
        table("scene", &|n| vec![json!({"token": format!("a{n}"), "name": format!("scene-{n}")})]);
        table("sample", &|n| vec![json!({"token": format!("b{n}"), "scene_token": format!("a{n}")})]);
        table("lidarseg", &|n| {
            vec![json!({"sample_data_token": format!("c{n}"), "filename": format!("lidarseg/{n}.bin")})]
        });
        table("sample_data", &|n| {
            let row = |(token, folder, is_key): (&str, &str, bool)| {
                let filename = format!("{folder}/{n}.pcd.bin");
                workspace.write(&format!("set/{filename}"), sweep(&[100.0, 9.0]));
                json!({"token": format!("{token}{n}"), "sample_token": format!("b{n}"), "filename": filename, "is_key_frame": is_key})
            };
            [("c", "samples/LIDAR_TOP", true), ("d", "sweeps/LIDAR_TOP", false), ("e", "samples/RADAR_FRONT", true)]
                .map(row)
                .into()
        });
        scenes.iter().for_each(|n| workspace.write(&format!("set/lidarseg/{n}.bin"), Vec::from_iter(labels(24u8, 15))));
    }
    run(&workspace, "nuscenes", "", ["driveable_surface", "bus"]);
    let sent = workspace.read("sent/lidarseg/test/c0077_lidarseg.bin");
    assert!(sent.len() == POINTS && sent.iter().all(|class| (1..=16).contains(class)));
    let method: serde_json::Value = serde_json::from_slice(&workspace.read("sent/test/submission.json")).unwrap();
    assert_eq!(method["meta"]["use_lidar"], true);
}

#[test]
fn pointcepts_folders() {
    let splits = ["train/a", "val/b", "test/c"];
    let own = "dataset = 'pointcept'\nclasses = [{ name = 'x', codes = [1] }, { name = 'y', codes = [2] }]";
    for (preset, more, folders, array, classes) in [
        ("scannet", "", &splits[..], "segment20", ["floor", "cabinet"]),
        ("scannet200", "", &splits, "segment200", ["chair", "floor"]),
        ("s3dis", "", &["Area_2/a", "Area_5/c"], "segment", ["floor", "wall"]),
        ("indoor", own, &splits, "segment", ["x", "y"]),
    ] {
        let workspace = Workspace::new();
        for folder in folders.iter().map(|folder| workspace.path(&format!("set/{folder}"))) {
            std::fs::create_dir_all(&folder).unwrap();
            let save = |name: &str, values: Tensor| values.write_npy(folder.join(name).with_extension("npy")).unwrap();
            save("coord", Tensor::from_vec(positions().flatten().collect(), (POINTS, 3), &Device::Cpu).unwrap());
            save("color", Tensor::ones((POINTS, 3), DType::U8, &Device::Cpu).unwrap());
            save(array, Tensor::from_vec(labels(1i64, 2).collect(), (POINTS, 1), &Device::Cpu).unwrap());
        }
        run(&workspace, preset, more, classes);
        assert_lines(&workspace, if preset == "s3dis" { "sent/Area_5/c.txt" } else { "sent/c.txt" }, |_| true);
    }
}
