//! Convolution on the CPU.
//!
//! [`forward`] and [`gradient`] cut the work into tasks, and a [`kernel`] does each with its own tiles, packing and
//! scratch: in vector [`registers`], or on a matrix unit. A [`format`] says what a word of an operand holds, and
//! [`choice`] which kernel serves it.

mod ahead;
mod choice;
mod format;
mod forward;
mod gradient;
mod int8;
mod interleave;
mod kernel;
mod pack;
mod packed;
mod pairs;
mod registers;
mod sink;
#[cfg(test)]
mod tests;
#[cfg(any(test, target_arch = "x86_64"))]
mod tiles;

use candle_core::{DType, Result};

pub(crate) use self::choice::Microkernels;
pub(crate) use self::format::{Format, Plain};
pub(crate) use self::int8::MAX_CHANNELS as MAX_INT8_CHANNELS;
use self::kernel::Microkernel;
pub(crate) use self::packed::{Kind, Packed};
pub(crate) use self::pairs::{BLOCK_ROWS, BlockPairs, Pair, PairLists};
pub(crate) use self::registers::{Dense, Left, Multiplier};
use super::context::Context;
use super::rows::cast;
use crate::{Out, View};

pub(crate) fn instruction_set() -> &'static str {
    Microkernels::default().f32.forward.name()
}

pub(crate) fn weight_gradient<'a>(
    context: &Context,
    pairs: &PairLists,
    x: &View,
    upstream: &View,
    out: Out<'a>,
) -> Result<View<'a>> {
    let Context { kernels, scratch } = context;
    match x.dtype() {
        DType::F32 => gradient::weight_gradient(&*kernels.f32.gradient, scratch, pairs, x, upstream, out),
        DType::F64 => gradient::weight_gradient(&*kernels.f64.gradient, scratch, pairs, x, upstream, out),
        DType::BF16 if !kernels.narrow().bf16_gradient.is_empty() => {
            gradient::weight_gradient(&*kernels.narrow().bf16_gradient[0], scratch, pairs, x, upstream, out)
        }
        _ => {
            let wide = |narrow| cast(narrow, DType::F32).map(View::temporary);
            weight_gradient(context, pairs, &wide(x)?, &wide(upstream)?, out)
        }
    }
}
