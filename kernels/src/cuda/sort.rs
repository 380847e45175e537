//! Scan, sort, and what follows from them.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Module, THREADS, output, output_like, read_last};
use crate::types::lists::RowLists;

const SORT: Module = module!("sort");
/// The keys of one block of the sort, and the most bits that a pass takes.
const BLOCK_KEYS: usize = 512;
const DIGIT_BITS: usize = 9;

/// 0, then the sum after each element of a `u32` vector.
pub(crate) fn scan(values: &Tensor) -> Result<Tensor> {
    let out = output(values.elem_count() + 1, DType::U32, values.device())?;
    scan_into(values, &out)?;
    Ok(out)
}

/// [`scan`] into the start of `out`.
pub(crate) fn scan_into(values: &Tensor, out: &Tensor) -> Result<()> {
    let (len, device) = (values.elem_count(), values.device());
    assert!(out.elem_count() > len && [values.dtype(), out.dtype()] == [DType::U32; 2]);
    let span = if len <= 16_384 { 16_384 } else { len.div_ceil(1024).next_multiple_of(2048) };
    let grid = Grid::blocks(len.div_ceil(span).max(1), THREADS);
    let sums = (len > span).then(|| output(grid.blocks[0], DType::U32, device)).transpose()?;
    // SAFETY: there is a sum per block, which a single block does not read, and `out` has room for the total.
    unsafe {
        if sums.is_some() {
            SORT.launch("span_sums", device, grid, &[values, &len, &span, &sums])?;
        }
        SORT.launch("scan_spans", device, grid, &[values, &len, &span, &sums, out])
    }
}

/// The `u32` keys in ascending order, and the position that each came from. Keys above `largest` become `largest`.
pub(crate) fn sort(keys: &Tensor, largest: u32) -> Result<(Tensor, Tensor)> {
    let (len, device, largest) = (keys.elem_count(), keys.device(), largest as usize);
    let bits = largest.max(1).ilog2() as usize + 1;
    let digit_bits = bits.div_ceil(bits.div_ceil(DIGIT_BITS));
    let (digits, grid) = (1usize << digit_bits, Grid::blocks(len.div_ceil(BLOCK_KEYS), 32));
    let pass = |keys: &Tensor, positions: Option<&Tensor>, shift: usize| {
        let counts = output(digits * grid.blocks[0], DType::U32, device)?;
        let (sorted, moved) = (output_like(keys)?, output_like(keys)?);
        // SAFETY: there is a count per digit and block, and their scan places each key once below `len`.
        unsafe {
            SORT.launch("count_digits", device, grid, &[keys, &len, &largest, &shift, &digits, &counts])?;
            let starts = scan(&counts)?;
            SORT.launch(
                "place_digits",
                device,
                grid,
                &[keys, &positions, &len, &largest, &shift, &digits, &starts, &sorted, &moved],
            )?;
        }
        Ok((sorted, moved))
    };
    (digit_bits..bits)
        .step_by(digit_bits)
        .try_fold(pass(keys, None, 0)?, |last, shift| pass(&last.0, Some(&last.1), shift))
}

pub(crate) fn argsort(keys: &Tensor) -> Result<Tensor> {
    Ok(sort(keys, u32::MAX)?.1)
}

pub(crate) fn nonzero(mask: &Tensor) -> Result<Tensor> {
    let (len, device) = (mask.elem_count(), mask.device());
    let flags = output(len, DType::U32, device)?;
    // SAFETY: both have `len` elements.
    unsafe { SORT.launch("flag_nonzero", device, Grid::over(len), &[mask, &len, &flags])? };
    let before = scan(&flags)?;
    let positions = output(read_last::<u32>(&before, 1)?[0] as usize, DType::U32, device)?;
    // SAFETY: the scan numbers the flags below their total.
    unsafe { SORT.launch("compact_positions", device, Grid::over(len), &[&before, &len, &positions])? };
    Ok(positions)
}

/// Keys that are in no group end up after the last list.
pub(crate) fn group(keys: &Tensor, groups: usize) -> Result<(Tensor, Tensor)> {
    let ((sorted, positions), device) = (sort(keys, groups as u32)?, keys.device());
    let splits = output(groups + 1, DType::U32, device)?;
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        SORT.launch("group_splits", device, Grid::over(groups + 1), &[&sorted, &keys.elem_count(), &groups, &splits])?
    };
    Ok((splits, positions))
}

pub(crate) fn owners(lists: &RowLists) -> Result<Tensor> {
    let (owners, entries) = (output_like(&lists.index)?, lists.index.elem_count());
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        SORT.launch(
            "list_owners",
            lists.device(),
            Grid::over(entries),
            &[&lists.splits, &lists.lists(), &entries, &owners],
        )?
    };
    Ok(owners)
}
