//! The convolution: a task sums a tile of output rows over all offsets, then stores it.

use std::ops::Range;

use super::format::Format;
use super::kernel::{Layout, Tile};
use super::pack::Panels;
use super::pairs::{BLOCK_ROWS, PairLists};
use super::sink::Sink;
use crate::cpu::aligned::Aligned;
use crate::cpu::context::Scratch;
use crate::cpu::tasks;

/// Fewer tasks than this per thread would leave threads idle at the end.
const TASKS_PER_THREAD: usize = 8;

/// How the output is cut into tasks. Each sum is built in the order of the offsets, however it is cut.
struct Tiling {
    blocks: usize,
    columns: usize,
    tile_blocks: usize,
    tile_columns: usize,
}

impl Tiling {
    fn new(blocks: usize, columns: usize, layout: Layout) -> Self {
        let wanted = TASKS_PER_THREAD * tasks::threads();
        let by_cache = (layout.tile_sums / (BLOCK_ROWS * columns)).clamp(2, 4);
        let tile_blocks = by_cache.min(blocks * columns.div_ceil(layout.task_columns) / wanted).max(1);
        let parts = wanted.div_ceil(blocks.div_ceil(tile_blocks));
        let tile_columns = columns.div_ceil(parts).next_multiple_of(layout.task_columns).min(columns);
        Self { blocks, columns, tile_blocks, tile_columns }
    }

    fn tasks(&self) -> usize {
        self.blocks.div_ceil(self.tile_blocks) * self.columns.div_ceil(self.tile_columns)
    }

    /// The blocks and the columns of a task.
    fn tile(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let parts = self.columns.div_ceil(self.tile_columns);
        (
            tasks::part(task / parts, self.tile_blocks, self.blocks),
            tasks::part(task % parts, self.tile_columns, self.columns),
        )
    }
}

/// Stores every row and column of the result in `sink`. `rows` has the words and the tail of each input.
pub(super) fn convolve<F: Format>(
    scratch: &Scratch,
    pairs: &PairLists,
    rows: &[F::Word],
    weights: &Panels<F>,
    sink: &dyn Sink<F::Sum>,
) {
    let (&Panels { depth, layout, .. }, padded_columns) = (weights, weights.padded_columns());
    let stride = depth + F::TAIL;
    assert!(rows.len() == pairs.inputs() * stride && pairs.offsets() == weights.offsets);
    if pairs.order().is_empty() || padded_columns == 0 {
        return;
    }
    let tiling = Tiling::new(pairs.blocks(), padded_columns, layout);
    tasks::share(tiling.tasks(), &|claimed| {
        let (mut sums_room, mut room) = (scratch.take(0), scratch.take(0));
        for task in claimed {
            let (blocks, columns) = tiling.tile(task);
            let (order, kept) =
                (&pairs.order()[pairs.slots(blocks.clone())], columns.start..columns.end.min(weights.columns));
            let mut sums = Aligned::zeros_in(sums_room, order.len() * columns.len());
            let tile = Tile { pairs, blocks, rows, depth, weights: &weights.words, layout, padded_columns, columns };
            // SAFETY: the assertion covers the rows, and `Panels` is in its kernel's layout. The order is a permutation, so
            // these columns of these rows are this task's alone.
            unsafe {
                weights.kernel.accumulate(&tile, &mut sums, &mut room);
                sink.store(order, kept, &sums);
            }
            sums_room = sums.into_room();
        }
        scratch.give(sums_room);
        scratch.give(room);
    });
}
