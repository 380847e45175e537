//! Numbers on the host that stand for numbers in the type of the positions.

use candle_core::{DType, Result, bail};

/// `value` rounded to the float type `dtype`.
pub fn rounded(value: f64, dtype: DType) -> f64 {
    if dtype == DType::F32 { f64::from(value as f32) } else { value }
}

/// Requires a length that, like its reciprocal, is positive and finite in `dtype`.
pub fn length(op: &str, name: &str, value: f64, dtype: DType) -> Result<()> {
    if [value, value.recip()].iter().any(|&value| !(value > 0.0 && rounded(value, dtype).is_finite())) {
        bail!("{op}: {name} must be positive and finite in {}, not {value:?}", dtype.as_str())
    }
    Ok(())
}

/// The distance from 1 to the next number of the float type `dtype`.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}

/// The greatest number of the float type `dtype` that is less than `value`, which is one of them.
pub(crate) fn next_down(value: f64, dtype: DType) -> f64 {
    if dtype == DType::F32 { (value as f32).next_down().into() } else { value.next_down() }
}
