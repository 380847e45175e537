//! The point ops against brute force and finite differences, and on bad and degenerate input, on each device.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod conv;
mod hash_table;
mod layers;
mod lists;
mod overwriting;
mod sampling;
mod search;
mod voxels;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::points::Points;
use proptest::test_runner::Config;

/// Fewer cases where each also runs on a GPU, which may be a simulated one.
fn cases(on_cpu: u32) -> Config {
    Config {
        cases: if cfg!(feature = "cuda") { on_cpu / 8 } else { on_cpu },
        failure_persistence: None,
        ..Config::default()
    }
}

fn positions(rows: &[[f64; 3]], dtype: DType, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(rows.as_flattened(), (rows.len(), 3), &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

/// Uniform in the cube from -1 to 1.
fn random_points(len: usize, seed: u64, dtype: DType, device: &Device) -> Result<Points> {
    Points::new(&common::random(&[len, 3], seed, dtype, device)?)
}

fn on_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a thread pool").install(work)
}
