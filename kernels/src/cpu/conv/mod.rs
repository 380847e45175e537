//! Convolution on the CPU.
//!
//! One register-tiled [`microkernel`] does every product. [`forward`] runs it per tile of output rows on input rows
//! that it reads in place, and [`gradient`] on packed chunks of pairs. A [`format`] says what a 32-bit word of an
//! operand holds, and each instruction set supplies a few operations per format.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod format;
mod forward;
mod gradient;
mod int8;
mod microkernel;
mod pairs;
mod portable;
mod product;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::borrow::Cow;

use candle_core::{DType, Result, Tensor};
use half::{bf16, f16};

use self::format::{Bf16Pairs, Format, Plain};
use self::forward::{PackedWeights, Rows};
pub use self::int8::Int8Weights;
use self::microkernel::Microkernel;
pub(crate) use self::pairs::{BLOCK_ROWS, BlockPairs, Pair, PairLists};
pub(crate) use self::product::{Left, Multiplier};
use super::float::{Float, Real};
use super::memory::{fill_rows, read};
use crate::conv::Weights;
use crate::norm::Epilogue;
use crate::rows::cast;

#[cfg(target_arch = "aarch64")]
use self::aarch64::native;
#[cfg(target_arch = "x86_64")]
use self::x86_64::native;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn native() -> Native {
    Native::default()
}

/// The microkernels that this CPU has instructions for, fastest first.
#[derive(Default)]
struct Native {
    f32: Vec<Microkernel<Plain<f32>>>,
    bf16: Vec<Microkernel<Bf16Pairs>>,
    i16: Vec<Microkernel<format::I16Pairs>>,
    i8: Vec<Microkernel<format::I8Quads>>,
}

fn best_f32() -> Microkernel<Plain<f32>> {
    native().f32.first().copied().unwrap_or(portable::kernel::<_, 4, 2>())
}

fn best_f64() -> Microkernel<Plain<f64>> {
    portable::kernel::<_, 2, 2>()
}

pub(crate) fn instruction_set() -> &'static str {
    best_f32().name
}

pub(crate) fn convolve(pairs: &PairLists, x: &Tensor, weights: Weights, epilogue: &Epilogue) -> Result<Tensor> {
    match (x.dtype(), native().bf16.first()) {
        (DType::F64, _) => convolve_plain::<f64, f64>(best_f64(), pairs, x, weights, epilogue),
        (DType::BF16, Some(&kernel)) => convolve_bf16(kernel, pairs, x, weights, epilogue),
        (DType::BF16, None) => convolve_plain::<f32, bf16>(best_f32(), pairs, x, weights, epilogue),
        (DType::F16, _) => convolve_plain::<f32, f16>(best_f32(), pairs, x, weights, epilogue),
        _ => convolve_plain::<f32, f32>(best_f32(), pairs, x, weights, epilogue),
    }
}

/// Features of type `T` through a kernel for its wide type `R`.
fn convolve_plain<R: Real, T: Float<Wide = R>>(
    kernel: Microkernel<Plain<R>>,
    pairs: &PairLists,
    x: &Tensor,
    weights: Weights,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (packed, x) = (pack::<_, T>(kernel, weights)?, cast(x, R::DTYPE)?);
    let rows = Rows { words: &read::<R>(&x)?, stride: x.dim(1)? };
    forward::convolve::<_, T>(pairs, rows, &packed, None, epilogue)
}

fn convolve_bf16(
    kernel: Microkernel<Bf16Pairs>,
    pairs: &PairLists,
    x: &Tensor,
    weights: Weights,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ((rows, channels), x) = (x.dims2()?, &*read::<bf16>(x)?);
    let even = if channels % 2 == 0 {
        Cow::Borrowed(x)
    } else {
        fill_rows(rows, channels + 1, |at, out| out[..channels].copy_from_slice(&x[at * channels..][..channels]))?
            .into()
    };
    let rows = Rows { words: even.as_chunks().0, stride: channels.div_ceil(2) };
    forward::convolve::<_, bf16>(pairs, rows, &pack::<_, bf16>(kernel, weights)?, None, epilogue)
}

/// Packs weights that are stored as `T` or as its wide type.
fn pack<F: Format, T: Float<Wide = F::Sum>>(kernel: Microkernel<F>, weights: Weights) -> Result<PackedWeights<F>> {
    if weights.tensor.dtype() == T::DTYPE {
        PackedWeights::new::<T>(kernel, weights)
    } else {
        PackedWeights::new::<F::Sum>(kernel, weights)
    }
}

pub(crate) fn weight_gradient(pairs: &PairLists, x: &Tensor, upstream: &Tensor) -> Result<Tensor> {
    match (x.dtype(), native().bf16.first()) {
        (DType::F64, _) => gradient::weight_gradient::<_, f64>(best_f64(), pairs, x, upstream),
        (DType::BF16, Some(&kernel)) => gradient::weight_gradient::<_, bf16>(kernel, pairs, x, upstream),
        (DType::BF16, None) => gradient::weight_gradient::<_, bf16>(best_f32(), pairs, x, upstream),
        (DType::F16, _) => gradient::weight_gradient::<_, f16>(best_f32(), pairs, x, upstream),
        _ => gradient::weight_gradient::<_, f32>(best_f32(), pairs, x, upstream),
    }
}
