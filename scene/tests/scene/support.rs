//! What several test modules need.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_minkowski_scene::{Config, Event, Field, FileOptions, Model, PointCloud, Result, Segmenter, io, synthetic};

/// A folder of real data, which is not part of the repository.
pub fn shared(folder: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let path = std::env::var_os("MINKOWSKI_SHARED").map_or_else(beside, PathBuf::from).join("data").join(folder);
    assert!(path.is_dir(), "there is no {}", path.display());
    path
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Reads bytes as if they were a file of that name.
pub fn read_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<PointCloud> {
    read_columns(name, bytes, &[])
}

pub fn read_columns(name: &str, bytes: impl AsRef<[u8]>, columns: &[&str]) -> Result<PointCloud> {
    let (folder, mut options) = (tempfile::tempdir()?, io::ReadOptions::default());
    options.columns = columns.iter().map(|&name| name.into()).collect();
    std::fs::write(folder.path().join(name), bytes)?;
    io::read_with(folder.path().join(name), &options)
}

/// The bytes of a cloud as a file of that name.
pub fn written(name: &str, cloud: &PointCloud) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    io::write(folder.path().join(name), cloud)?;
    Ok(std::fs::read(folder.path().join(name))?)
}

/// The stored model, which needs nothing but positions.
pub fn tiny() -> Result<Segmenter> {
    Segmenter::new(&Model::read(fixture("model.safetensors"))?, DType::F32, &Device::Cpu)
}

/// The bytes of the labelled copy of a file, with its confidence, and the notes on it.
pub fn labelled(input: &str, bytes: impl AsRef<[u8]>, output: &str) -> Result<(Vec<u8>, String)> {
    let (folder, mut options) = (tempfile::tempdir()?, FileOptions::default());
    let [input, output] = [input, output].map(|name| folder.path().join(name));
    std::fs::write(&input, bytes)?;
    options.confidence = true;
    let (cloud, _) = tiny()?.segment_file(input, &output, &options, |_, _| ControlFlow::Continue(()))?;
    Ok((std::fs::read(output)?, cloud.notes().join("\n")))
}

pub fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

pub fn values(cloud: &PointCloud, name: &str) -> Vec<f64> {
    cloud.field(name).unwrap_or_else(|| panic!("no field {name}")).values().collect()
}

/// A few points at survey coordinates, with fields of many types.
pub fn sample_cloud() -> Result<PointCloud> {
    let rows = || 0..40u8;
    let position = |k: f64| [770_500.125 + k, 6_277_550.5 - 0.25 * k, 20.0 + (k * k) % 7.0];
    let mut cloud = PointCloud::new(rows().map(|k| position(k.into())).collect())?;
    cloud.set_field(Field::new("intensity", rows().map(|k| u16::from(k) * 1000)))?;
    cloud.set_field(Field::new("classification", rows().map(|k| k % 7)))?;
    cloud.set_field(Field::new("return_number", rows().map(|k| 1 + k % 3)))?;
    cloud.set_field(Field::new("red", rows()))?;
    cloud.set_field(Field::new("gps_time", rows().map(|k| 3e8 + f64::from(k) / 3.0)))?;
    cloud.set_field(Field::new("user_data", rows().map(|k| -i32::from(k))))?;
    cloud.set_field(Field::new("slope", rows().map(|k| f32::from(k) / 8.0)))?;
    Ok(cloud)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().unwrap_or_else(|| panic!("expected an error about {expected:?}")).to_string();
    assert!(message.contains(expected), "{message:?} does not mention {expected:?}");
}

/// The smallest stock network, on a few small crops.
pub fn tiny_config(steps: usize) -> Config {
    let changes = "
        network = { point_channels = 4, stem_channels = 2, planes = [2, 2, 2, 2, 2, 2, 2, 2] }
        training = { batch = 2, crop_size = 18.0, crop_points = 600, checkpoint_every = 2 }";
    let mut config = synthetic::config().merged_with(changes).unwrap();
    config.training.steps = steps;
    config
}

pub fn quietly(_: Event) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

pub fn stop_after(last: usize) -> impl FnMut(Event) -> ControlFlow<()> {
    move |event| match event {
        Event::Step(step) if step.step == last => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    }
}

/// Every weight, in the order of their names.
pub fn flat_weights(model: &Model) -> Vec<f32> {
    let values = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>();
    model.weights().iter().flat_map(|(_, tensor)| values(tensor).unwrap()).collect()
}
