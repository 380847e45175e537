//! Grouping, and sums and maxima over lists of rows.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, WithDType};

use super::float::{Float, Real};
use super::memory::{fill_elements, fill_in_tasks, read, read_some, row, tensor};
use super::rows::vector;
use super::tasks::{self, vectorized};
use crate::types::lists::{RowLists, SumOptions};
use crate::{MISSING, View};

/// A longer list is reduced in pieces of this many entries, in parallel, which are then joined in order.
const PIECE: usize = 2048;
/// A longer list is summed in `f64`: in `f32` the error grows with the length, and here it nears 1e-6.
const SHORT: usize = 32;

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

/// A row of `width` elements per list: `reduce` gets the list, its entries, its task's scratch, and the row.
#[inline(always)]
fn per_list<S, T: Copy + Default + Send + 'static>(
    lists: &RowLists,
    width: usize,
    scratch: impl Fn() -> S + Sync,
    reduce: impl Fn(usize, Range<usize>, &mut S, &mut [T]) + Sync,
) -> Result<Vec<T>> {
    let (splits, entries) = (&*read::<u32>(&lists.splits)?, lists.index.elem_count());
    let mean_length = entries / lists.lists().max(1);
    let task_rows = tasks::task_rows(width * (1 + mean_length / 8));
    fill_in_tasks(lists.lists(), width, task_rows, |range, chunk| {
        let mut scratch = scratch();
        for (list, out) in range.zip(chunk.chunks_exact_mut(width)) {
            let end = entries.min(splits[list + 1] as usize);
            reduce(list, end.min(splits[list] as usize)..end, &mut scratch, out);
        }
    })
}

/// Leaves the fold of `entries` in `totals`.
#[inline(always)]
fn fold_in_pieces<A: Copy + Send + Sync>(
    entries: Range<usize>,
    totals: &mut [A],
    empty: A,
    fold: impl Fn(Range<usize>, &mut [A]) + Sync,
    join: impl Fn(&mut A, A),
) {
    totals.fill(empty);
    if entries.len() <= PIECE {
        return fold(entries, totals);
    }
    let width = totals.len();
    let pieces = tasks::map(entries.len().div_ceil(PIECE), |piece| {
        let (piece, mut totals) = (tasks::part(piece, PIECE, entries.len()), vec![empty; width]);
        fold(entries.start + piece.start..entries.start + piece.end, &mut totals);
        totals
    });
    for piece in pieces {
        totals.iter_mut().zip(piece).for_each(|(total, part)| join(total, part));
    }
}

pub(crate) fn sum(lists: &RowLists, x: &View, options: SumOptions) -> Result<Tensor> {
    with_float!(x.dtype(), T => sum_as::<T>(lists, x, options))
}

/// The terms of a [`sum`], as slices.
struct Terms<'a, T> {
    x: &'a [T],
    index: &'a [u32],
    weights: Option<&'a [f64]>,
    divisors: Option<&'a [f64]>,
    only_for: Option<&'a [u32]>,
}

#[inline(always)]
fn divisor(all: Option<&[f64]>, at: usize) -> Option<f64> {
    all.map(|all| all[at]).filter(|&value| value != 0.0)
}

impl<T: Float> Terms<'_, T> {
    fn add_to<R: Real>(&self, list: usize, entries: Range<usize>, totals: &mut [R]) {
        let width = totals.len();
        vectorized(
            #[inline(always)]
            || {
                for entry in entries {
                    let source = self.index[entry] as usize;
                    let Some(values) = row(self.x, source, width) else { continue };
                    let weight = self.weights.map_or(1.0, |weights| weights[entry]);
                    let weight = R::from_f64(divisor(self.divisors, source).map_or(weight, |by| weight / by));
                    let term = |value: &T| weight * R::from_f64(value.widen().to_f64());
                    let terms = totals.iter_mut().zip(values);
                    match self.only_for {
                        None => terms.for_each(|(total, value)| *total += term(value)),
                        Some(owners) => terms.zip(&owners[source * width..]).for_each(|((total, value), &owner)| {
                            *total += if owner == list as u32 { term(value) } else { R::zero() };
                        }),
                    }
                }
            },
        )
    }
}

fn sum_as<T: Float>(lists: &RowLists, x: &View, options: SumOptions) -> Result<Tensor> {
    let (width, index, x) = (x.dim(1)?, &*read::<u32>(&lists.index)?, &*read::<T>(x)?);
    let (weights, only_for) = (read_some::<f64>(lists.weights.as_ref())?, read_some::<u32>(options.only_for)?);
    let (sources, targets) = (read_some::<f64>(options.source_divisors)?, read_some::<f64>(options.list_divisors)?);
    let terms =
        Terms { x, index, weights: weights.as_deref(), divisors: sources.as_deref(), only_for: only_for.as_deref() };
    let scratch = || (vec![T::Wide::default(); width], vec![0.0; width]);
    let sums = per_list(lists, width, scratch, |list, entries, (short, long), out: &mut [T]| {
        let by = divisor(targets.as_deref(), list).unwrap_or(1.0);
        if entries.len() <= SHORT {
            short.fill(Default::default());
            terms.add_to(list, entries, short);
            out.iter_mut().zip(short).for_each(|(out, total)| *out = T::narrow(*total / WithDType::from_f64(by)));
        } else {
            let add = |entries, totals: &mut [f64]| terms.add_to(list, entries, totals);
            fold_in_pieces(entries, long, 0.0, add, |total, part| *total += part);
            out.iter_mut().zip(long).for_each(|(out, total)| *out = T::narrow(WithDType::from_f64(*total / by)));
        }
    })?;
    tensor(sums, (lists.lists(), width))
}

pub(crate) fn max(lists: &RowLists, x: &View) -> Result<(Tensor, Tensor)> {
    match x.dtype() {
        // Its own comparison branches.
        DType::BF16 => max_by(lists, x, half::bf16::widen),
        dtype => with_number!(dtype, T => max_by(lists, x, std::convert::identity::<T>)),
    }
}

fn max_by<T: WithDType + Default, K: WithDType + Default>(
    lists: &RowLists,
    x: &View,
    key: impl Fn(T) -> K + Sync,
) -> Result<(Tensor, Tensor)> {
    #[inline(always)]
    fn keep_better<T: WithDType>(best: &mut (T, u32), other: (T, u32)) {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let better = (other.0 > best.0) | (is_nan(other.0) & !is_nan(best.0)) | (best.1 == MISSING);
        *best = std::hint::select_unpredictable(better & (other.1 != MISSING), other, *best);
    }
    let (width, index, x) = (x.dim(1)?, &*read::<u32>(&lists.index)?, &*read::<T>(x)?);
    let fold = |entries: Range<usize>, best: &mut [(K, u32)]| {
        vectorized(
            #[inline(always)]
            || {
                for &source in &index[entries] {
                    let Some(values) = row(x, source as usize, width) else { continue };
                    best.iter_mut().zip(values).for_each(|(best, &value)| keep_better(best, (key(value), source)));
                }
            },
        )
    };
    let none = (K::default(), MISSING);
    let winners = per_list(
        lists,
        width,
        || vec![none; width],
        |_, entries, best, out: &mut [u32]| {
            fold_in_pieces(entries, best, none, fold, keep_better);
            out.iter_mut().zip(best).for_each(|(out, best)| *out = best.1);
        },
    )?;
    let values = super::memory::fill_rows(lists.lists(), width, |list, out: &mut [T]| {
        for (channel, (out, &winner)) in out.iter_mut().zip(&winners[list * width..]).enumerate() {
            *out = x.get(winner as usize * width + channel).copied().unwrap_or_default();
        }
    })?;
    Ok((tensor(values, (lists.lists(), width))?, tensor(winners, (lists.lists(), width))?))
}
