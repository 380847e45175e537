//! Scan, sort, and what follows from them.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, THREADS};
use super::memory::{output, output_like, read_last};
use super::ptx;
use crate::types::lists::RowLists;

/// The keys that a block of the sort takes at a time, the most blocks, and the most bits that a pass takes.
const TILE_KEYS: usize = 1024;
const MOST_BLOCKS: usize = 132;
const DIGIT_BITS: usize = 9;

/// 0, then the sum after each element of a `u32` vector.
pub(crate) fn scan(values: &Tensor) -> Result<Tensor> {
    let (len, device) = (values.elem_count(), values.device());
    let out = output(len + 1, DType::U32, device)?;
    let span = if len <= 16_384 { 16_384 } else { len.div_ceil(1024).next_multiple_of(2048) };
    let grid = Grid::blocks(len.div_ceil(span).max(1), THREADS);
    let sums = (len > span).then(|| output(grid.blocks[0], DType::U32, device)).transpose()?;
    // SAFETY: there is a sum per block, which a single block does not read, and `out` has room for the total.
    unsafe {
        if sums.is_some() {
            ptx::sort::span_sums(grid.on(values), values, len, span, &sums)?;
        }
        ptx::sort::scan_spans(grid.on(values), values, len, span, &sums, &out)?;
    }
    Ok(out)
}

/// The `u32` keys in ascending order, and the position that each came from. Keys above `largest` become `largest`.
pub(crate) fn sort(keys: &Tensor, largest: u32) -> Result<(Tensor, Tensor)> {
    let (len, device, largest) = (keys.elem_count(), keys.device(), largest as usize);
    let bits = largest.max(1).ilog2() as usize + 1;
    let digit_bits = bits.div_ceil(bits.div_ceil(DIGIT_BITS));
    let (digits, passes) = (1 << digit_bits, bits.div_ceil(digit_bits));
    let span = len.div_ceil(MOST_BLOCKS).next_multiple_of(TILE_KEYS).max(TILE_KEYS);
    let on = Grid::blocks(len.div_ceil(span), THREADS).on(keys);
    let counts = output((passes, len.div_ceil(span), digits), DType::U32, device)?;
    // SAFETY: there is a count per pass, block and digit.
    unsafe { ptx::sort::count_digits(on, keys, len, span, largest, digits, passes, &counts)? };
    let place = |keys: &Tensor, positions: Option<&Tensor>, pass: usize| {
        let (own, next) = (counts.get(pass)?, (pass + 1 < passes).then(|| counts.get(pass + 1)).transpose()?);
        let (sorted, moved, shift) = (output_like(keys)?, output_like(keys)?, pass * digit_bits);
        // SAFETY: the counts place each key once below `len`.
        unsafe {
            ptx::sort::place_digits(
                on, keys, &positions, len, span, largest, shift, digits, &own, &next, &sorted, &moved,
            )?
        };
        Ok((sorted, moved))
    };
    (1..passes).try_fold(place(keys, None, 0)?, |last, pass| place(&last.0, Some(&last.1), pass))
}

pub(crate) fn argsort(keys: &Tensor) -> Result<Tensor> {
    Ok(sort(keys, u32::MAX)?.1)
}

pub(crate) fn nonzero(mask: &Tensor) -> Result<Tensor> {
    let (len, device) = (mask.elem_count(), mask.device());
    let flags = output(len, DType::U32, device)?;
    // SAFETY: both have `len` elements.
    unsafe { ptx::sort::flag_nonzero(Grid::over(len).on(mask), mask, len, &flags)? };
    let before = scan(&flags)?;
    let positions = output(read_last::<u32>(&before, 1)?[0] as usize, DType::U32, device)?;
    // SAFETY: the scan numbers the flags below their total.
    unsafe { ptx::sort::compact_positions(Grid::over(len).on(&before), &before, len, &positions)? };
    Ok(positions)
}

/// Keys that are in no group end up after the last list.
pub(crate) fn group(keys: &Tensor, groups: usize) -> Result<(Tensor, Tensor)> {
    let ((sorted, positions), device) = (sort(keys, groups as u32)?, keys.device());
    let splits = output(groups + 1, DType::U32, device)?;
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::sort::group_splits(Grid::over(groups + 1).on(&sorted), &sorted, keys.elem_count(), groups, &splits)?
    };
    Ok((splits, positions))
}

pub(crate) fn owners(lists: &RowLists) -> Result<Tensor> {
    let (owners, entries) = (output_like(&lists.index)?, lists.index.elem_count());
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::sort::list_owners(Grid::over(entries).on(&lists.splits), &lists.splits, lists.lists(), entries, &owners)?
    };
    Ok(owners)
}
