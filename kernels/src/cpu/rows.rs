//! Moving rows and columns about.

use candle_core::{DType, Device, Result, Tensor, WithDType};

use super::float::Float;
use super::memory::{fill_elements, fill_rows, read, read_span, row, tensor};

pub(crate) fn copy(x: &Tensor) -> Result<Tensor> {
    if x.is_contiguous() && matches!(x.rank(), 1 | 2) {
        return with_number!(x.dtype(), T => {
            let source = &*read::<T>(x)?;
            tensor(fill_elements(source.len(), |range, out| out.copy_from_slice(&source[range]))?, x.shape())
        });
    }
    let (&[rows, width], &[row_stride, 1]) = (x.dims(), x.stride()) else { return x.force_contiguous() };
    let start = x.layout().start_offset();
    let span = if x.elem_count() == 0 { 0..0 } else { start..start + (rows - 1) * row_stride + width };
    with_number!(x.dtype(), T => {
        let source = &*read_span::<T>(x, span)?;
        tensor(fill_rows(rows, width, |at, out| out.copy_from_slice(&source[at * row_stride..][..width]))?, x.shape())
    })
}

pub(crate) fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    fn convert<A: WithDType, B: WithDType + Default>(x: &Tensor, convert: impl Fn(A) -> B + Sync) -> Result<Tensor> {
        let source = &*read::<A>(x)?;
        let converted = fill_elements(source.len(), |range, out| {
            out.iter_mut().zip(&source[range]).for_each(|(out, &value)| *out = convert(value));
        })?;
        tensor(converted, x.shape())
    }
    match (x.dtype(), dtype) {
        (DType::BF16, DType::F32) => convert(x, <half::bf16 as Float>::widen),
        (DType::F16, DType::F32) => convert(x, <half::f16 as Float>::widen),
        (DType::F32, DType::BF16) => convert(x, <half::bf16 as Float>::narrow),
        (DType::F32, DType::F16) => convert(x, <half::f16 as Float>::narrow),
        (DType::U32, DType::I32) => convert(x, u32::cast_signed),
        (DType::U32, DType::I64) => convert::<u32, _>(x, i64::from),
        (DType::I32, DType::U32) => convert(x, i32::cast_unsigned),
        (DType::I64, DType::U32) => convert(x, |value: i64| value as u32),
        _ => x.to_dtype(dtype),
    }
}

/// The low 32 bits of each `i64`.
pub(crate) fn truncate(x: &Tensor) -> Result<Tensor> {
    tensor(read::<i64>(x)?.iter().map(|&value| value as u32).collect(), x.shape())
}

pub(crate) fn gather(x: &Tensor, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (index, width) = (&*read::<u32>(index)?, shape[1..].iter().product());
    with_number!(x.dtype(), T => {
        let source = &*read::<T>(x)?;
        let gathered = if width == 1 {
            fill_elements(index.len(), |range, out| {
                let found = index[range].iter().map(|&at| source.get(at as usize).copied().unwrap_or_default());
                out.iter_mut().zip(found).for_each(|(out, value)| *out = value);
            })
        } else {
            fill_rows(index.len(), width, |at, out| {
                if let Some(found) = row(source, index[at] as usize, width) {
                    out.copy_from_slice(found);
                }
            })
        };
        tensor(gathered?, shape)
    })
}

pub(crate) fn concat_columns(parts: &[Tensor], rows: usize, columns: usize) -> Result<Tensor> {
    with_number!(parts[0].dtype(), T => {
        let guards = parts.iter().map(read::<T>).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = guards.iter().zip(parts).map(|(guard, part)| (&**guard, part.dims()[1])).collect();
        let joined = fill_rows(rows, columns, |at, mut out| {
            for &(source, width) in &sources {
                let (here, rest) = out.split_at_mut(width);
                here.copy_from_slice(&source[at * width..][..width]);
                out = rest;
            }
        })?;
        tensor(joined, (rows, columns))
    })
}

pub(crate) fn nonzero(mask: &Tensor) -> Result<Tensor> {
    let mask = read::<u8>(mask)?;
    vector((0..).zip(mask.iter()).filter(|&(_, &set)| set != 0).map(|(at, _)| at).collect())
}

pub(crate) fn sequence(len: usize, step: usize, _: &Device) -> Result<Tensor> {
    vector(fill_elements(len, |range, out| range.zip(out).for_each(|(at, out)| *out = (at * step) as u32))?)
}

pub(crate) fn argsort(keys: &Tensor) -> Result<Tensor> {
    let keys = read::<u32>(keys)?;
    let mut order: Vec<_> = (0..keys.len() as u32).collect();
    order.sort_by_key(|&at| keys[at as usize]);
    vector(order)
}

pub(crate) fn vector(elements: Vec<u32>) -> Result<Tensor> {
    let len = elements.len();
    tensor(elements, len)
}
