//! `minkowski check`: every op and its gradients on a device, against the CPU in `f64`.

mod ops;
mod points;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use candle_minkowski::prelude::*;
use candle_minkowski::{Precision, SparseTensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use self::ops::Check;
use crate::options::Compute;

#[derive(clap::Args)]
pub struct Args {
    /// The voxels of the test scene
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(64..=10_000_000))]
    voxels: u32,
    /// Only the checks whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    #[command(flatten)]
    pub compute: Compute,
}

/// A number format, with the bound on the largest error of any element relative to the largest value of its tensor.
const FORMATS: [(&str, DType, Precision, f64); 5] = [
    ("f64", DType::F64, Precision::Native, 1e-11),
    ("f32", DType::F32, Precision::Native, 2e-5),
    ("tf32", DType::F32, Precision::Tf32, 4e-3),
    ("f16", DType::F16, Precision::Native, 4e-3),
    ("bf16", DType::BF16, Precision::Native, 3e-2),
];

pub fn run(args: Args) -> Result<()> {
    let (device, mut out) = (args.compute.device()?, std::io::stdout());
    let (mut passed, mut failed, mut digest) = (0, 0, DefaultHasher::new());
    for check in ops::CHECKS.iter().chain(points::CHECKS).filter(|check| check.name.contains(&args.only)) {
        let results = |dtype, precision, device| Trial::new(args.voxels as usize, dtype, precision, device).run(check);
        let reference = results(DType::F64, Precision::Native, &Device::Cpu)?;
        for (format, dtype, precision, bound) in FORMATS.into_iter().filter(|format| (check.takes)(format.1, format.2))
        {
            let verdict = results(dtype, precision, &device).and_then(|got| {
                let bits = |results: &[Vec<f64>]| results.concat().into_iter().map(f64::to_bits).collect::<Vec<_>>();
                ensure!(bits(&got) == bits(&results(dtype, precision, &device)?), "a second run gave other bits");
                bits(&got).hash(&mut digest);
                let error = largest_error(&got, &reference);
                ensure!(error <= bound, "the error {error:.1e} is above {bound:.0e}");
                Ok(error)
            });
            *(if verdict.is_ok() { &mut passed } else { &mut failed }) += 1;
            match verdict {
                Ok(error) => writeln!(out, "ok      {:28} {format:5} error {error:.1e}", check.name)?,
                Err(error) => writeln!(out, "FAILED  {:28} {format:5} {error:#}", check.name)?,
            }
        }
    }
    ensure!(passed + failed > 0, "no check has {:?} in its name", args.only);
    writeln!(out, "digest of all results: {:016x}\n{passed} passed, {failed} failed", digest.finish())?;
    ensure!(failed == 0, "{failed} checks failed");
    Ok(())
}

/// The worst of all tensors; infinite if their sizes differ or a value is NaN.
fn largest_error(got: &[Vec<f64>], want: &[Vec<f64>]) -> f64 {
    if !got.iter().map(Vec::len).eq(want.iter().map(Vec::len)) {
        return f64::INFINITY;
    }
    let errors = got.iter().zip(want).flat_map(|(got, want)| {
        let scale = want.iter().fold(f64::MIN_POSITIVE, |top, value| top.max(value.abs()));
        got.iter().zip(want).map(move |(got, want)| (got - want).abs() / scale)
    });
    errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
}

/// One run of a check. Its inputs are the same in every format and on every device.
struct Trial<'a> {
    voxels: usize,
    dtype: DType,
    precision: Precision,
    device: &'a Device,
    rng: ChaCha8Rng,
    variables: Vec<Var>,
    /// Results beside the output and the gradients, such as coordinates.
    extras: Vec<Vec<f64>>,
}

impl<'a> Trial<'a> {
    fn new(voxels: usize, dtype: DType, precision: Precision, device: &'a Device) -> Self {
        Self {
            voxels,
            dtype,
            precision,
            device,
            rng: ChaCha8Rng::seed_from_u64(0),
            variables: Vec::new(),
            extras: Vec::new(),
        }
    }

    /// The output, the gradient of each variable, and the extras.
    fn run(mut self, check: &Check) -> Result<Vec<Vec<f64>>> {
        let output = (check.op)(&mut self)?;
        let mut results = vec![values(&output)?];
        if output.track_op() {
            let gradients = (&output * self.constant(output.dims(), output.dtype())?)?.backward()?;
            for variable in &self.variables {
                results.push(values(gradients.get(variable).ok_or_else(|| anyhow::anyhow!("a gradient is missing"))?)?);
            }
        }
        results.append(&mut self.extras);
        Ok(results)
    }

    /// Multiples of 1/64 from -1 to 1 but not 0, which every format holds exactly.
    fn constant(&mut self, shape: &[usize], dtype: DType) -> candle_core::Result<Tensor> {
        let draw = |_| f32::from(self.rng.random_range(1..=64i8)) / if self.rng.random() { 64.0 } else { -64.0 };
        Tensor::from_iter((0..shape.iter().product()).map(draw), &Device::Cpu)?
            .reshape(shape)?
            .to_dtype(dtype)?
            .to_device(self.device)
    }

    fn variable(&mut self, shape: &[usize], dtype: DType) -> candle_core::Result<Tensor> {
        let variable = Var::from_tensor(&self.constant(shape, dtype)?)?;
        self.variables.push(variable.clone());
        Ok(variable.into_inner())
    }

    /// Points in three batch items, in a box around the origin with about three cells per point.
    fn positions(&mut self) -> candle_core::Result<Tensor> {
        let side = (self.voxels as f32).cbrt();
        let draw = |at: usize| {
            if at.is_multiple_of(4) {
                f32::from(self.rng.random_range(0..3u8) * 2)
            } else {
                self.rng.random_range(-0.5..0.5) * side
            }
        };
        Tensor::from_iter((0..4 * self.voxels).map(draw), self.device)?.reshape((self.voxels, 4))
    }

    fn coordinates(&mut self) -> candle_core::Result<Tensor> {
        self.positions()?.to_device(&Device::Cpu)?.floor()?.to_dtype(DType::I32)?.to_device(self.device)
    }

    fn sparse(&mut self, channels: usize) -> candle_core::Result<SparseTensor> {
        SparseTensor::new(self.variable(&[self.voxels, channels], self.dtype)?, &self.coordinates()?)
    }

    /// The features of a result, whose coordinates must come in the CPU's order.
    fn features(&mut self, result: SparseTensor) -> candle_core::Result<Tensor> {
        let mut hasher = DefaultHasher::new();
        result.coordinates()?.to_device(&Device::Cpu)?.to_vec2::<i32>()?.hash(&mut hasher);
        self.extras.push((0..64).map(|bit| (hasher.finish() >> bit & 1) as f64).collect());
        Ok(result.features().clone())
    }
}

fn values(tensor: &Tensor) -> candle_core::Result<Vec<f64>> {
    tensor.detach().to_device(&Device::Cpu)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}
