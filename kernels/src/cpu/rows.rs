//! Moving rows and columns about.

use candle_core::{DType, Device, Result, Tensor, WithDType};
use smallvec::SmallVec;

use super::float::Float;
use super::memory::{fill_elements, fill_in_tasks, fill_rows, read, read_span, row, tensor};
use super::tasks;
use crate::View;

pub(crate) fn copy(x: &Tensor) -> Result<Tensor> {
    // candle has more types, which it can copy itself.
    if !x.dtype().is_int() && x.dtype().size_in_bytes() <= 1 {
        return x.force_contiguous();
    }
    with_number!(x.dtype(), T => {
        let elements = if x.is_contiguous() || x.elem_count() == 0 {
            let source = &*read::<T>(x)?;
            fill_elements(source.len(), |range, out| out.copy_from_slice(&source[range]))
        } else {
            strided::<T>(x)
        };
        tensor(elements?, x.shape())
    })
}

/// The elements of a tensor that has an axis and an element.
fn strided<T: WithDType + Default>(x: &Tensor) -> Result<Vec<T>> {
    /// The rows and columns that are turned together, so that each cache line is read once.
    const SIDE: usize = 32;
    let (axes, start): (Vec<_>, _) = (x.dims().iter().zip(x.stride()).collect(), x.layout().start_offset());
    let source =
        &*read_span::<T>(x, start..start + 1 + axes.iter().map(|(len, step)| (*len - 1) * *step).sum::<usize>())?;
    let (outer, (&width, &step)) = (&axes[..axes.len() - 1], axes[axes.len() - 1]);
    let start_of =
        |row: usize| outer.iter().rfold((row, 0), |(rest, at), (len, step)| (rest / *len, at + rest % *len * *step)).1;
    fill_in_tasks(x.elem_count() / width, width, tasks::task_rows(width).next_multiple_of(SIDE), |rows, out| {
        for (first, out) in rows.step_by(SIDE).zip(out.chunks_mut(SIDE * width)) {
            let starts: SmallVec<[_; SIDE]> = (first..first + out.len() / width).map(start_of).collect();
            if step == 1 {
                out.chunks_mut(width)
                    .zip(starts)
                    .for_each(|(out, start)| out.copy_from_slice(&source[start..][..width]));
                continue;
            }
            for columns in (0..width.div_ceil(SIDE)).map(|part| tasks::part(part, SIDE, width)) {
                for (out, start) in out.chunks_mut(width).zip(&starts) {
                    columns.clone().for_each(|column| out[column] = source[start + column * step]);
                }
            }
        }
    })
}

pub(crate) fn cast(x: &View, dtype: DType) -> Result<Tensor> {
    fn convert<A: WithDType, B: WithDType + Default>(x: &View, convert: impl Fn(A) -> B + Sync) -> Result<Tensor> {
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
        _ => x.to_tensor()?.to_dtype(dtype),
    }
}

/// The low 32 bits of each `i64`.
pub(crate) fn truncate(x: &Tensor) -> Result<Tensor> {
    tensor(read::<i64>(x)?.iter().map(|&value| value as u32).collect(), x.shape())
}

pub(crate) fn gather(x: &View, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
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

pub(crate) fn concat_columns(parts: &[View], rows: usize, columns: usize) -> Result<Tensor> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_layout_is_candles() -> Result<()> {
        let whole = Tensor::arange(0u32, 7 * 70 * 130, &Device::Cpu)?.reshape((7, 70, 130))?;
        let inner = whole.narrow(1, 3, 65)?.narrow(2, 1, 33)?;
        let repeated = whole.get(2)?.narrow(1, 5, 1)?.broadcast_as((3, 70, 40))?;
        for x in [whole.permute((2, 0, 1))?, whole.t()?, inner.permute((1, 2, 0))?, inner, repeated] {
            let copied = copy(&x)?;
            assert!(copied.is_contiguous() && copied.to_vec3::<u32>()? == x.to_vec3::<u32>()?, "{:?}", x.layout());
        }
        Ok(())
    }
}
