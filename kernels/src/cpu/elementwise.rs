//! Arithmetic on one element at a time.

use candle_core::{Result, Tensor, WithDType};

use super::float::{Float, leak};
use super::memory::{fill_elements, fill_rows, read, read_some, row, tensor};
use crate::View;
use crate::types::elementwise::Operator;

pub(crate) fn combine(a: &View, op: Operator, b: &View, b_rows: Option<&Tensor>, rows: usize) -> Result<Tensor> {
    #[inline(always)]
    fn update<T: Float>(out: &mut [T], right: &[T], op: impl Fn(T::Wide, T::Wide) -> T::Wide) {
        out.iter_mut().zip(right).for_each(|(out, right)| *out = T::narrow(op(out.widen(), right.widen())));
    }
    let (width, b_rows) = (a.dim(1)?, read_some::<u32>(b_rows)?);
    let b_rows = b_rows.as_deref();
    with_float!(a.dtype(), T => {
        let (a, b) = (&*read::<T>(a)?, &*read::<T>(b)?);
        let combined = fill_rows(rows, width, #[inline(always)] |at, out| {
            if let Some(left) = row(a, at, width) {
                out.copy_from_slice(left);
            }
            let Some(right) = row(b, b_rows.map_or(at, |rows| rows[at] as usize), width) else { return };
            match op {
                Operator::Add => update(out, right, |a, b| a + b),
                Operator::Sub => update(out, right, |a, b| a - b),
                Operator::Mul => update(out, right, |a, b| a * b),
                Operator::Div => update(out, right, |a, b| a / b),
            }
        })?;
        tensor(combined, (rows, width))
    })
}

pub(crate) fn rectifier_gradient(gradient: &View, output: &View, slope: f64) -> Result<Tensor> {
    with_float!(output.dtype(), T => {
        let (gradients, outputs) = (&*read::<T>(gradient)?, &*read::<T>(output)?);
        let slope = WithDType::from_f64(slope);
        let passed = fill_elements(outputs.len(), |range, out| {
            for ((out, &gradient), &output) in out.iter_mut().zip(&gradients[range.clone()]).zip(&outputs[range]) {
                *out = <T as Float>::narrow(leak(Float::widen(output) > 0.0, Float::widen(gradient), slope));
            }
        })?;
        tensor(passed, output.shape())
    })
}

pub(crate) fn dropout(x: &View, run: usize, threshold: u64, scale: f64, seed: u64) -> Result<Tensor> {
    with_float!(x.dtype(), T => {
        let (source, scale) = (&*read::<T>(x)?, <T as Float>::Wide::from_f64(scale));
        let kept = fill_elements(source.len(), |range, out| {
            for number in (range.start / run..range.end.div_ceil(run)).filter(|&at| split_mix(seed, at as u64) >> 32 >= threshold) {
                for at in range.start.max(number * run)..range.end.min((number + 1) * run) {
                    out[at - range.start] = <T as Float>::narrow(Float::widen(source[at]) * scale);
                }
            }
        })?;
        tensor(kept, x.shape())
    })
}

/// Output `index` of the SplitMix64 generator. `elementwise.cu` has the same function.
fn split_mix(seed: u64, index: u64) -> u64 {
    let state = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
