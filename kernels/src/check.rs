//! Argument checks that every op shares.

use candle_core::{DType, Device, Error, Result, Tensor, bail};

use crate::{MAX_ROWS, Operand};

/// The type in which values of `dtype` are summed, and in which their statistics and biases are kept.
pub fn wide(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// The rows and columns of `tensor`, which must be 2-D.
pub fn matrix(op: &str, name: &str, tensor: &impl Operand) -> Result<(usize, usize)> {
    let tensor = tensor.source();
    match *tensor.dims() {
        [rows, columns] => Ok((rows, columns)),
        ref dims => bail!("{op}: {name} must be 2-D, but the shape is {dims:?}"),
    }
}

/// Requires one of the four float types.
pub fn float(op: &str, name: &str, tensor: &impl Operand) -> Result<()> {
    let tensor = tensor.source();
    match tensor.dtype() {
        DType::F32 | DType::F64 | DType::BF16 | DType::F16 => Ok(()),
        other => bail!("{op}: {name} must be f32, f64, bf16 or f16, not {}", other.as_str()),
    }
}

/// Requires exactly the type `want`.
pub fn dtype(op: &str, name: &str, tensor: &impl Operand, want: DType) -> Result<()> {
    let tensor = tensor.source();
    if tensor.dtype() != want {
        bail!("{op}: the type of {name} must be {}, not {}", want.as_str(), tensor.dtype().as_str())
    }
    Ok(())
}

/// Requires exactly the shape `want`.
pub fn shape(op: &str, name: &str, tensor: &impl Operand, want: &[usize]) -> Result<()> {
    let tensor = tensor.source();
    if tensor.dims() != want {
        bail!("{op}: the shape of {name} must be {want:?}, not {:?}", tensor.dims())
    }
    Ok(())
}

/// Requires `tensor` to be on the device `want`.
pub fn device(op: &str, name: &str, tensor: &impl Operand, want: &Device) -> Result<()> {
    same_device(op, name, tensor.source().device(), want)
}

pub(crate) fn same_device(op: &str, name: &str, device: &Device, want: &Device) -> Result<()> {
    let (got, wanted) = (device.location(), want.location());
    if got != wanted {
        bail!("{op}: the device of {name} must be {wanted:?}, not {got:?}")
    }
    if !device.same_device(want) {
        bail!("{op}: {name} and the other arguments are on two handles of {got:?}; make one Device and clone it")
    }
    Ok(())
}

/// Requires the shape, type and device of `other`.
pub fn alike(op: &str, name: &str, tensor: &impl Operand, other: &impl Operand) -> Result<()> {
    shape(op, name, tensor, other.source().dims())?;
    dtype(op, name, tensor, other.source().dtype())?;
    device(op, name, tensor, other.source().device())
}

/// Requires a tensor that a kernel can change in place.
pub fn contiguous(op: &str, name: &str, tensor: &Tensor) -> Result<()> {
    if !tensor.is_contiguous() {
        bail!("{op}: {name} is changed in place, so it must be contiguous")
    }
    Ok(())
}

/// The length of `index`, which must be a `u32` vector on the device `on`.
pub fn index(op: &str, index: &Tensor, on: &Device) -> Result<usize> {
    dtype(op, "the index", index, DType::U32)?;
    device(op, "the index", index, on)?;
    index.dims1()
}

/// The product of `factors`, which must be a count that a `u32` can index.
pub fn count(op: &str, what: &str, factors: &[usize]) -> Result<usize> {
    match factors.iter().try_fold(1usize, |product, &factor| product.checked_mul(factor)) {
        Some(count) if count <= MAX_ROWS => Ok(count),
        _ => {
            let factors: Vec<_> = factors.iter().map(usize::to_string).collect();
            bail!("{op}: {} {what} are more than the limit of {MAX_ROWS}", factors.join(" x "))
        }
    }
}

pub(crate) fn unsupported_device(device: &Device) -> Error {
    Error::msg(format!(
        "candle-minkowski has no kernels for {:?}; it runs on the CPU, and on CUDA with its `cuda` feature",
        device.location()
    ))
}
