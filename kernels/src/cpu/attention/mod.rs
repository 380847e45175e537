//! Attention within patches. A task is one head of one patch.
//!
//! A tile of queries lies across the lanes, and goes through the keys a block at a time. So the softmax needs no sum
//! across lanes, and a block's scores never leave the L1 cache.

mod backward;
mod forward;
mod operands;
#[cfg(test)]
pub(crate) mod tests;

use candle_core::{DType, Result, Tensor};
use half::{bf16, f16};

use super::conv::Microkernels;
use crate::View;
use crate::types::curves::{Attended, Heads};

pub(crate) fn forward(heads: &Heads) -> Result<Attended> {
    let kernels = Microkernels::default();
    match heads.qkv.dtype() {
        DType::F64 => forward::run::<_, f64>(kernels.dense_f64(), heads),
        DType::F32 => forward::run::<_, f32>(kernels.dense_f32(), heads),
        DType::F16 => forward::run::<_, f16>(kernels.dense_f32(), heads),
        _ => match kernels.dense_bf16() {
            Some(kernel) => forward::run::<_, bf16>(kernel, heads),
            None => forward::run::<_, bf16>(kernels.dense_f32(), heads),
        },
    }
}

pub(crate) fn backward(heads: &Heads, attended: &Attended, gradient: &View) -> Result<(Tensor, Option<Tensor>)> {
    let kernels = Microkernels::default();
    match heads.qkv.dtype() {
        DType::F64 => backward::run::<_, f64>(kernels.dense_f64(), heads, attended, gradient),
        narrow => with_types!(narrow, T => backward::run::<_, T>(kernels.dense_f32(), heads, attended, gradient),
            F32: f32, BF16: bf16, F16: f16),
    }
}
