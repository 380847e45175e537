//! `minkowski check`: every op and its gradients on a device, against the CPU in `f64`.

mod catalogue;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use anyhow::{Result, ensure};
use candle_core::{DType, Device};
use candle_minkowski::Precision;

use self::catalogue::Trial;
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
    for check in catalogue::checks().filter(|check| check.name.contains(&args.only)) {
        let results = |dtype, precision, device| Trial::new(args.voxels as usize, dtype, precision, device).run(check);
        let reference = results(DType::F64, Precision::Native, &Device::Cpu)?;
        for (format, dtype, precision, bound) in FORMATS.into_iter().filter(|format| (check.takes)(format.1, format.2))
        {
            let verdict = results(dtype, precision, &device).map_err(anyhow::Error::from).and_then(|got| {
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
