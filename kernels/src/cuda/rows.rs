//! Moving rows and columns about.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::launch::{Grid, Module, Numbers, output, output_like};
pub(crate) use super::sort::{argsort, nonzero};
use crate::View;

const ROWS: Module = module!("rows");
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
    let (shape, strides) = (Numbers::new(shape)?, Numbers::new(strides)?);
    // SAFETY: the shape and strides describe `x` in units, and `out` has `len` of them.
    unsafe {
        ROWS.launch("copy_strided", x.device(), Grid::over(len), &[x, &bytes, &x.rank(), &shape, &strides, &len, &out])?
    };
    Ok(out)
}

pub(crate) fn cast(x: &View, dtype: DType) -> Result<Tensor> {
    let code = |dtype| TYPES.iter().position(|&known| known == dtype);
    let (Some(from), Some(to)) = (code(x.dtype()), code(dtype)) else {
        bail!("cannot convert {:?} to {dtype:?}", x.dtype())
    };
    let (out, len) = (output(x.shape(), dtype, x.device())?, x.elem_count());
    // SAFETY: both have `len` elements of the types that the codes name.
    unsafe { ROWS.launch("cast", x.device(), Grid::over(len), &[x, &from, &to, &len, &out])? };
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
    unsafe {
        ROWS.launch("gather_rows", x.device(), Grid::over(len), &[x, &x.dim(0)?, index, &bytes, &width, &len, &out])?
    };
    Ok(out)
}

/// [`gather`] from a contiguous vector.
pub(super) fn gather_vector(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    gather(&x.into(), index, index.dims())
}

pub(crate) fn concat_columns(parts: &[View], rows: usize, columns: usize) -> Result<Tensor> {
    let out = output((rows, columns), parts[0].dtype(), parts[0].device())?;
    parts.iter().try_fold(0, |first, part| place_columns(&part.to_tensor()?, first, &out))?;
    Ok(out)
}

/// `x` with zero columns appended up to a multiple of 16 bytes, and starting on such an address.
pub(super) fn padded(x: &Tensor) -> Result<Tensor> {
    let ((rows, width), chunk) = (x.dims2()?, 16 / x.dtype().size_in_bytes());
    if unit(x, &[width]) == chunk {
        return Ok(x.clone());
    }
    let out = Tensor::zeros((rows, width.next_multiple_of(chunk)), x.dtype(), x.device())?;
    place_columns(x, 0, &out)?;
    Ok(out)
}

/// Copies `x` to the columns of `out` from `first`, and returns the next column.
fn place_columns(x: &Tensor, first: usize, out: &Tensor) -> Result<usize> {
    let ((rows, width), (out_rows, out_width)) = (x.dims2()?, out.dims2()?);
    assert!(rows == out_rows && first + width <= out_width && x.dtype() == out.dtype());
    let elements = unit(x, &[width, first, out_width]);
    let bytes = elements * x.dtype().size_in_bytes();
    let [units, len, start, out_units] = [width, rows * width, first, out_width].map(|count| count / elements);
    // SAFETY: the assertion.
    unsafe {
        ROWS.launch("place_columns", x.device(), Grid::over(len), &[x, &bytes, &units, &len, &start, &out_units, out])?
    };
    Ok(first + width)
}

pub(crate) fn sequence(len: usize, step: usize, device: &Device) -> Result<Tensor> {
    let out = output(len, DType::U32, device)?;
    // SAFETY: `out` has `len` elements.
    unsafe { ROWS.launch("sequence", device, Grid::over(len), &[&len, &step, &out])? };
    Ok(out)
}
