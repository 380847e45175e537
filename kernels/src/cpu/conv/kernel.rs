//! What a convolution asks of an instruction set.

use std::ops::Range;
use std::sync::Arc;

use half::bf16;

use super::format::{Bf16Pairs, BiasedQuads, Format, I8Quads, I16Pairs};
use super::pairs::{Pair, PairLists};
use super::registers::Dense;
use crate::cpu::float::Float;

/// One way to multiply a format, with its own tiles, layout and scratch. One exists only on a CPU that can run it.
pub(super) trait Microkernel<F: Format>: Send + Sync {
    fn name(&self) -> &'static str;

    /// How it wants weights with this many columns packed.
    fn layout(&self, columns: usize) -> Layout;

    /// Adds the products of all offsets, in their order, to the `sums` of a tile: a row per slot.
    ///
    /// `room` is this thread's, and stays from one tile to the next.
    ///
    /// # Safety
    /// The tile must be as its fields describe, and `sums` hold its slots times its columns.
    unsafe fn accumulate(&self, tile: &Tile<F>, sums: &mut [F::Sum], room: &mut Vec<F::Word>);
}

/// One way to sum the outer products of rows of `T`, for the gradient of the weights.
pub(super) trait GradientKernel<T: Float>: Send + Sync {
    /// What the rows and the columns of each matrix of sums are padded to a multiple of.
    fn padding(&self) -> [usize; 2];

    /// Adds to `sums`, which has a matrix for each offset of the span, with padded channels and columns.
    ///
    /// # Safety
    /// The span must be as its fields describe.
    unsafe fn accumulate(&self, span: &Span<T>, sums: &mut [&mut [T::Wide]]);
}

/// The order of packed weights: per offset, panels of columns, each with a row of words per step.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The columns are padded with zeros to a multiple of this.
    pub(super) lanes: usize,
    /// The columns of each panel but the last.
    pub(super) panel: usize,
    /// The steps are padded with zeros to a multiple of this.
    pub(super) steps: usize,
    /// How many steps of one column lie side by side. Input rows are padded to a multiple of this.
    pub(super) run: usize,
    /// The fewest columns that are worth a task: a multiple of the panel.
    pub(super) task_columns: usize,
    /// How many sums a tile should have, which share the L2 cache with its input rows.
    pub(super) tile_sums: usize,
}

/// Some columns of the output rows of a run of blocks.
pub(super) struct Tile<'a, F: Format> {
    pub(super) pairs: &'a PairLists,
    pub(super) blocks: Range<usize>,
    /// A row of `depth + F::TAIL` words for each input of the pairs.
    pub(super) rows: &'a [F::Word],
    pub(super) depth: usize,
    /// A matrix for each offset of the pairs, in the kernel's own layout.
    pub(super) weights: &'a [F::Word],
    pub(super) layout: Layout,
    pub(super) padded_columns: usize,
    /// Whole panels.
    pub(super) columns: Range<usize>,
}

/// Weights of more bytes than this do not stay in the L2 cache from tile to tile.
const CACHED_WEIGHTS: usize = 1 << 19;

impl<'a, F: Format> Tile<'a, F> {
    /// The offsets that have pairs here.
    #[inline(always)]
    pub(super) fn offsets(&self) -> impl Iterator<Item = (usize, &'a [Pair])> + Clone + use<'a, F> {
        let (pairs, blocks) = (self.pairs, self.blocks.clone());
        let all = (0..pairs.offsets()).map(move |offset| (offset, pairs.pairs(offset, blocks.clone())));
        all.filter(|(_, pairs)| !pairs.is_empty())
    }

    /// The panels of an offset for these columns.
    #[inline(always)]
    pub(super) fn panels(&self, offset: usize, columns: Range<usize>) -> &'a [F::Word] {
        let depth = self.depth.next_multiple_of(self.layout.steps);
        &self.weights[(offset * self.padded_columns + columns.start) * depth..][..columns.len() * depth]
    }

    /// Whether the weights must be fetched before their use.
    pub(super) fn streams_weights(&self) -> bool {
        size_of_val(self.weights) > CACHED_WEIGHTS
    }
}

/// Some offsets and input channels of the pairs of a run of blocks.
pub(super) struct Span<'a, T> {
    pub(super) pairs: &'a PairLists,
    pub(super) blocks: Range<usize>,
    pub(super) offsets: Range<usize>,
    /// A row of `all_channels` for each input of the pairs.
    pub(super) x: &'a [T],
    pub(super) all_channels: usize,
    pub(super) channels: Range<usize>,
    /// A row of `columns` for each output.
    pub(super) upstream: &'a [T],
    pub(super) columns: usize,
}

impl<T> Span<'_, T> {
    /// Cuts each offset's pairs into runs of `chunk`, and takes those of all offsets in the order of the blocks in which
    /// they end, `tile_blocks` at a time, so that their rows stay in the cache meanwhile.
    ///
    /// `work` gets the offset's place in the span, where each pair's channels and columns start, and the same of the next
    /// chunk.
    #[inline(always)]
    pub(super) fn for_each_chunk(
        &self,
        tile_blocks: usize,
        chunk: usize,
        mut work: impl FnMut(usize, &[[usize; 2]], &[[usize; 2]]),
    ) {
        let (mut chunks, mut taken) = (Vec::new(), vec![0; self.offsets.len()]);
        for first in self.blocks.clone().step_by(tile_blocks) {
            let so_far = self.blocks.start..self.blocks.end.min(first + tile_blocks);
            for (place, (offset, taken)) in self.offsets.clone().zip(&mut taken).enumerate() {
                let ready = self.pairs.pairs(offset, so_far.clone())[*taken..].chunks(chunk);
                for pairs in ready.filter(|pairs| pairs.len() == chunk || so_far == self.blocks) {
                    chunks.push((place, pairs));
                    *taken += pairs.len();
                }
            }
        }
        let (order, mut starts, mut next) = (self.pairs.order(), Vec::new(), Vec::new());
        for at in 0..=chunks.len() {
            next.clear();
            next.extend(chunks.get(at).map_or(&[][..], |chunk| chunk.1).iter().map(|pair| {
                let output = order[pair.slot as usize] as usize;
                [pair.input as usize * self.all_channels + self.channels.start, output * self.columns]
            }));
            if at > 0 {
                work(chunks[at - 1].0, &starts, &next);
            }
            std::mem::swap(&mut starts, &mut next);
        }
    }
}

/// Kernels for the narrow formats, each list with the fastest first.
#[derive(Clone, Default)]
pub(super) struct Narrow {
    /// Without one, `bf16` is widened to `f32`.
    pub(super) bf16: Vec<Arc<dyn Microkernel<Bf16Pairs>>>,
    pub(super) bf16_gradient: Vec<Arc<dyn GradientKernel<bf16>>>,
    pub(super) bf16_dense: Option<Arc<Dense<Bf16Pairs>>>,
    pub(super) int8: Vec<IntegerKernel>,
}

/// A kernel for any of the formats that hold 8-bit values.
#[derive(Clone)]
pub(super) enum IntegerKernel {
    Signed(Arc<dyn Microkernel<I8Quads>>),
    #[cfg_attr(not(any(test, target_arch = "x86_64")), expect(dead_code))]
    Biased(Arc<dyn Microkernel<BiasedQuads>>),
    Widened(Arc<dyn Microkernel<I16Pairs>>),
}
