//! Moving rows and columns about, for tensors of any type.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::types::view::Source;
use crate::{Operand, View, check};

/// `tensor` in row-major order and outside the graph. Copies only if it must.
pub fn packed(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_contiguous() { Ok(tensor.detach()) } else { copy(tensor) }
}

/// [`packed`] for any operand.
pub(crate) fn packed_view(x: &impl Operand) -> Result<View<'_>> {
    x.source().view().packed()
}

impl View<'_> {
    /// The elements in row-major order. Copies only if it must.
    pub fn packed(&self) -> Result<Self> {
        match self.source() {
            Source::Tensor(tensor) if !tensor.is_contiguous() => copy(tensor).map(Self::temporary),
            _ => Ok(self.clone()),
        }
    }

    /// The elements in row-major order as `dtype`. Copies only if it must.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let packed = self.packed()?;
        if self.dtype() == dtype {
            Ok(packed)
        } else {
            on_device!(self.device(), rows::cast(&packed, dtype)).map(Self::from)
        }
    }
}

/// A row-major copy. Unlike candle's, it also takes `i32` on a GPU.
pub fn copy(tensor: &Tensor) -> Result<Tensor> {
    on_device!(tensor.device(), rows::copy(&tensor.detach()))
}

/// `tensor` on `device`, in row-major order.
pub fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    let tensor = packed(tensor)?;
    match (tensor.device(), device) {
        (from, to) if from.same_device(to) => Ok(tensor),
        _ => tensor.to_device(&Device::Cpu)?.to_device(device),
    }
}

/// `tensor` in row-major order as `dtype`. Copies only if it must.
pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    View::from(tensor).cast(dtype)?.to_tensor()
}

/// `out[i] = x[index[i]]` along the first axis, or zeros where `x` has no such row.
pub fn gather(x: &impl Operand, index: &Tensor) -> Result<Tensor> {
    let x = packed_view(x)?;
    let rows = check::index("gather", index, x.device())?;
    let mut shape = x.dims().to_vec();
    let Some(first) = shape.first_mut() else { bail!("gather: a scalar has no rows") };
    *first = rows;
    on_device!(x.device(), rows::gather(&x, &packed(index)?, &shape))
}

/// Puts matrices with equally many rows side by side.
pub fn concat_columns(parts: &[impl Operand]) -> Result<Tensor> {
    let parts = parts.iter().map(packed_view).collect::<Result<Vec<_>>>()?;
    let Some(first) = parts.first() else { bail!("concatenate: there are no tensors") };
    let (rows, _) = check::matrix("concatenate", "each tensor", first)?;
    let mut columns = 0;
    for part in &parts {
        let (_, width) = check::matrix("concatenate", "each tensor", part)?;
        check::shape("concatenate", "each tensor", part, &[rows, width])?;
        check::dtype("concatenate", "each tensor", part, first.dtype())?;
        check::device("concatenate", "each tensor", part, first.device())?;
        columns += width;
    }
    on_device!(first.device(), rows::concat_columns(&parts, rows, columns))
}

/// Puts matrices with equally many columns one below the other.
pub fn concat_rows(parts: &[impl Operand]) -> Result<Tensor> {
    let Some(first) = parts.first() else { bail!("concatenate: there are no tensors") };
    let (_, columns) = check::matrix("concatenate", "each tensor", first)?;
    let (mut rows, mut flat) = (0, Vec::new());
    for part in parts {
        let (height, _) = check::matrix("concatenate", "each tensor", part)?;
        check::shape("concatenate", "each tensor", part, &[height, columns])?;
        flat.push(packed_view(part)?.reshape((1, height * columns))?);
        rows += height;
    }
    concat_columns(&flat)?.reshape((rows, columns))
}

/// The positions, ascending, at which a `u8` vector is not zero.
pub fn nonzero(mask: &Tensor) -> Result<Tensor> {
    check::dtype("nonzero", "the mask", mask, DType::U8)?;
    check::count("nonzero", "entries", &[mask.dims1()?])?;
    on_device!(mask.device(), rows::nonzero(&packed(mask)?))
}

/// The positions, ascending, at which a comparison of a vector holds. candle cannot compare no elements on a GPU.
pub fn positions_of(values: &Tensor, compare: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if values.elem_count() == 0 { Tensor::zeros(0, DType::U32, values.device()) } else { nonzero(&compare(values)?) }
}

/// `0, step, 2 * step, ...` as a `u32` vector of `len` entries.
pub fn sequence(len: usize, step: usize, device: &Device) -> Result<Tensor> {
    check::count("sequence", "entries", &[len.saturating_sub(1), step])?;
    on_device!(device, rows::sequence(len, step, device))
}

/// The positions of a `u32` vector in ascending order of its values; equal values keep their order.
pub fn argsort(keys: &Tensor) -> Result<Tensor> {
    check::count("argsort", "keys", &[check::index("argsort", keys, keys.device())?])?;
    on_device!(keys.device(), rows::argsort(&packed(keys)?))
}
