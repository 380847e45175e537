//! Files that other tools wrote, against what other readers make of them.

use candle_minkowski_scene::{Result, Units, io};
use serde_json::{Map, Value, json};

use crate::support::{assert_fails, read_bytes, shared, values};

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn every_file_agrees_with_other_readers() -> Result<()> {
    let folder = shared("formats");
    let mut expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json"))?).unwrap();
    assert!(expected.len() >= 39);
    // laspy stops at the first record of extra bytes, and so misses the name of this file's last field.
    expected["v14_f8_extra_bytes.laz"]["fields"][23] = "confidence".into();
    for (name, expected) in expected {
        let cloud = io::read(folder.join(&name))?;
        let [min, max] = cloud.bounds().unwrap();
        let found = json!({
            "points": cloud.len(),
            "finite_points": cloud.finite_points(),
            "fields": cloud.names_in_file(),
            "labels": cloud.label_counts(),
        });
        for (key, found) in found.as_object().unwrap() {
            assert_eq!(found, &expected[key], "{key} of {name}");
        }
        for (key, found) in [("min", min), ("max", max)] {
            let close = |axis: usize| (found[axis] - expected[key][axis].as_f64().unwrap()).abs() < 1e-8;
            assert!((0..3).all(close), "{key} of {name} is {found:?}");
        }
        if let Some(sum) = expected["intensity_sum"].as_f64() {
            assert_eq!(values(&cloud, "intensity").iter().sum::<f64>(), sum, "intensity of {name}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn colour_survives_conversion_to_ply() -> Result<()> {
    let folder = shared("formats");
    let scratch = tempfile::tempdir()?;
    for name in ["ascii_packed_rgb.pcd", "binary_packed_rgb.pcd"] {
        io::write(scratch.path().join("copy.ply"), &io::read(folder.join(name))?)?;
        let copy = io::read(scratch.path().join("copy.ply"))?;
        let sums = ["red", "green", "blue"].map(|channel| values(&copy, channel).iter().sum::<f64>());
        assert_eq!(sums, [29154.0, 33354.0, 37632.0], "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn units_come_from_the_coordinate_system() -> Result<()> {
    let folder = shared("formats");
    for (name, units) in [
        ("v12_f0_degrees.las", Units::Degrees.to_string().as_str()),
        ("v12_f1.las", "US survey feet"),
        ("v14_f6_evlr.laz", "US survey feet"),
        ("v14_f7.las", "metres, heights in US survey feet"),
        ("v14_f8_extra_bytes.laz", "metres"),
        ("v12_f3.laz", "unstated"),
    ] {
        assert_eq!(io::read(folder.join(name))?.units().to_string(), units, "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn a_sweep_under_the_name_of_the_other_kind_is_refused() -> Result<()> {
    let [kitti, nuscenes] = ["kitti.bin", "nuscenes.pcd.bin"].map(|name| std::fs::read(shared("formats").join(name)));
    assert_fails(read_bytes("n.bin", nuscenes?), "seem to have 5 values each");
    assert_fails(read_bytes("k.pcd.bin", &kitti?[..80_000]), "seem to have 4 values each");
    io::find(&[shared("segmentation/driving")])?.iter().try_for_each(|sweep| io::read(sweep).map(drop))
}
