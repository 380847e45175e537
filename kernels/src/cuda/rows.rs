//! Moving rows and columns about.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::launch::Grid;
use super::memory::{output, output_like};
use super::ptx;
pub(crate) use super::sort::{argsort, nonzero};
use crate::View;

const TYPES: [DType; 9] =
    [DType::U8, DType::I16, DType::U32, DType::I32, DType::I64, DType::BF16, DType::F16, DType::F32, DType::F64];

/// The most elements of `x`, up to 16 bytes, that one move can take if it must divide each of `counts`.
fn unit(x: &Tensor, counts: &[usize]) -> usize {
    let all = counts.iter().fold(16 / x.dtype().size_in_bytes(), |all, count| all | count);
    1 << (all | x.layout().start_offset()).trailing_zeros()
}

pub(crate) fn copy(x: &Tensor) -> Result<Tensor> {
    let (mut shape, mut strides): (Vec<_>, Vec<_>) = x.dims().iter().zip(x.stride()).rev().unzip();
    let mut elements = 1;
    if strides.first() == Some(&1) {
        elements = unit(x, &[&shape[..1], &strides[1..]].concat());
        shape[0] /= elements;
        strides[1..].iter_mut().for_each(|stride| *stride /= elements);
    }
    let (out, len, bytes) = (output_like(x)?, x.elem_count() / elements, elements * x.dtype().size_in_bytes());
    // SAFETY: the shape and strides describe `x` in units, and `out` has `len` of them.
    unsafe { ptx::rows::copy_strided(Grid::over(len).on(x), x, bytes, x.rank(), &shape, &strides, len, &out)? };
    Ok(out)
}

pub(crate) fn cast(x: &View, dtype: DType) -> Result<Tensor> {
    let code = |dtype| TYPES.iter().position(|&known| known == dtype);
    let (Some(from), Some(to)) = (code(x.dtype()), code(dtype)) else {
        bail!("cannot convert {:?} to {dtype:?}", x.dtype())
    };
    let (out, len) = (output(x.shape(), dtype, x.device())?, x.elem_count());
    // SAFETY: both have `len` elements of the types that the codes name.
    unsafe { ptx::rows::cast(Grid::over(len).on(x), x, from, to, len, &out)? };
    Ok(out)
}

pub(crate) fn truncate(x: &Tensor) -> Result<Tensor> {
    cast(&x.into(), DType::U32)
}

pub(crate) fn gather(x: &View, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let x = &x.to_tensor()?;
    let (out, width) = (output(shape, x.dtype(), x.device())?, shape[1..].iter().product());
    let elements = unit(x, &[width]);
    let (bytes, width, len) = (elements * x.dtype().size_in_bytes(), width / elements, out.elem_count() / elements);
    // SAFETY: `out` has a row per index, and the kernel checks each against the rows of `x`.
    unsafe { ptx::rows::gather_rows(Grid::over(len).on(x), x, x.dim(0)?, index, bytes, width, len, &out)? };
    Ok(out)
}

/// [`gather`] from a contiguous vector.
pub(super) fn gather_vector(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    gather(&x.into(), index, index.dims())
}

pub(crate) fn concat_columns(parts: &[View], rows: usize, columns: usize) -> Result<Tensor> {
    let out = output((rows, columns), parts[0].dtype(), parts[0].device())?;
    parts.chunks(2).try_fold(0, |first, pair| {
        let right = pair.get(1).map(View::to_tensor).transpose()?;
        let right_width = right.as_ref().map_or(Ok(0), |right| right.dim(1))?;
        place_columns(&pair[0].to_tensor()?, (right.as_ref(), right_width), first, &out)
    })?;
    Ok(out)
}

/// `x` with zero columns appended up to a multiple of 16 bytes, and starting on such an address.
pub(super) fn padded(x: &Tensor) -> Result<Tensor> {
    let ((rows, width), chunk) = (x.dims2()?, 16 / x.dtype().size_in_bytes());
    if unit(x, &[width]) == chunk {
        return Ok(x.clone());
    }
    let out = output((rows, width.next_multiple_of(chunk)), x.dtype(), x.device())?;
    place_columns(x, (None, out.dim(1)? - width), 0, &out)?;
    Ok(out)
}

/// Copies `left`, and then so many columns of `right` or of zeros, to `out` from column `first`. Returns the next column.
fn place_columns(
    left: &Tensor,
    (right, right_width): (Option<&Tensor>, usize),
    first: usize,
    out: &Tensor,
) -> Result<usize> {
    let ((rows, width), (out_rows, out_width)) = (left.dims2()?, out.dims2()?);
    assert!(rows == out_rows && first + width + right_width <= out_width && left.dtype() == out.dtype());
    assert!(right.is_none_or(|right| right.dims() == [rows, right_width] && right.dtype() == out.dtype()));
    let elements =
        unit(left, &[width, right_width, right.map_or(0, |right| right.layout().start_offset()), first, out_width]);
    let [left_units, right_units, start, out_units] =
        [width, right_width, first, out_width].map(|count| count / elements);
    let (on, bytes) = (Grid::over(rows * (left_units + right_units)).on(out), elements * out.dtype().size_in_bytes());
    // SAFETY: the assertions.
    unsafe { ptx::rows::place_columns(on, left, left_units, &right, right_units, bytes, rows, start, out_units, out)? };
    Ok(first + width + right_width)
}

pub(crate) fn sequence(len: usize, step: usize, device: &Device) -> Result<Tensor> {
    let out = output(len, DType::U32, device)?;
    // SAFETY: `out` has `len` elements.
    unsafe { ptx::rows::sequence(Grid::over(len).on(&out), len, step, &out)? };
    Ok(out)
}
