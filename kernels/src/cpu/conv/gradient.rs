//! The weight gradient: per offset, the sum over its pairs of the outer product of input and upstream gradient.

use std::mem::MaybeUninit;
use std::ops::Range;

use candle_core::{Result, Tensor};

use super::format::Format;
use super::microkernel::{Microkernel, Product};
use super::pairs::{Pair, PairLists};
use crate::cpu::float::Float;
use crate::cpu::memory::{Aligned, Scattered, fill_rows, prefetch_run, read, tensor};
use crate::cpu::tasks::{self, vectorized};

/// The pairs that are packed at a time.
const CHUNK: usize = 128;
/// The blocks whose rows stay in the cache while a task goes through its offsets.
const TILE_BLOCKS: usize = 8;
/// The most elements of all partial sums together.
const PARTIAL_ELEMENTS: usize = 1 << 22;
/// The most partial sums, and the fewest pairs per offset that are worth one.
const MAX_SPANS: usize = 64;
const SPAN_PAIRS: usize = 512;
/// How many pairs ahead the packing asks for its scattered rows.
const PACK_AHEAD: usize = 8;

pub(super) fn weight_gradient<F: Format, T: Float<Wide = F::Sum>>(
    kernel: Microkernel<F>,
    pairs: &PairLists,
    x: &Tensor,
    upstream: &Tensor,
) -> Result<Tensor> {
    let (offsets, channels, columns) = (pairs.offsets(), x.dim(1)?, upstream.dim(1)?);
    let (padded, shape) = (columns.next_multiple_of(kernel.lanes), (offsets, channels, columns));
    let size = offsets * channels * padded;
    if size == 0 {
        return tensor(Vec::<F::Sum>::new(), shape);
    }
    let job = Job { kernel, pairs, x: &read::<T>(x)?, upstream: &read::<T>(upstream)?, channels, columns, padded };

    // Only the cut into spans of blocks affects the order of the sums, so only the other cuts may follow the threads.
    let spans = (pairs.pair_count() / (offsets * SPAN_PAIRS)).min(PARTIAL_ELEMENTS / size).clamp(1, MAX_SPANS);
    let wanted = (16 * rayon::current_num_threads()).div_ceil(spans);
    let task_offsets = offsets.div_ceil(wanted);
    let task_channels = channels.div_ceil(wanted.div_ceil(offsets)).next_multiple_of(48).min(channels);
    let (offset_parts, channel_parts) = (offsets.div_ceil(task_offsets), channels.div_ceil(task_channels));

    let partials = Scattered::<F::Sum>::new(spans * size)?;
    tasks::share(spans * offset_parts * channel_parts, &|claimed| {
        let mut scratch = job.scratch(task_channels);
        for task in claimed {
            let span = task / (offset_parts * channel_parts);
            let blocks = span * pairs.blocks() / spans..(span + 1) * pairs.blocks() / spans;
            let rows = tasks::part(task % channel_parts, task_channels, channels);
            let own = |offset: usize| {
                // SAFETY: no other task has this span, offset and rows, and the fill initialises them.
                unsafe {
                    let sums =
                        partials.part(span * size + (offset * channels + rows.start) * padded, rows.len() * padded);
                    sums.fill(MaybeUninit::new(Default::default()));
                    (offset, sums.assume_init_mut())
                }
            };
            let mut sums: Vec<_> =
                tasks::part(task / channel_parts % offset_parts, task_offsets, offsets).map(own).collect();
            for first in blocks.clone().step_by(TILE_BLOCKS) {
                for (offset, sums) in &mut sums {
                    let pairs = pairs.pairs(*offset, first..blocks.end.min(first + TILE_BLOCKS));
                    job.accumulate(pairs, rows.clone(), &mut scratch, sums);
                }
            }
        }
    });
    // SAFETY: the tasks cover every span, offset and row.
    let partials = unsafe { partials.finish() };
    if spans == 1 && padded == columns {
        return tensor(partials, shape);
    }
    let sums = fill_rows(offsets * channels, columns, |row, out: &mut [F::Sum]| {
        for partial in partials.chunks_exact(size) {
            out.iter_mut().zip(&partial[row * padded..]).for_each(|(sum, &part)| *sum += part);
        }
    })?;
    tensor(sums, shape)
}

struct Job<'a, F: Format, T> {
    kernel: Microkernel<F>,
    pairs: &'a PairLists,
    x: &'a [T],
    upstream: &'a [T],
    channels: usize,
    columns: usize,
    padded: usize,
}

struct Scratch<F: Format> {
    /// A chunk's inputs, a row of `left_step` words per group of pairs.
    left: Aligned<F::Word>,
    left_step: usize,
    /// A chunk's gradients, panel by panel.
    right: Aligned<F::Word>,
    /// Each input channel with its own row of sums.
    diagonal: Vec<Pair>,
}

impl<F: Format, T: Float<Wide = F::Sum>> Job<'_, F, T> {
    fn scratch(&self, rows: usize) -> Scratch<F> {
        // An odd number of cache lines spreads a column of the chunk over all sets of the cache.
        let left_step = (rows.div_ceil(16) | 1) * 16;
        Scratch {
            left: Aligned::zeros((CHUNK + 1) * left_step),
            left_step,
            right: Aligned::zeros(CHUNK * self.padded),
            diagonal: (0..rows as u32).map(|row| Pair { input: row, slot: row }).collect(),
        }
    }

    /// Adds the outer products of `pairs` to `sums`, for the input channels `rows`.
    fn accumulate(&self, pairs: &[Pair], rows: Range<usize>, scratch: &mut Scratch<F>, sums: &mut [F::Sum]) {
        assert!(F::TAIL == 0 && rows.len() <= scratch.left_step && sums.len() == rows.len() * self.padded);
        let size = pairs.len().div_ceil(pairs.len().div_ceil(CHUNK * F::GROUP).max(1));
        for start in (0..pairs.len()).step_by(size.max(1)) {
            let count = size.min(pairs.len() - start);
            vectorized(
                #[inline(always)]
                || self.pack(&pairs[start..], count, rows.clone(), scratch),
            );
            for first in (0..self.padded).step_by(self.kernel.panel) {
                let product = Product {
                    pairs: &scratch.diagonal[..rows.len()],
                    left: scratch.left.as_ptr(),
                    left_row: 1,
                    left_step: scratch.left_step,
                    depth: count.div_ceil(F::GROUP),
                    right: scratch.right[first * CHUNK..].as_ptr(),
                    width: self.kernel.panel.min(self.padded - first),
                    out: sums[first..].as_mut_ptr(),
                    out_row: self.padded,
                };
                // SAFETY: the scratch holds `CHUNK` groups, which is at least the depth; the assertion covers the rest.
                unsafe { self.kernel.run(&product) };
            }
        }
    }

    /// Copies the rows of the first `count` of `pairs` into the scratch.
    #[inline(always)]
    fn pack(&self, pairs: &[Pair], count: usize, rows: Range<usize>, scratch: &mut Scratch<F>) {
        let (order, panel) = (self.pairs.order(), self.kernel.panel);
        let input = |pair: &Pair| &self.x[pair.input as usize * self.channels..][rows.clone()];
        let gradient =
            |pair: &Pair| &self.upstream[order[pair.slot as usize] as usize * self.columns..][..self.columns];
        let (left, right) = (&mut *scratch.left, &mut *scratch.right);
        for (step, group) in pairs[..count].chunks(F::GROUP).enumerate() {
            for later in pairs.iter().skip(step * F::GROUP + PACK_AHEAD).take(F::GROUP) {
                prefetch_run(input(later).as_ptr(), rows.len());
                prefetch_run(gradient(later).as_ptr(), self.columns);
            }
            let second = group.get(1).filter(|_| F::GROUP > 1);
            interleave::<F, T>(&mut left[step * scratch.left_step..], input(&group[0]), second.map(input));
            let (values, second) = (gradient(&group[0]), second.map(gradient));
            for first in (0..self.columns).step_by(panel) {
                let (width, used) = (panel.min(self.padded - first), first..self.columns.min(first + panel));
                let out = &mut right[first * CHUNK + step * width..];
                interleave::<F, T>(out, &values[used.clone()], second.map(|second| &second[used]));
            }
        }
    }
}

/// One word per column from one or two rows.
#[inline(always)]
fn interleave<F: Format, T: Float<Wide = F::Sum>>(out: &mut [F::Word], first: &[T], second: Option<&[T]>) {
    let word = |a: T, b: T| F::word(|at| if at == 0 { a.widen() } else { b.widen() });
    let out = &mut out[..first.len()];
    match second {
        Some(second) => out.iter_mut().zip(first).zip(second).for_each(|((out, &a), &b)| *out = word(a, b)),
        None => {
            // Fixed-size pieces become vector moves; a plain loop would become a call to `memcpy`.
            let ((out_pieces, out_rest), (pieces, rest)) = (out.as_chunks_mut::<8>(), first.as_chunks::<8>());
            for (out, piece) in out_pieces.iter_mut().zip(pieces) {
                *out = piece.map(|a| word(a, T::default()));
            }
            out_rest.iter_mut().zip(rest).for_each(|(out, &a)| *out = word(a, T::default()));
        }
    }
}
