//! Finding the first element that breaks a rule.

use std::ops::RangeInclusive;

use candle_core::{Result, Tensor, WithDType};

use crate::cpu::memory::read;
use crate::cpu::tasks::{self, TASK_ELEMENTS, vectorized};

pub(crate) fn first_fault(x: &Tensor, range: RangeInclusive<f64>, ascending: bool) -> Result<Option<usize>> {
    let (low, high) = range.into_inner();
    with_types!(x.dtype(), T => Ok(find::<T>(&read(x)?, low, high, ascending)),
        U8: u8, U32: u32, I32: i32, I64: i64, F32: f32, F64: f64)
}

fn find<T: WithDType>(values: &[T], low: f64, high: f64, ascending: bool) -> Option<usize> {
    let inside = |value: T| (value.to_f64() >= low) & (value.to_f64() <= high);
    let sound = |at: usize| inside(values[at]) && !(ascending && at > 0 && values[at] < values[at - 1]);
    let size = 4 * TASK_ELEMENTS;
    let faults = tasks::map(values.len().div_ceil(size), |task| {
        let mut part = tasks::part(task, size, values.len());
        // Without an early exit, the usual case of no fault runs on vectors.
        let all_inside = vectorized(
            #[inline(always)]
            || values[part.clone()].iter().fold(true, |all, &value| all & inside(value)),
        );
        if all_inside && !ascending { None } else { part.find(|&at| !sound(at)) }
    });
    faults.into_iter().flatten().next()
}
