//! Every op, with inputs for it. `minkowski check` runs these on a device, and the library's tests include this folder
//! to check each one's gradients, empty inputs and repeatability. So it imports nothing of the command's.

mod ops;
mod points;
mod transformers;
mod trial;

use candle_core::{DType, Result, Tensor};
use candle_minkowski::Precision;

pub use self::trial::Trial;

pub fn checks() -> impl Iterator<Item = &'static Check> {
    ops::CHECKS.iter().chain(transformers::CHECKS).chain(points::CHECKS)
}

pub struct Check {
    pub name: &'static str,
    /// Whether the check runs in a format.
    pub takes: fn(DType, Precision) -> bool,
    pub op: fn(&mut Trial) -> Result<Tensor>,
}

/// An op with a matrix product, which is all that TF32 changes.
const fn product(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |_, _| true, op }
}

const fn plain(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |_, precision| precision == Precision::Native, op }
}

/// Rounding flips some ReLUs of a network, and with each a whole gradient, so only `f64` has a bound.
const fn exact(name: &'static str, op: fn(&mut Trial) -> Result<Tensor>) -> Check {
    Check { name, takes: |dtype, _| dtype == DType::F64, op }
}
