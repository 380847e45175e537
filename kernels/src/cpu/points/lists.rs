//! Inverting and cutting lists, and exact sums over them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::{Result, Tensor, WithDType};

use crate::cpu::memory::{Scattered, fill_elements, fill_rows, prefetch, read, reserve, row, tensor};
use crate::cpu::rows::vector;
use crate::cpu::tasks::{self, TASK_ELEMENTS};
use crate::types::lists::RowLists;

/// How many entries ahead the inversion asks for the place that it will write to.
const WRITE_AHEAD: usize = 24;

/// The entries of a list, kept within `index` whatever the splits say.
#[inline(always)]
pub(super) fn entries(splits: &[u32], list: usize, index: &[u32]) -> Range<usize> {
    let end = index.len().min(splits[list + 1] as usize);
    end.min(splits[list] as usize)..end
}

/// A counting sort in which each thread takes a run of lists, so the number of threads does not show in the result.
pub(crate) fn invert(lists: &RowLists, with_origins: bool) -> Result<(Tensor, Tensor, Option<Tensor>)> {
    let (splits, index, sources) = (&*read::<u32>(&lists.splits)?, &*read::<u32>(&lists.index)?, lists.sources);
    if !splits.is_sorted() {
        candle_core::bail!("invert: the row splits decrease")
    }
    let runs = (index.len() / sources.max(TASK_ELEMENTS)).clamp(1, tasks::threads());
    let first_list = |run: usize| match run {
        _ if run == runs => lists.lists(),
        _ => splits[..lists.lists()].partition_point(|&start| (start as usize) < index.len() * run / runs),
    };

    let counts = tasks::map(runs, |run| {
        let mut counts = fill_elements::<u32>(sources, |_, _| ())?;
        let [start, end] = [run, run + 1].map(|run| index.len().min(splits[first_list(run)] as usize));
        for &source in &index[start..end] {
            if let Some(count) = counts.get_mut(source as usize) {
                *count += 1;
            }
        }
        Ok(counts)
    });
    let mut places = counts.into_iter().collect::<Result<Vec<_>>>()?;
    let (mut inverse_splits, mut total) = (fill_elements::<u32>(sources + 1, |_, _| ())?, 0);
    for source in 0..sources {
        places.iter_mut().for_each(|run| total += std::mem::replace(&mut run[source], total));
        inverse_splits[source + 1] = total;
    }

    let owners = Scattered::<u32>::new(total as usize)?;
    let origins = with_origins.then(|| Scattered::new(total as usize)).transpose()?;
    tasks::for_each_item(places.into_iter(), |run, mut places| {
        for list in first_list(run)..first_list(run + 1) {
            for entry in entries(splits, list, index) {
                if let Some(&later) = index.get(entry + WRITE_AHEAD).and_then(|&source| places.get(source as usize)) {
                    prefetch(owners.address().wrapping_add(later as usize));
                }
                let Some(place) = places.get_mut(index[entry] as usize) else { continue };
                // SAFETY: the run counted this entry, which reserved this place for it.
                unsafe {
                    owners.part(*place as usize, 1)[0].write(list as u32);
                    if let Some(origins) = &origins {
                        origins.part(*place as usize, 1)[0].write(entry as u32);
                    }
                }
                *place += 1;
            }
        }
    });
    // SAFETY: the splits are sorted, so each run has written to every place that it counted.
    let (owners, origins) = unsafe { (owners.finish(), origins.map(|origins| origins.finish())) };
    Ok((vector(inverse_splits)?, vector(owners)?, origins.map(vector).transpose()?))
}

pub(crate) fn prefixes(lists: &RowLists, chosen: &Tensor, limit: usize) -> Result<(Tensor, Tensor)> {
    let (splits, index) = (&*read::<u32>(&lists.splits)?, &*read::<u32>(&lists.index)?);
    let chosen = &*read::<u32>(chosen)?;
    let prefix = |list: u32| {
        let whole = if (list as usize) < lists.lists() { &index[entries(splits, list as usize, index)] } else { &[] };
        &whole[..whole.len().min(limit)]
    };
    let mut kept_splits = reserve(chosen.len() + 1)?;
    let mut kept = reserve(chosen.iter().map(|&list| prefix(list).len()).sum())?;
    kept_splits.push(0);
    for &list in chosen {
        kept.extend_from_slice(prefix(list));
        kept_splits.push(kept.len() as u32);
    }
    Ok((vector(kept_splits)?, vector(kept)?))
}

/// `None` if a result does not fit the type.
pub(crate) fn sum_integers(lists: &RowLists, x: &Tensor, mean: bool) -> Result<Option<Tensor>> {
    with_types!(x.dtype(), T => sum_as::<T>(lists, x, mean), I32: i32, I64: i64)
}

fn sum_as<T>(lists: &RowLists, x: &Tensor, mean: bool) -> Result<Option<Tensor>>
where
    T: WithDType + Default + Into<i128> + TryFrom<i128>,
{
    let (splits, index) = (&*read::<u32>(&lists.splits)?, &*read::<u32>(&lists.index)?);
    let (width, x, overflowed) = (x.dim(1)?, &*read::<T>(x)?, AtomicBool::new(false));
    let sums = fill_rows(lists.lists(), width, |list, out: &mut [T]| {
        let sources = &index[entries(splits, list, index)];
        for (channel, out) in out.iter_mut().enumerate() {
            let rows = sources.iter().filter_map(|&source| row(x, source as usize, width));
            let sum: i128 = rows.map(|row| row[channel].into()).sum();
            match T::try_from(if mean { sum / sources.len().max(1) as i128 } else { sum }) {
                Ok(result) => *out = result,
                Err(_) => overflowed.store(true, Ordering::Relaxed),
            }
        }
    })?;
    (!overflowed.into_inner()).then(|| tensor(sums, (lists.lists(), width))).transpose()
}
