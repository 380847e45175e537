//! Convolution on the CPU.
//!
//! One register-tiled [`microkernel`] does every product. [`forward`] runs it per tile of output rows on input rows
//! that it reads in place, and [`gradient`] on packed chunks of pairs. A [`format`] says what a 32-bit word of an
//! operand holds, and each instruction set supplies a few operations per format.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod choice;
mod format;
mod forward;
mod gradient;
mod int8;
mod microkernel;
mod pack;
mod packed;
mod pairs;
mod portable;
mod product;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use candle_core::{DType, Result};
use half::{bf16, f16};

pub(crate) use self::choice::Microkernels;
pub(crate) use self::int8::MAX_CHANNELS as MAX_INT8_CHANNELS;
pub(crate) use self::packed::{Kind, Packed};
pub(crate) use self::pairs::{BLOCK_ROWS, BlockPairs, Pair, PairLists};
pub(crate) use self::product::{Left, Multiplier};
use super::context::Context;
use crate::{Out, View};

pub(crate) fn instruction_set() -> &'static str {
    Microkernels::default().f32.name
}

pub(crate) fn weight_gradient<'a>(
    context: &Context,
    pairs: &PairLists,
    x: &View,
    upstream: &View,
    out: Out<'a>,
) -> Result<View<'a>> {
    let kernels = &context.kernels;
    match (x.dtype(), kernels.bf16) {
        (DType::F64, _) => gradient::weight_gradient::<_, f64>(kernels.f64, pairs, x, upstream, out),
        (DType::BF16, Some(kernel)) => gradient::weight_gradient::<_, bf16>(kernel, pairs, x, upstream, out),
        (DType::BF16, None) => gradient::weight_gradient::<_, bf16>(kernels.f32, pairs, x, upstream, out),
        (DType::F16, _) => gradient::weight_gradient::<_, f16>(kernels.f32, pairs, x, upstream, out),
        _ => gradient::weight_gradient::<_, f32>(kernels.f32, pairs, x, upstream, out),
    }
}
