//! Grouping, and sums and maxima over lists of rows.

use std::ops::Range;

use candle_core::{Result, Tensor, WithDType};

use super::float::Float;
use super::memory::{fill_elements, fill_in_tasks, read, read_some, row, tensor};
use super::rows::vector;
use super::tasks::{self, vectorized};
use crate::MISSING;
use crate::lists::{RowLists, SumOptions};

/// A longer list is reduced in pieces of this many entries, in parallel, which are then joined in order.
const PIECE: usize = 2048;

pub(crate) fn group(keys: &Tensor, groups: usize) -> Result<(Tensor, Tensor)> {
    let keys = read::<u32>(keys)?;
    // Group `g` counts at `g + 2` and fills at `g + 1`, which leaves the splits behind.
    let mut splits = fill_elements::<u32>(groups + 2, |_, _| ())?;
    let grouped = || (0..).zip(keys.iter()).filter(|&(_, &key)| (key as usize) < groups);
    grouped().for_each(|(_, &key)| splits[key as usize + 2] += 1);
    (2..splits.len()).for_each(|at| splits[at] += splits[at - 1]);
    let mut index = fill_elements::<u32>(splits[groups + 1] as usize, |_, _| ())?;
    for (position, &key) in grouped() {
        let next = &mut splits[key as usize + 1];
        index[*next as usize] = position;
        *next += 1;
    }
    splits.pop();
    Ok((vector(splits)?, vector(index)?))
}

pub(crate) fn owners(lists: &RowLists) -> Result<Tensor> {
    let ends = &read::<u32>(&lists.splits)?[1..];
    vector(fill_elements(lists.index.elem_count(), |entries, out| {
        let mut list = ends.partition_point(|&end| end as usize <= entries.start);
        for (entry, out) in entries.zip(out) {
            while ends.get(list).is_some_and(|&end| end as usize <= entry) {
                list += 1;
            }
            *out = if list < ends.len() { list as u32 } else { MISSING };
        }
    })?)
}

/// Folds each list into `width` accumulators, then turns those into a row of the result.
#[inline(always)]
fn reduce<A: Copy + Send + Sync, T: Copy + Default + Send>(
    lists: &RowLists,
    width: usize,
    empty: A,
    fold: impl Fn(usize, Range<usize>, &mut [A]) + Sync,
    join: impl Fn(&mut A, A) + Sync,
    finish: impl Fn(usize, &[A], &mut [T]) + Sync,
) -> Result<Vec<T>> {
    let (splits, entries) = (&*read::<u32>(&lists.splits)?, lists.index.elem_count());
    let mean_length = entries / lists.lists().max(1);
    let task_rows = tasks::task_rows(width * (1 + mean_length / 8));
    fill_in_tasks(lists.lists(), width, task_rows, |range, chunk| {
        let mut totals = vec![empty; width];
        for (list, out) in range.zip(chunk.chunks_exact_mut(width)) {
            let end = entries.min(splits[list + 1] as usize);
            let start = end.min(splits[list] as usize);
            totals.fill(empty);
            if end - start <= PIECE {
                fold(list, start..end, &mut totals);
            } else {
                let pieces = tasks::map((end - start).div_ceil(PIECE), |piece| {
                    let (piece, mut totals) = (tasks::part(piece, PIECE, end - start), vec![empty; width]);
                    fold(list, start + piece.start..start + piece.end, &mut totals);
                    totals
                });
                for piece in pieces {
                    totals.iter_mut().zip(piece).for_each(|(total, part)| join(total, part));
                }
            }
            finish(list, &totals, out);
        }
    })
}

pub(crate) fn sum(lists: &RowLists, x: &Tensor, options: SumOptions) -> Result<Tensor> {
    with_float!(x.dtype(), T => sum_as::<T>(lists, x, options))
}

fn sum_as<T: Float>(lists: &RowLists, x: &Tensor, options: SumOptions) -> Result<Tensor> {
    let (width, index, x) = (x.dim(1)?, &*read::<u32>(&lists.index)?, &*read::<T>(x)?);
    let (weights, only_for) = (read_some::<f64>(lists.weights.as_ref())?, read_some::<u32>(options.only_for)?);
    let (sources, targets) = (read_some::<f64>(options.source_divisors)?, read_some::<f64>(options.list_divisors)?);
    let (weights, only_for) = (weights.as_deref(), only_for.as_deref());
    let (sources, targets) = (sources.as_deref(), targets.as_deref());
    let divisor = |all: Option<&[f64]>, at: usize| all.map(|all| all[at]).filter(|&value| value != 0.0);
    let fold = |list: usize, entries: Range<usize>, totals: &mut [T::Wide]| {
        vectorized(
            #[inline(always)]
            || {
                for entry in entries {
                    let source = index[entry] as usize;
                    let Some(values) = row(x, source, width) else { continue };
                    let weight = weights.map_or(1.0, |weights| weights[entry]);
                    let weight = T::Wide::from_f64(divisor(sources, source).map_or(weight, |by| weight / by));
                    let terms = totals.iter_mut().zip(values);
                    match only_for {
                        None => terms.for_each(|(total, value)| *total += weight * value.widen()),
                        Some(owners) => terms.zip(&owners[source * width..]).for_each(|((total, value), &owner)| {
                            *total += if owner == list as u32 { weight * value.widen() } else { Default::default() };
                        }),
                    }
                }
            },
        )
    };
    let finish = |list: usize, totals: &[T::Wide], out: &mut [T]| {
        let by = T::Wide::from_f64(divisor(targets, list).unwrap_or(1.0));
        out.iter_mut().zip(totals).for_each(|(out, &total)| *out = T::narrow(total / by));
    };
    tensor(
        reduce(lists, width, Default::default(), fold, |total, part| *total += part, finish)?,
        (lists.lists(), width),
    )
}

pub(crate) fn max(lists: &RowLists, x: &Tensor) -> Result<(Tensor, Tensor)> {
    with_number!(x.dtype(), T => max_as::<T>(lists, x))
}

fn max_as<T: WithDType + Default>(lists: &RowLists, x: &Tensor) -> Result<(Tensor, Tensor)> {
    #[inline(always)]
    fn keep_better<T: WithDType>(best: &mut (T, u32), other: (T, u32)) {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let better = (other.0 > best.0) | (is_nan(other.0) & !is_nan(best.0)) | (best.1 == MISSING);
        *best = std::hint::select_unpredictable(better & (other.1 != MISSING), other, *best);
    }
    let (width, index, x) = (x.dim(1)?, &*read::<u32>(&lists.index)?, &*read::<T>(x)?);
    let fold = |_, entries: Range<usize>, best: &mut [(T, u32)]| {
        vectorized(
            #[inline(always)]
            || {
                for &source in &index[entries] {
                    let Some(values) = row(x, source as usize, width) else { continue };
                    best.iter_mut().zip(values).for_each(|(best, &value)| keep_better(best, (value, source)));
                }
            },
        )
    };
    let winners = reduce(lists, width, (T::default(), MISSING), fold, keep_better, |_, best, out: &mut [u32]| {
        out.iter_mut().zip(best).for_each(|(out, best)| *out = best.1);
    })?;
    let values = super::memory::fill_rows(lists.lists(), width, |list, out: &mut [T]| {
        for (channel, (out, &winner)) in out.iter_mut().zip(&winners[list * width..]).enumerate() {
            *out = x.get(winner as usize * width + channel).copied().unwrap_or_default();
        }
    })?;
    Ok((tensor(values, (lists.lists(), width))?, tensor(winners, (lists.lists(), width))?))
}

pub(crate) fn channelwise(table: &Tensor, x: &Tensor, filter: &Tensor) -> Result<Tensor> {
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

pub(crate) fn channelwise_gradient(table: &Tensor, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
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
