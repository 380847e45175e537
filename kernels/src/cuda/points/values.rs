//! Finding the first element that breaks a rule.

use std::ops::RangeInclusive;

use candle_core::{DType, Result, Tensor};

use crate::cuda::launch::{Grid, Module, read_last, typed};

const VALUES: Module = module!("point_values");

pub(crate) fn first_fault(x: &Tensor, range: RangeInclusive<f64>, ascending: bool) -> Result<Option<usize>> {
    let (len, name) = (x.elem_count(), typed("first_fault", x.dtype()));
    let from_end = Tensor::zeros(1, DType::I64, x.device())?;
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        VALUES.launch(
            &name,
            x.device(),
            Grid::over(len),
            &[x, &len, range.start(), range.end(), &ascending, &from_end],
        )?
    };
    Ok(Some(read_last::<i64>(&from_end, 1)?[0] as usize).filter(|&back| back > 0).map(|back| len - back))
}
