//! The convolution: a task sums a tile of output rows over all offsets, then stores it through the epilogue.

use std::ops::Range;

use candle_core::Result;

use super::format::Format;
use super::microkernel::Product;
use super::pack::Panels;
use super::pairs::{BLOCK_ROWS, PairLists};
use crate::cpu::aligned::Aligned;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::memory::{Scattered, write_to};
use crate::cpu::norm::Folded;
use crate::cpu::tasks::{self, vectorized};
use crate::types::norm::Epilogue;
use crate::{Out, View};

/// The sums of a tile, which share the L2 cache with its input rows.
const TILE_SUMS: usize = 1 << 15;
/// Fewer tasks than this per thread would leave threads idle at the end.
const TASKS_PER_THREAD: usize = 8;
/// How many rows ahead the epilogue asks for its scattered addresses.
const STORE_AHEAD: usize = 8;

/// Input rows in the words of a format, each followed by its tail.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, W> {
    pub(super) words: &'a [W],
    pub(super) stride: usize,
}

/// How the output is cut into tasks. Each sum is built in the order of the offsets, however it is cut.
struct Tiling {
    blocks: usize,
    columns: usize,
    column_parts: usize,
    tasks: usize,
}

impl Tiling {
    fn new(blocks: usize, columns: usize, panel: usize) -> Self {
        let wanted = TASKS_PER_THREAD * rayon::current_num_threads();
        let by_cache = (TILE_SUMS / (BLOCK_ROWS * columns)).clamp(2, 4);
        let tile_blocks = by_cache.min(blocks * columns.div_ceil(panel) / wanted).max(1);
        let tiles = blocks.div_ceil(tile_blocks);
        let tile_columns = columns.div_ceil(wanted.div_ceil(tiles.max(1))).next_multiple_of(panel).min(columns);
        let column_parts = columns.div_ceil(tile_columns);
        Self { blocks: tile_blocks, columns: tile_columns, column_parts, tasks: tiles * column_parts }
    }
}

pub(super) fn convolve<'a, F: Format, T: Float<Wide = F::Sum>>(
    scratch: &Scratch,
    pairs: &PairLists,
    rows: Rows<F::Word>,
    weights: &Panels<F>,
    epilogue: &Epilogue,
    out: Out<'a>,
) -> Result<View<'a>> {
    assert!(rows.stride == weights.depth + F::TAIL && rows.words.len() == pairs.inputs() * rows.stride);
    assert_eq!(pairs.offsets(), weights.offsets);
    let (outputs, columns, padded) = (pairs.order().len(), weights.columns, weights.padded_columns());
    let write = |epilogue: &Folded<T>, out: &Scattered<T>| {
        if outputs == 0 || columns == 0 {
            return Ok(());
        }
        let tiling = Tiling::new(pairs.blocks(), padded, weights.kernel.panel);
        tasks::share(tiling.tasks, &|claimed| {
            let mut room = scratch.take(0);
            for task in claimed {
                let blocks = tasks::part(task / tiling.column_parts, tiling.blocks, pairs.blocks());
                let part = tasks::part(task % tiling.column_parts, tiling.columns, padded);
                let order = &pairs.order()[pairs.slots(blocks.clone())];
                let mut sums = Aligned::zeros_in(room, order.len() * part.len());
                accumulate(pairs, blocks, rows, weights, part.clone(), &mut sums);
                let kept = part.start..part.end.min(columns);
                vectorized(
                    #[inline(always)]
                    || {
                        for (at, (&row, sums)) in order.iter().zip(sums.chunks_exact(part.len())).enumerate() {
                            if let Some(&later) = order.get(at + STORE_AHEAD) {
                                out.prefetch(later as usize * columns + kept.start, kept.len());
                                epilogue.prefetch(later as usize, kept.clone());
                            }
                            // SAFETY: the order is a permutation, so these columns of this row are this task's alone.
                            let out = unsafe { out.part(row as usize * columns + kept.start, kept.len()) };
                            epilogue.store(row as usize, kept.clone(), sums, out);
                        }
                    },
                );
                room = sums.into_room();
            }
            scratch.give(room);
        });
        Ok(())
    };
    // SAFETY: the tasks cover every block and every column.
    unsafe {
        write_to(out, &[outputs, columns], |out| Folded::with(epilogue, &weights.units, |folded| write(folded, out)))
    }
}

/// Adds the products of all offsets to `sums`, the `columns` of the slots of `blocks`.
fn accumulate<F: Format>(
    pairs: &PairLists,
    blocks: Range<usize>,
    rows: Rows<F::Word>,
    weights: &Panels<F>,
    columns: Range<usize>,
    sums: &mut [F::Sum],
) {
    let (slots, panel, depth) = (pairs.slots(blocks.clone()), weights.kernel.panel, weights.depth);
    assert_eq!(sums.len(), slots.len() * columns.len());
    let out = sums.as_mut_ptr().wrapping_sub(slots.start * columns.len());
    for offset in 0..pairs.offsets() {
        for first in columns.clone().step_by(panel) {
            let width = panel.min(columns.end - first);
            let product = Product {
                pairs: pairs.pairs(offset, blocks.clone()),
                left: rows.words.as_ptr(),
                left_row: rows.stride,
                left_step: 1,
                depth,
                cold: first == columns.start,
                right: weights.words[(offset * weights.padded_columns() + first) * depth..][..width * depth].as_ptr(),
                right_step: width,
                width,
                out: out.wrapping_add(first - columns.start),
                out_row: columns.len(),
            };
            // SAFETY: `PairLists` keeps inputs below the rows that `convolve` counted, and slots within their blocks.
            unsafe { weights.kernel.run(&product) };
        }
    }
}
