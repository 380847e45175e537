//! Reading PyTorch's checkpoints, whole and damaged. `fixtures/make.py` wrote the whole ones.

mod common;

use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Result};
use candle_minkowski::nn::Weights;
use common::{assert_error, random, rng, values};
use rand::RngExt;

fn fixture(name: &str) -> PathBuf {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    std::env::var_os("MINKOWSKI_FIXTURES").map_or(here, Into::into).join(name)
}

/// The tensors that `make.py` calls `state`.
fn assert_state(weights: &Weights) -> Result<()> {
    assert_eq!(weights.get("turned")?.to_vec2::<f32>()?, [[0., 3.], [1., 4.], [2., 5.]]);
    assert_eq!([values(weights.get("tail")?)?, values(weights.get("half")?)?], [[4.0, 5.0], [0.5, -2.0]]);
    assert_eq!(weights.get("count")?.to_scalar::<i64>()?, 7);
    Ok(())
}

#[test]
fn checkpoints_under_a_key_and_a_prefix() -> Result<()> {
    let weights = Weights::read(fixture("wrapped.pth"))?;
    assert_eq!(weights.names().collect::<Vec<_>>(), ["count", "half", "tail", "turned"]);
    assert_state(&weights)?;

    assert_error(Weights::read(fixture("two_models.pth")), &["two_models.pth", "student", "teacher.state"]);
    assert_eq!(values(Weights::read_key(fixture("two_models.pth"), "teacher.state")?.get("w")?)?, [2.0]);
    assert_error(Weights::read_key(fixture("two_models.pth"), "model"), &["\"model\"", "student"]);
    assert_error(Weights::read(fixture("absent.pth")), &["absent.pth"]);
    Ok(())
}

#[test]
fn every_layout_and_protocol_loads_whatever_is_beside_the_weights_and_runs_no_code() -> Result<()> {
    for (layout, protocol) in ["zip", "legacy"].into_iter().flat_map(|layout| (2..=5).map(move |n| (layout, n))) {
        let weights = Weights::read(fixture(&format!("crowded_{layout}_{protocol}.pth")))?;
        let names = ["count", "empty", "expanded", "half", "tagged", "tail", "turned"];
        assert_eq!(weights.names().collect::<Vec<_>>(), names);
        assert_state(&weights)?;
        assert_eq!(weights.get("tagged")?.to_vec1::<i32>()?, [3, -4]);
        assert_eq!(weights.get("expanded")?.to_vec1::<f64>()?, [1.5; 3]);
        assert_eq!(weights.get("empty")?.dims(), [0, 2]);
    }
    assert!(!Path::new("made_by_a_checkpoint").exists());
    for name in ["legacy.pth", "flat.pth"] {
        let weights = Weights::read(fixture(name))?;
        assert_eq!((weights.names().count(), values(weights.get("w")?)?), (1, vec![1.0]));
    }
    Ok(())
}

#[test]
fn a_tensor_that_cannot_be_read_is_named_rather_than_left_out() {
    for (key, cause) in [("sparse", "_rebuild_sparse_tensor"), ("int8", "CharStorage"), ("negated", "negated view")] {
        assert_error(Weights::read_key(fixture("refused.pth"), key), &["the tensor odd", cause]);
    }
}

/// Reads a checkpoint of the layout from before 1.6, whose pickle has these opcodes and uses the storage `[1, 2]`.
fn read_pickle(opcodes: &[u8]) -> Result<Weights> {
    let folder = tempfile::tempdir()?;
    let start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02";
    let storages = [&b".\x80\x02]U\x010a."[..], &2u64.to_le_bytes(), &1f32.to_le_bytes(), &2f32.to_le_bytes()].concat();
    std::fs::write(folder.path().join("made.pth"), [start, opcodes, &storages].concat())?;
    Weights::read(folder.path().join("made.pth"))
}

/// The opcodes of a vector in that storage.
fn vector(len: i32, stride: u8) -> Vec<u8> {
    let storage = b"ctorch._utils\n_rebuild_tensor\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x02NtQ";
    [&storage[..], b"K\x00J", &len.to_le_bytes(), b"\x85K", &[stride], b"\x85tR"].concat()
}

#[test]
fn an_ordered_dict_as_python_2_writes_it_loads() -> Result<()> {
    let weights = read_pickle(&[&b"ccollections\nOrderedDict\n]](U\x01w"[..], &vector(2, 1), b"ea\x85R"].concat())?;
    assert_eq!(values(weights.get("w")?)?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn depth_cycles_and_sharing_cost_no_more_than_the_file_is_long() -> Result<()> {
    let beside_weights = |opcodes: &[u8]| {
        read_pickle(&[&b"}q\x00U\x03net}U\x01w"[..], &vector(2, 1), b"ssU\x05other", opcodes, b"s"].concat())
    };
    let nested = [&b"N"[..], &[0x85; 1_000_000]].concat();
    let doubling = [&b"N"[..], &b"q\x01h\x01\x86".repeat(100)].concat();
    for opcodes in [&nested[..], &doubling, b"h\x00"] {
        assert_eq!(values(beside_weights(opcodes)?.get("w")?)?, [1.0, 2.0]);
    }

    let holds_itself_often = [&b"}q\x01("[..], &b"U\x01ah\x01".repeat(100_000), b"u"].concat();
    assert_error(beside_weights(&holds_itself_often), &["far more than its own size"]);
    assert_error(beside_weights(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f"), &["cut off"]);
    assert_error(beside_weights(b"j\xff\xff\xff\xff"), &["has not stored"]);
    let only = |tensor: Vec<u8>| read_pickle(&[&b"}U\x01w"[..], &tensor, b"s"].concat());
    assert_error(only(vector(i32::MAX, 0)), &["the tensor w", "far more than its own size"]);
    assert_error(only(vector(3, 1)), &["the tensor w", "does not fit"]);
    Ok(())
}

/// `MINKOWSKI_FUZZ_ROUNDS` makes this a longer fuzzing run.
#[test]
fn damaged_weight_files_load_or_name_the_file() -> Result<()> {
    let (folder, mut rng) = (tempfile::tempdir()?, rng(0));
    let path = folder.path().join("damaged");
    let tensor = |name: &str| Ok((name.to_owned(), random(&[27, 4, 6], 1, DType::F32, &Device::Cpu)?));
    ["conv.kernel", "head.kernel"].into_iter().map(tensor).collect::<Result<Weights>>()?.write(&path)?;
    let rounds = std::env::var("MINKOWSKI_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    // The older layout has no checksum, so its damage reaches the pickle machine.
    let checkpoints = ["wrapped.pth", "crowded_legacy_2.pth", "crowded_legacy_5.pth"].map(fixture);
    for source in [&path].into_iter().chain(&checkpoints) {
        let whole = std::fs::read(source)?;
        for round in 0..rounds {
            let mut bytes = whole.clone();
            if round % 4 == 0 {
                bytes.truncate(rng.random_range(0..whole.len()));
            } else {
                (0..round % 4).for_each(|_| bytes[rng.random_range(0..whole.len().min(4000))] = rng.random());
            }
            std::fs::write(&path, &bytes)?;
            match Weights::read(&path) {
                Ok(_) => assert!(round % 4 != 0, "a cut-off file loaded"),
                Err(error) => assert!(error.to_string().contains("damaged: ")),
            }
        }
    }
    Ok(())
}
