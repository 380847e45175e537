//! The weight gradient: per offset, the sum over its pairs of the outer product of input and upstream gradient.

use std::mem::MaybeUninit;
use std::ops::Range;

use candle_core::Result;

use super::format::Format;
use super::microkernel::{Microkernel, Product};
use super::pairs::{Pair, PairLists};
use crate::cpu::aligned::Aligned;
use crate::cpu::float::Float;
use crate::cpu::memory::{Scattered, prefetch_run, read, write_to};
use crate::cpu::tasks::{self, vectorized};
use crate::{Out, View};

/// The pairs that are packed at a time.
const CHUNK: usize = 128;
/// The blocks whose rows stay in the cache while a task goes through its offsets.
const TILE_BLOCKS: usize = 4;
/// The most elements of all partial sums together.
const PARTIAL_ELEMENTS: usize = 1 << 22;
/// The most partial sums, and the fewest pairs per offset that are worth one.
const MAX_SPANS: usize = 64;
const SPAN_PAIRS: usize = 512;
/// How many pairs ahead the packing asks for its scattered rows.
const PACK_AHEAD: usize = 8;

pub(super) fn weight_gradient<'a, F: Format, T: Float<Wide = F::Sum>>(
    kernel: Microkernel<F>,
    pairs: &PairLists,
    x: &View,
    upstream: &View,
    out: Out<'a>,
) -> Result<View<'a>> {
    let (offsets, channels, columns) = (pairs.offsets(), x.dim(1)?, upstream.dim(1)?);
    let padded = columns.next_multiple_of(kernel.lanes);
    let size = offsets * channels * padded;
    let job = Job { kernel, pairs, x: &read::<T>(x)?, upstream: &read::<T>(upstream)?, channels, columns, padded };
    let write = |out: &Scattered<F::Sum>| {
        if size == 0 {
            return Ok(());
        }
        let spans = (pairs.pair_count() / (offsets * SPAN_PAIRS)).min(PARTIAL_ELEMENTS / size).clamp(1, MAX_SPANS);
        if spans == 1 && padded == columns {
            job.sum_spans(spans, out);
            return Ok(());
        }
        let partials = Scattered::new(spans * size)?;
        job.sum_spans(spans, &partials);
        // SAFETY: every partial sum has been written.
        let (partials, task_rows) = (unsafe { partials.finish() }, tasks::task_rows(columns));
        tasks::for_each((offsets * channels).div_ceil(task_rows), |task| {
            vectorized(
                #[inline(always)]
                || {
                    for row in tasks::part(task, task_rows, offsets * channels) {
                        // SAFETY: each row belongs to one task.
                        let out = unsafe { out.part(row * columns, columns) };
                        let out = out.write_copy_of_slice(&partials[row * padded..][..columns]);
                        for partial in partials.chunks_exact(size).skip(1) {
                            out.iter_mut().zip(&partial[row * padded..]).for_each(|(sum, &part)| *sum += part);
                        }
                    }
                },
            );
        });
        Ok(())
    };
    // SAFETY: either way, the tasks cover every offset and row.
    unsafe { write_to(out, &[offsets, channels, columns], write) }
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

/// A chunk of rows, copied together.
struct Packed<F: Format> {
    words: Aligned<F::Word>,
    /// The words from one group of pairs to the next.
    step: usize,
}

impl<F: Format> Packed<F> {
    fn new(width: usize) -> Self {
        // An odd number of cache lines spreads a column of the chunk over all sets of the cache.
        let step = (width.div_ceil(16) | 1) * 16;
        Self { words: Aligned::zeros((CHUNK + 1) * step), step }
    }

    /// Copies `width` values from each of the first `count` of `starts`; the others are only prefetched.
    #[inline(always)]
    fn fill<T: Float<Wide = F::Sum>>(&mut self, source: &[T], starts: &[usize], count: usize, width: usize) {
        let word = |a: T, b: T| F::word(|at| if at == 0 { a.widen() } else { b.widen() });
        for (group, out) in self.words.chunks_exact_mut(self.step).take(count.div_ceil(F::GROUP)).enumerate() {
            let first = group * F::GROUP;
            for &ahead in starts.get(first + PACK_AHEAD..).unwrap_or_default().iter().take(F::GROUP) {
                prefetch_run(source.as_ptr().wrapping_add(ahead), width);
            }
            let (out, values) = (&mut out[..width], &source[starts[first]..][..width]);
            if F::GROUP > 1 && first + 1 < count {
                for ((out, &a), &b) in out.iter_mut().zip(values).zip(&source[starts[first + 1]..]) {
                    *out = word(a, b);
                }
            } else {
                for (out, &a) in out.iter_mut().zip(values) {
                    *out = word(a, T::default());
                }
            }
        }
    }
}

struct Chunks<F: Format> {
    inputs: Packed<F>,
    gradients: Packed<F>,
    /// Where the rows of the pairs start, in the inputs and in the gradients.
    starts: [Vec<usize>; 2],
    /// Each input channel with its own row of sums.
    diagonal: Vec<Pair>,
}

impl<F: Format, T: Float<Wide = F::Sum>> Job<'_, F, T> {
    /// Writes all of `partials`: the padded gradient of each of `spans` runs of blocks.
    fn sum_spans(&self, spans: usize, partials: &Scattered<F::Sum>) {
        let (&Self { pairs, channels, padded, .. }, offsets) = (self, self.pairs.offsets());
        let size = offsets * channels * padded;
        // Only the cut into spans affects the order of the sums, so only the other cuts may follow the threads.
        let wanted = (16 * rayon::current_num_threads()).div_ceil(spans);
        let task_offsets = offsets.div_ceil(wanted);
        let task_channels = channels.div_ceil(wanted.div_ceil(offsets)).next_multiple_of(48).min(channels);
        let (offset_parts, channel_parts) = (offsets.div_ceil(task_offsets), channels.div_ceil(task_channels));
        tasks::share(spans * offset_parts * channel_parts, &|claimed| {
            let mut scratch = self.scratch(task_channels);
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
                        self.accumulate(pairs, rows.clone(), &mut scratch, sums);
                    }
                }
            }
        });
    }

    fn scratch(&self, rows: usize) -> Chunks<F> {
        let diagonal = (0..rows as u32).map(|row| Pair { input: row, slot: row }).collect();
        Chunks { inputs: Packed::new(rows), gradients: Packed::new(self.padded), starts: Default::default(), diagonal }
    }

    /// Adds the outer products of `pairs` to `sums`, for the input channels `rows`.
    fn accumulate(&self, pairs: &[Pair], rows: Range<usize>, scratch: &mut Chunks<F>, sums: &mut [F::Sum]) {
        let Chunks { inputs, gradients, starts: [input_starts, gradient_starts], diagonal } = scratch;
        assert!(F::TAIL == 0 && rows.len() <= inputs.step && sums.len() == rows.len() * self.padded);
        let order = self.pairs.order();
        input_starts.clear();
        input_starts.extend(pairs.iter().map(|pair| pair.input as usize * self.channels + rows.start));
        gradient_starts.clear();
        gradient_starts.extend(pairs.iter().map(|pair| order[pair.slot as usize] as usize * self.columns));

        let size = pairs.len().div_ceil(pairs.len().div_ceil(CHUNK * F::GROUP).max(1));
        for start in (0..pairs.len()).step_by(size.max(1)) {
            let count = size.min(pairs.len() - start);
            vectorized(
                #[inline(always)]
                || {
                    inputs.fill(self.x, &input_starts[start..], count, rows.len());
                    gradients.fill(self.upstream, &gradient_starts[start..], count, self.columns);
                },
            );
            for first in (0..self.padded).step_by(self.kernel.panel) {
                let product = Product {
                    pairs: &diagonal[..rows.len()],
                    left: inputs.words.as_ptr(),
                    left_row: 1,
                    left_step: inputs.step,
                    depth: count.div_ceil(F::GROUP),
                    cold: false,
                    right: gradients.words[first..].as_ptr(),
                    right_step: gradients.step,
                    width: self.kernel.panel.min(self.padded - first),
                    out: sums[first..].as_mut_ptr(),
                    out_row: self.padded,
                };
                // SAFETY: the scratch holds `CHUNK` groups, which is at least the depth; the assertion covers the rest.
                unsafe { self.kernel.run(&product) };
            }
        }
    }
}
