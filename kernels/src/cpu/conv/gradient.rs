//! The weight gradient: per offset, the sum over its pairs of the outer product of input and upstream gradient.

use std::mem::MaybeUninit;

use candle_core::Result;

use super::kernel::{GradientKernel, Span};
use super::pairs::PairLists;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::memory::{Scattered, read, write_to};
use crate::cpu::tasks::{self, vectorized};
use crate::{Out, View};

/// The most elements of all partial sums together.
const PARTIAL_ELEMENTS: usize = 1 << 21;
/// The most partial sums, and the fewest pairs per offset that are worth one.
const MAX_SPANS: usize = 64;
const SPAN_PAIRS: usize = 1024;
/// Fewer tasks than this per thread would leave threads idle at the end.
const TASKS_PER_THREAD: usize = 8;
/// A multiple of every kernel's tile.
const TASK_CHANNELS: usize = 48;

pub(super) fn weight_gradient<'a, T: Float>(
    kernel: &dyn GradientKernel<T>,
    scratch: &Scratch,
    pairs: &PairLists,
    x: &View,
    upstream: &View,
    out: Out<'a>,
) -> Result<View<'a>> {
    let (offsets, channels, columns) = (pairs.offsets(), x.dim(1)?, upstream.dim(1)?);
    let (x, upstream) = (&*read::<T>(x)?, &*read::<T>(upstream)?);
    assert!(x.len() == pairs.inputs() * channels && upstream.len() == pairs.order().len() * columns);
    let whole = Span {
        pairs,
        blocks: 0..pairs.blocks(),
        offsets: 0..offsets,
        x,
        all_channels: channels,
        channels: 0..channels,
        upstream,
        columns,
    };
    let padded @ [height, width] =
        [channels.next_multiple_of(kernel.padding()[0]), columns.next_multiple_of(kernel.padding()[1])];
    let size = offsets * height * width;
    let write = |out: &Scattered<T::Wide>| {
        if size == 0 {
            return Ok(());
        }
        let spans = (pairs.pair_count() / (offsets * SPAN_PAIRS)).min(PARTIAL_ELEMENTS / size).clamp(1, MAX_SPANS);
        if spans == 1 && padded == [channels, columns] {
            sum_spans(kernel, &whole, padded, spans, out);
            return Ok(());
        }
        let partials = Scattered::in_room(scratch.take(spans * size), spans * size)?;
        sum_spans(kernel, &whole, padded, spans, &partials);
        // SAFETY: every partial sum has been written.
        let (partials, task_rows) = (unsafe { partials.finish() }, tasks::task_rows(spans * columns));
        tasks::for_each((offsets * channels).div_ceil(task_rows), |task| {
            vectorized(
                #[inline(always)]
                || {
                    for row in tasks::part(task, task_rows, offsets * channels) {
                        let start = (row / channels * height + row % channels) * width;
                        // SAFETY: each row belongs to one task.
                        let out = unsafe { out.part(row * columns, columns) };
                        let out = out.write_copy_of_slice(&partials[start..][..columns]);
                        for partial in partials.chunks_exact(size).skip(1) {
                            out.iter_mut().zip(&partial[start..]).for_each(|(sum, &part)| *sum += part);
                        }
                    }
                },
            );
        });
        scratch.give(partials);
        Ok(())
    };
    // SAFETY: either way, the tasks cover every offset and row.
    unsafe { write_to(out, &[offsets, channels, columns], write) }
}

/// Writes all of `partials`: the padded gradient of each of `spans` runs of blocks.
fn sum_spans<T: Float>(
    kernel: &dyn GradientKernel<T>,
    whole: &Span<T>,
    [height, width]: [usize; 2],
    spans: usize,
    partials: &Scattered<T::Wide>,
) {
    let (offsets, blocks) = (whole.offsets.len(), whole.blocks.len());
    // Only the cut into spans affects the order of the sums, so only the other cuts may follow the threads.
    let wanted = (TASKS_PER_THREAD * tasks::threads()).div_ceil(spans);
    let task_offsets = offsets.div_ceil(wanted);
    let task_rows = height.div_ceil(wanted.div_ceil(offsets)).next_multiple_of(TASK_CHANNELS).min(height);
    let (offset_parts, row_parts) = (offsets.div_ceil(task_offsets), height.div_ceil(task_rows));
    tasks::for_each(spans * offset_parts * row_parts, |task| {
        let (number, rows) = (task / (offset_parts * row_parts), tasks::part(task % row_parts, task_rows, height));
        let span = Span {
            blocks: number * blocks / spans..(number + 1) * blocks / spans,
            offsets: tasks::part(task / row_parts % offset_parts, task_offsets, offsets),
            channels: rows.start..rows.end.min(whole.all_channels),
            ..*whole
        };
        // SAFETY: no other task has this span, offset and rows, and the fill initialises them.
        let zeros = |offset: usize| unsafe {
            let sums = partials.part(((number * offsets + offset) * height + rows.start) * width, rows.len() * width);
            sums.fill(MaybeUninit::new(Default::default()));
            sums.assume_init_mut()
        };
        // SAFETY: `weight_gradient` has checked the rows of both matrices.
        unsafe { kernel.accumulate(&span, &mut span.offsets.clone().map(zeros).collect::<Vec<_>>()) };
    });
}
