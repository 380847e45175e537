//! Fuzzing: damaged copies of good files must be read or refused by name, and never panic.
//!
//! `MINKOWSKI_FUZZ_ROUNDS` sets the number of copies of each file, for a longer run than the usual quick one.

use std::path::Path;

use candle_minkowski_scene::{Config, Preset, Result, io};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use crate::formats::{MESH, e57, npy, npz};
use crate::support::{sample_cloud, shared};

/// One to four changes, most of them near the ends, where the headers and tables are.
fn damage(original: &[u8], rng: &mut impl Rng) -> Vec<u8> {
    const WORDS: [&[u8]; 9] =
        [b"\xff\xff\xff\xff", b"\0\0\0\0", b"\xff\xff\xff\x7f", b"4294967295", b"-1", b"0", b"1e999", b"\n", b"\""];
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..=4) {
        let Some(last) = bytes.len().checked_sub(1) else { break };
        let at = match rng.random_range(0..5) {
            0 | 1 => rng.random_range(0..=last),
            2 => last - rng.random_range(0..=last.min(100)),
            _ => rng.random_range(0..=last.min(600)),
        };
        let word = WORDS[rng.random_range(0..WORDS.len())];
        let end = (at + word.len()).min(bytes.len());
        match rng.random_range(0..10) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..=at, word.iter().copied())),
            3..6 => drop(bytes.splice(at..end, word.iter().copied())),
            6..8 => bytes[at] ^= 1 << rng.random_range(0..8),
            _ => bytes[at] = rng.random(),
        }
    }
    bytes
}

/// Feeds `open` the original, which it must accept, and then damaged copies.
pub fn fuzz<T>(name: &str, original: &[u8], open: impl Fn(&Path) -> Result<T>) -> Result<()> {
    let rounds = std::env::var("MINKOWSKI_FUZZ_ROUNDS").map_or(40, |rounds| rounds.parse().expect("a number"));
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(name);
    std::fs::write(&path, original)?;
    open(&path)?;
    for round in 0..rounds {
        std::fs::write(&path, damage(original, &mut ChaCha8Rng::seed_from_u64(round)))?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| open(&path)));
        if let Err(error) = outcome.unwrap_or_else(|_| panic!("{name} panicked in round {round}")) {
            assert!(error.to_string().contains(name), "round {round}: `{error}` does not name {name}");
        }
    }
    Ok(())
}

#[test]
fn point_files_of_our_own() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["a.las", "a.laz", "a.ply", "a.pcd", "a.csv"] {
        io::write(folder.path().join(name), &sample_cloud()?)?;
        fuzz(name, &std::fs::read(folder.path().join(name))?, |path| io::read(path))?;
    }
    let table = npy("'<f4'", true, "(5, 4)", &[1; 80]);
    let structured = npy("[('x', '<f4'), ('y', '>i2'), ('z', '|u1'), ('n', '|u1', (3,))]", false, "(2,)", &[1; 20]);
    for (name, bytes) in [
        ("a.npy", table),
        ("b.npy", structured),
        ("a.npz", npz()),
        ("a.e57", e57()),
        ("a.bin", vec![1; 64]),
        ("mesh.ply", MESH.into()),
    ] {
        fuzz(name, &bytes, |path| io::read(path))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn point_files_in_the_real_data() -> Result<()> {
    let folder = shared("formats");
    for entry in folder.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().into_string().unwrap()))?;
        if path.metadata()?.len() < 70_000 && !name.ends_with(".json") && !name.ends_with(".label") {
            fuzz(&name, &std::fs::read(path)?, |path| io::read(path))?;
        }
    }
    Ok(())
}

#[test]
fn configs() -> Result<()> {
    fuzz("config.toml", Preset::Aerial.toml().as_bytes(), |path| Config::read(path))
}

#[test]
fn a_binary_file_that_is_cut_off_anywhere_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["a.las", "a.laz", "a.ply", "a.pcd"] {
        let path = folder.path().join(name);
        io::write(&path, &sample_cloud()?)?;
        let whole = std::fs::read(&path)?;
        for length in (0..whole.len()).step_by(37) {
            std::fs::write(&path, &whole[..length])?;
            assert!(io::read(&path).is_err(), "{length} of {} bytes of {name} were accepted", whole.len());
        }
    }
    Ok(())
}
