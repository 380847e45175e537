//! The convolution in which each channel keeps to itself.

use candle_core::{Result, Tensor, WithDType};

use super::float::Float;
use super::memory::{fill_in_tasks, read, row, tensor};
use super::tasks::{self, vectorized};
use crate::View;

pub(crate) fn convolve(table: &Tensor, x: &View, filter: &View) -> Result<Tensor> {
    let ((rows, offsets), width, table) = (table.dims2()?, x.dim(1)?, &*read::<u32>(table)?);
    with_float!(x.dtype(), T => {
        let (x, filter) = (&*read::<T>(x)?, &*read::<<T as Float>::Wide>(filter)?);
        let out = fill_in_tasks(rows, width, tasks::task_rows(4 * width), |range, chunk: &mut [T]| {
            let mut totals = vec![0.0; width];
            vectorized(#[inline(always)] || {
                for (at, out) in range.zip(chunk.chunks_exact_mut(width)) {
                    totals.fill(0.0);
                    for (&source, weights) in table[at * offsets..].iter().zip(filter.chunks_exact(width)) {
                        let Some(values) = row(x, source as usize, width) else { continue };
                        for ((total, &value), weight) in totals.iter_mut().zip(values).zip(weights) {
                            *total += Float::widen(value) * weight;
                        }
                    }
                    out.iter_mut().zip(&totals).for_each(|(out, &total)| *out = Float::narrow(total));
                }
            })
        })?;
        tensor(out, (rows, width))
    })
}

pub(crate) fn kernel_gradient(table: &Tensor, x: &View, gradient: &View) -> Result<Tensor> {
    let ((rows, offsets), width, table) = (table.dims2()?, x.dim(1)?, &*read::<u32>(table)?);
    with_float!(x.dtype(), T => {
        let (x, gradient) = (&*read::<T>(x)?, &*read::<T>(gradient)?);
        let sums = super::norm::sum_over_rows(rows, width, offsets * width, #[inline(always)] |at, sums| {
            let upstream = &gradient[at * width..][..width];
            for (&source, sums) in table[at * offsets..].iter().zip(sums.chunks_exact_mut(width)) {
                let Some(values) = row(x, source as usize, width) else { continue };
                for ((sum, &value), &upstream) in sums.iter_mut().zip(values).zip(upstream) {
                    *sum += (Float::widen(value) * Float::widen(upstream)).to_f64();
                }
            }
        });
        tensor(sums, (offsets, width))
    })
}
