//! The results of MinkowskiEngine, spconv, Open3D, Pointcept and LitePT, values and gradients, on each device.
//!
//! `$MINKOWSKI_GOLDEN` names another folder with sets of the same cases.

#[path = "../common/mod.rs"]
mod common;
mod minkowski;
mod minkowski_case;
mod open3d;
mod open3d_case;
mod transformers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use candle_core::{Device, Result};
use serde_json::Value;

/// Checks one case of the set in a folder; `None` if its op is unknown.
type Runner = fn(&Value, &Path, &Device) -> Option<Result<()>>;

fn run_set(set: &str, runner: Runner) {
    let root = std::env::var_os("MINKOWSKI_GOLDEN")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"), PathBuf::from);
    let folder = root.join(set);
    let index =
        std::fs::read(folder.join("cases.json")).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let index: Value = serde_json::from_slice(&index).expect("cases.json is JSON");
    let mut all_passed = true;
    for device in common::devices() {
        let (mut passed, mut failed, mut unsupported) = (0, 0, 0);
        for case in index["cases"].as_array().expect("cases.json lists cases") {
            match catch_unwind(AssertUnwindSafe(|| runner(case, &folder, &device)))
                .unwrap_or(Some(Err(candle_core::Error::msg("panicked"))))
            {
                Some(Ok(())) => passed += 1,
                Some(Err(error)) => {
                    println!("{}: {error}", case["name"]);
                    failed += 1;
                }
                None => unsupported += 1,
            }
        }
        let suffix = if device.is_cuda() { " cuda" } else { "" };
        println!("\ngolden {set}{suffix}: {passed} passed, {failed} failed, {unsupported} unsupported");
        all_passed &= passed > 0 && failed + unsupported == 0;
    }
    assert!(all_passed);
}

#[test]
fn minkowski() {
    run_set("minkowski", minkowski::run);
}

#[test]
fn open3d() {
    run_set("open3d", open3d::run);
}

#[test]
fn transformers() {
    run_set("transformers", transformers::run);
}
