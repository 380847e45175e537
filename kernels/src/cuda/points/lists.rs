//! Inverting and cutting lists, and exact sums over them.

use candle_core::{DType, Result, Tensor};

use crate::cuda::launch::Grid;
use crate::cuda::memory::{output, output_like, read_last, zeros};
use crate::cuda::ptx;
use crate::cuda::rows::gather_vector;
use crate::cuda::sort::{group, scan};
use crate::types::lists::RowLists;

pub(crate) fn invert(lists: &RowLists, with_origins: bool) -> Result<(Tensor, Tensor, Option<Tensor>)> {
    let (splits, origins) = group(&lists.index, lists.sources)?;
    Ok((splits, gather_vector(&lists.owners()?, &origins)?, with_origins.then_some(origins)))
}

pub(crate) fn prefixes(lists: &RowLists, chosen: &Tensor, limit: usize) -> Result<(Tensor, Tensor)> {
    let (starts, lengths) = (output_like(chosen)?, output_like(chosen)?);
    let (count, entries) = (chosen.elem_count(), lists.index.elem_count());
    // SAFETY: the sizes are those of the tensors, and the kernel checks each chosen list.
    unsafe {
        ptx::point_lists::prefix_runs(
            Grid::over(count).on(&lists.splits),
            &lists.splits,
            lists.lists(),
            entries,
            chosen,
            count,
            limit,
            &starts,
            &lengths,
        )?
    };
    join_runs(&lists.index, &starts, &lengths)
}

/// The runs of `index` with these starts and lengths, one after the other, and their splits.
pub(super) fn join_runs(index: &Tensor, starts: &Tensor, lengths: &Tensor) -> Result<(Tensor, Tensor)> {
    let (splits, runs) = (scan(lengths)?, lengths.elem_count());
    assert_eq!(starts.elem_count(), runs);
    let total = read_last::<u32>(&splits, 1)?[0] as usize;
    let out = output(total, DType::U32, index.device())?;
    // SAFETY: the sizes are those of the tensors, and the kernel checks each place in `index`.
    unsafe {
        ptx::point_lists::copy_runs(
            Grid::over(total).on(index),
            index,
            index.elem_count(),
            starts,
            &splits,
            runs,
            total,
            &out,
        )?
    };
    Ok((splits, out))
}

pub(crate) fn sum_integers(lists: &RowLists, x: &Tensor, mean: bool) -> Result<Option<Tensor>> {
    let (RowLists { splits, index, sources, .. }, width, device) = (lists, x.dim(1)?, x.device());
    let (out, overflowed) = (output((lists.lists(), width), x.dtype(), device)?, zeros(1, DType::U32, device)?);
    // SAFETY: the kernel checks each split against the entries and each entry against the sources.
    unsafe {
        let on = Grid::over(out.elem_count()).on(x);
        ptx::point_sums::sum_integers(
            on,
            splits,
            lists.lists(),
            index,
            index.elem_count(),
            x,
            *sources,
            width,
            mean.into(),
            &out,
            &overflowed,
        )?
    };
    Ok((read_last::<u32>(&overflowed, 1)? == [0]).then_some(out))
}
