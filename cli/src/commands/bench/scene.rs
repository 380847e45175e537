//! The coordinates that a benchmark runs on.

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Tensor};

const MAX_SYNTHETIC: usize = 1 << 30;

/// `i32 [N, 4]` coordinates in the order of the file, or of a rolling surface.
pub fn load(scene: &str) -> Result<Tensor> {
    let voxels = match scene.split_once(':') {
        Some(("synthetic", voxels)) => {
            voxels.parse().with_context(|| format!("{voxels:?} is not a number of voxels"))?
        }
        _ if scene == "synthetic" => 100_000,
        _ => return read(scene).with_context(|| scene.to_owned()),
    };
    ensure!(voxels <= MAX_SYNTHETIC, "a synthetic scene has at most {MAX_SYNTHETIC} voxels");
    let side = voxels.isqrt() as i32;
    let height =
        |x: i32, y: i32| (9.0 * (f64::from(x) / 17.0).sin() + 7.0 * (f64::from(y) / 13.0).cos()).floor() as i32;
    let rows = (0..side).flat_map(|x| (0..side).flat_map(move |y| [0, x, y, height(x, y)]));
    Ok(Tensor::from_vec(rows.collect(), ((side * side) as usize, 4), &Device::Cpu)?)
}

/// The coordinates, moved by multiples of 16 so that the least on each axis is from 0 to 15.
pub fn not_negative(coordinates: &Tensor) -> Result<Tensor> {
    let mut rows = coordinates.to_device(&Device::Cpu)?.to_vec2::<i32>()?;
    for axis in 1..4 {
        let corner = rows.iter().map(|row| row[axis] & !15).min().unwrap_or(0);
        rows.iter_mut().for_each(|row| row[axis] = row[axis].saturating_sub(corner));
    }
    Ok(Tensor::from_vec(rows.concat(), coordinates.shape(), coordinates.device())?)
}

fn read(path: &str) -> Result<Tensor> {
    match candle_core::safetensors::load(path, &Device::Cpu)?.remove("coords") {
        Some(coordinates) if coordinates.dtype() == DType::I32 && matches!(coordinates.dims(), [_, 4]) => {
            Ok(coordinates)
        }
        Some(other) => bail!("`coords` must be i32 [N, 4], not {:?} {:?}", other.dtype(), other.dims()),
        None => bail!("there is no tensor `coords`"),
    }
}
