//! Sums and maxima over lists of rows.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, THREADS};
use super::memory::output;
use super::ptx;
pub(crate) use super::sort::{group, owners};
use crate::View;
use crate::types::lists::{RowLists, SumOptions};

/// Long lists are shared among more threads.
fn list_grid(lists: &RowLists, width: usize) -> Grid {
    let mean_length = lists.index.elem_count() / lists.lists().max(1);
    let shares = (mean_length / 64).next_power_of_two().min(32);
    let per_block = (THREADS / 32 / shares).max(1);
    Grid { blocks: [lists.lists().div_ceil(per_block), width.div_ceil(32), 1], threads: [32, shares, per_block] }
}

pub(crate) fn sum(lists: &RowLists, x: &View, options: SumOptions) -> Result<Tensor> {
    let (RowLists { splits, index, weights, sources }, width) = (lists, x.dim(1)?);
    let SumOptions { source_divisors, list_divisors, only_for } = options;
    let (count, entries) = (lists.lists(), index.elem_count());
    let out = output((count, width), x.dtype(), x.device())?;
    // SAFETY: the kernel checks each split against the entries and each entry against the sources.
    unsafe {
        ptx::lists::sum_lists(
            list_grid(lists, width).on(x),
            splits,
            count,
            index,
            entries,
            weights,
            x,
            *sources,
            width,
            &source_divisors,
            &list_divisors,
            &only_for,
            &out,
        )?;
    }
    Ok(out)
}

pub(crate) fn max(lists: &RowLists, x: &View) -> Result<(Tensor, Tensor)> {
    let (RowLists { splits, index, sources, .. }, width) = (lists, x.dim(1)?);
    let (count, entries) = (lists.lists(), index.elem_count());
    let (out, winners) =
        (output((count, width), x.dtype(), x.device())?, output((count, width), DType::U32, x.device())?);
    // SAFETY: as for the sum.
    unsafe {
        ptx::maxima::max_lists(
            list_grid(lists, width).on(x),
            splits,
            count,
            index,
            entries,
            x,
            *sources,
            width,
            &out,
            &winners,
        )?
    };
    Ok((out, winners))
}
