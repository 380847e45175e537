//! The convolution on a matrix unit.
//!
//! The unit multiplies 32 pairs by 32 columns at a time. Meanwhile the vector units add its last results to their
//! slots, and copy the rows of the next 32 pairs together.

use std::mem::take;

use super::unit::{Block, SIDE, Strip, TILE, TileFormat, Unit, multiply};
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::kernel::Tile;
use crate::cpu::conv::pairs::Pair;
use crate::cpu::memory::prefetch_far;

/// The pairs, and the columns, of one product.
const GROUP: usize = 2 * SIDE;

/// Results that wait to be added.
#[derive(Clone, Copy)]
struct Waiting<'a, S> {
    pairs: &'a [Pair],
    /// Their first column in slot 0.
    out: *mut S,
    wide: bool,
}

/// # Safety
/// As for [`Microkernel::accumulate`](crate::cpu::conv::kernel::Microkernel::accumulate).
#[inline(always)]
pub(super) unsafe fn accumulate<F: TileFormat>(
    unit: &mut impl Unit,
    tile: &Tile<F>,
    sums: &mut [F::Sum],
    room: &mut Vec<F::Word>,
) {
    #[repr(align(64))]
    struct Results<A>([[A; GROUP]; GROUP]);

    let (steps, columns) = (tile.depth.div_ceil(SIDE), tile.columns.len());
    let out = sums.as_mut_ptr().wrapping_sub(tile.pairs.slots(tile.blocks.clone()).start * columns);
    let mut gathered = Aligned::zeros_in(take(room), 4 * steps * TILE);
    let mut now = gathered.as_mut_ptr();
    let mut later = now.wrapping_add(2 * steps * TILE);
    let mut results = Results([[F::Accumulator::default(); GROUP]; GROUP]);
    let results = results.0.as_mut_ptr().cast::<F::Accumulator>();
    let mut waiting = Waiting { pairs: &[], out, wide: false };
    let mut offsets = tile.offsets().peekable();

    // SAFETY: each half of `gathered` has two tiles per step, `results` a block, and the caller vouches for the rest.
    unsafe {
        gather(unit, tile, offsets.peek().map_or(&[], |first| first.1), now);
        while let Some((offset, mut rest)) = offsets.next() {
            let (weights, following) = (tile.panels(offset, tile.columns.clone()), offsets.peek().copied());
            let upcoming = following.filter(|_| tile.streams_weights());
            let upcoming = upcoming.map_or(&[][..], |(offset, _)| tile.panels(offset, tile.columns.clone()));
            let mut upcoming = upcoming.chunks(GROUP.div_ceil(rest.len().div_ceil(GROUP)) * SIDE);
            while !rest.is_empty() {
                let pairs;
                (pairs, rest) = rest.split_at(rest.len().min(GROUP));
                let next = if rest.is_empty() { following.map_or(rest, |(_, pairs)| pairs) } else { rest };
                let tall = pairs.len() > SIDE;
                let left = Strip { start: now.cast_const(), row: SIDE, step: 2 * TILE, second: tall.then_some(TILE) };
                for first in (0..columns).step_by(GROUP) {
                    let (start, wide) = (weights.as_ptr().add(first * steps * SIDE), columns - first > SIDE);
                    let right = Strip { start, row: SIDE, step: TILE, second: wide.then_some(steps * TILE) };
                    unit.zero::<0>();
                    unit.zero::<1>();
                    unit.zero::<2>();
                    unit.zero::<3>();
                    for step in 0..steps {
                        multiply::<F>(unit, left, right, step);
                        for line in upcoming.next().unwrap_or_default().chunks(SIDE) {
                            prefetch_far(line.as_ptr());
                        }
                    }
                    if first == 0 {
                        gather(unit, tile, next, later);
                    }
                    add(tile, waiting, results);
                    Block { start: results, row: GROUP, tall, wide }.store(unit);
                    waiting = Waiting { pairs, out: out.wrapping_add(first), wide };
                }
                (now, later) = (later, now);
            }
        }
        add(tile, waiting, results);
    }
    *room = gathered.into_room();
}

/// Copies the input rows of the first group of `pairs` into two tiles per step.
#[inline(always)]
unsafe fn gather<F: TileFormat>(unit: &impl Unit, tile: &Tile<F>, pairs: &[Pair], tiles: *mut F::Word) {
    let (rows, stride, whole, rest) = (tile.rows.as_ptr(), tile.depth + F::TAIL, tile.depth / SIDE, tile.depth % SIDE);
    for (row, pair) in pairs.iter().take(GROUP).enumerate() {
        // SAFETY: the promise of `accumulate`.
        unsafe {
            let (words, out) = (rows.add(pair.input as usize * stride), tiles.wrapping_add(row * SIDE));
            for step in 0..whole {
                words.add(step * SIDE).copy_to_nonoverlapping(out.add(2 * step * TILE), SIDE);
            }
            if rest > 0 {
                unit.pad(words.add(whole * SIDE), rest, out.add(2 * whole * TILE));
            }
        }
    }
}

#[inline(always)]
unsafe fn add<F: TileFormat>(tile: &Tile<F>, waiting: Waiting<F::Sum>, results: *const F::Accumulator) {
    let (rows, depth, columns) = (tile.rows.as_ptr(), tile.depth, tile.columns.len());
    for (row, pair) in waiting.pairs.iter().enumerate() {
        // SAFETY: the promise of `accumulate`.
        unsafe {
            let mut tail = [F::Word::default(); 2];
            rows.add(pair.input as usize * (depth + F::TAIL) + depth)
                .copy_to_nonoverlapping(tail.as_mut_ptr(), F::TAIL);
            let out = waiting.out.wrapping_add(pair.slot as usize * columns).cast::<[F::Sum; SIDE]>();
            let results = results.add(row * GROUP).cast::<[F::Accumulator; SIDE]>();
            out.write(F::added(out.read(), results.read(), &tail));
            if waiting.wide {
                out.add(1).write(F::added(out.add(1).read(), results.add(1).read(), &tail));
            }
        }
    }
}
