//! Checks of a tensor's contents. They run where the tensor is, and only the verdict comes back.

use std::ops::RangeInclusive;

use candle_core::{DType, Result, Tensor, bail};

use crate::rows::{cast, copy, packed};
pub use crate::types::points::rounding::{length, rounded};

/// Requires `f32` or `f64`.
pub fn real(op: &str, name: &str, tensor: &Tensor) -> Result<()> {
    match tensor.dtype() {
        DType::F32 | DType::F64 => Ok(()),
        other => bail!("{op}: {name} must be f32 or f64, not {}", other.as_str()),
    }
}

/// Requires a tensor that autograd does not track, so that no gradient is dropped without a word.
pub fn constant(op: &str, name: &str, tensor: &Tensor) -> Result<()> {
    if tensor.track_op() {
        bail!("{op}: there is no gradient for {name}; call `detach` to make that explicit")
    }
    Ok(())
}

/// Requires finite `f32` or `f64` values.
pub fn finite(op: &str, name: &str, tensor: &Tensor) -> Result<()> {
    within(op, name, tensor, f64::MIN..=f64::MAX, "finite")
}

/// Requires finite `f32` or `f64` values above zero.
pub fn positive(op: &str, name: &str, tensor: &Tensor) -> Result<()> {
    within(op, name, tensor, 0f64.next_up()..=f64::MAX, "positive and finite")
}

/// Requires `f32` or `f64` values in `range`, which the error calls `wanted`.
pub fn within(op: &str, name: &str, tensor: &Tensor, range: RangeInclusive<f64>, wanted: &str) -> Result<()> {
    real(op, name, tensor)?;
    match first_fault(tensor, range, false)? {
        Some((at, value)) => bail!("{op}: {name} must be {wanted}, but element {at:?} is {value}"),
        None => Ok(()),
    }
}

/// A `u32` copy of a vector of integers from 0 up to but without `end`.
pub fn indices(op: &str, name: &str, tensor: &Tensor, end: usize) -> Result<Tensor> {
    integer_vector(op, name, tensor)?;
    match first_fault(tensor, 0.0..=end.min(crate::MAX_ROWS) as f64 - 1.0, false)? {
        Some((at, value)) => bail!("{op}: {name} must be in 0..{end}, but element {at:?} is {value}"),
        None => copy_as(tensor, DType::U32),
    }
}

/// A `u32` copy of a vector of integers that rises from 0 to `total` and never falls.
pub fn row_splits(op: &str, name: &str, tensor: &Tensor, total: usize) -> Result<Tensor> {
    let Some(last) = integer_vector(op, name, tensor)?.checked_sub(1) else {
        bail!("{op}: {name} must start with 0, but are empty")
    };
    let total = crate::check::count(op, "entries", &[total])? as f64;
    if let Some((_, value)) = first_fault(&tensor.narrow(0, 0, 1)?, 0.0..=0.0, false)? {
        bail!("{op}: {name} must start with 0, not {value}")
    }
    if let Some((_, value)) = first_fault(&tensor.narrow(0, last, 1)?, total..=total, false)? {
        bail!("{op}: {name} must end with {total}, not {value}")
    }
    if let Some((at, value)) = first_fault(tensor, 0.0..=total, true)? {
        bail!("{op}: {name} must go from 0 to {total} and never decrease, but element {at:?} is {value}")
    }
    copy_as(tensor, DType::U32)
}

/// `tensor` as `dtype`, in memory of its own.
pub fn copy_as(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { copy(tensor) } else { cast(tensor, dtype) }
}

fn integer_vector(op: &str, name: &str, tensor: &Tensor) -> Result<usize> {
    match (tensor.dtype(), tensor.dims()) {
        (DType::U8 | DType::U32 | DType::I32 | DType::I64, &[len]) => Ok(len),
        (dtype, dims) => bail!("{op}: {name} must be a u8, u32, i32 or i64 vector, not {} {dims:?}", dtype.as_str()),
    }
}

/// The position and value of the first element that is outside `range` or, if `ascending`, below the one before it.
pub(crate) fn first_fault(
    tensor: &Tensor,
    range: RangeInclusive<f64>,
    ascending: bool,
) -> Result<Option<(Vec<usize>, f64)>> {
    let flat = packed(tensor)?.flatten_all()?;
    let Some(mut at) = on_device!(flat.device(), points::values::first_fault(&flat, range, ascending))? else {
        return Ok(None);
    };
    let value = cast(&flat.narrow(0, at, 1)?, DType::F64)?.to_vec1::<f64>()?[0];
    let mut position = tensor.dims().to_vec();
    position.iter_mut().rev().for_each(|len| (at, *len) = (at / *len, at % *len));
    Ok(Some((position, value)))
}
