//! Finding the first element that breaks a rule.

use std::ops::RangeInclusive;

use candle_core::{DType, Result, Tensor};

use crate::cuda::launch::Grid;
use crate::cuda::memory::{read_last, zeros};
use crate::cuda::ptx;

pub(crate) fn first_fault(x: &Tensor, range: RangeInclusive<f64>, ascending: bool) -> Result<Option<usize>> {
    let len = x.elem_count();
    let from_end = zeros(1, DType::I64, x.device())?;
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::point_values::first_fault(
            Grid::over(len).on(x),
            x,
            len,
            *range.start(),
            *range.end(),
            ascending.into(),
            &from_end,
        )?
    };
    Ok(Some(read_last::<i64>(&from_end, 1)?[0] as usize).filter(|&back| back > 0).map(|back| len - back))
}
