//! Weights in the order in which a microkernel reads them.

use std::sync::Arc;

use candle_core::{Result, Tensor, WithDType};

use super::format::Format;
use super::kernel::{Layout, Microkernel};
use crate::cpu::aligned::Aligned;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::lanes::{each, in_lanes, put, run};
use crate::cpu::memory::{fill_rows, read, tensor};
use crate::cpu::tasks::widest;
use crate::types::conv::Matrices;

/// The most values of a word.
const MAX_GROUP: usize = 4;

/// A matrix per offset, in the [`Layout`] of a kernel.
pub(super) struct Panels<F: Format> {
    pub(super) kernel: Arc<dyn Microkernel<F>>,
    pub(super) layout: Layout,
    pub(super) words: Aligned<F::Word>,
    pub(super) offsets: usize,
    /// The words of an input row.
    pub(super) depth: usize,
    pub(super) columns: usize,
    /// What a stored 1 stands for in each column.
    pub(super) units: Vec<F::Sum>,
    channels: usize,
}

impl<F: Format> Panels<F> {
    /// Packs weights of type `T` as they are.
    pub(super) fn new<T: Float<Wide = F::Sum>>(
        kernel: Arc<dyn Microkernel<F>>,
        weights: &Matrices,
        scratch: Option<&Scratch>,
    ) -> Result<Self> {
        let ones = vec![WithDType::from_f64(1.0); weights.dims()?.2];
        Self::in_units::<T>(kernel, weights, scratch, ones, |value, _| value)
    }

    /// `store` turns a value and the unit of its column into what is stored.
    pub(super) fn in_units<T: Float<Wide = F::Sum>>(
        kernel: Arc<dyn Microkernel<F>>,
        weights: &Matrices,
        scratch: Option<&Scratch>,
        units: Vec<F::Sum>,
        store: impl Fn(F::Sum, F::Sum) -> F::Sum + Sync,
    ) -> Result<Self> {
        let ((offsets, channels, columns), source) = (weights.dims()?, &*read::<T>(&weights.values)?);
        let layout = kernel.layout(columns);
        let depth = channels.div_ceil(F::GROUP).next_multiple_of(layout.run);
        let (steps, padded) = (depth.next_multiple_of(layout.steps), columns.next_multiple_of(layout.lanes));
        let room = scratch.map_or_else(Vec::new, |scratch| scratch.take(offsets * steps * padded));
        let words = Aligned::filled_in(room, offsets, steps * padded, |offset, out: &mut [F::Word]| {
            let offset = if weights.orientation.mirrored { offsets - 1 - offset } else { offset };
            let matrix = &source[offset * channels * columns..][..channels * columns];
            widest(
                #[inline(always)]
                || match weights.orientation.transposed {
                    false => pack_rows::<F, T>(out, steps, layout.panel, matrix, &units, &store),
                    true => pack_columns::<F, T>(out, steps, layout.panel, matrix, &units, &store),
                },
            );
            if layout.run > 1 {
                out.chunks_mut(steps * layout.panel).for_each(|panel| join_steps(panel, steps, layout.run));
            }
        })?;
        Ok(Self { kernel, layout, words, offsets, depth, columns, units, channels })
    }

    /// The `[offsets, in, out]` weights again. `value` takes one of its `GROUP` values from a word.
    pub(super) fn unpack<T: Float<Wide = F::Sum>>(&self, value: fn(F::Word, usize) -> F::Sum) -> Result<Tensor> {
        let (&Self { offsets, channels, columns, layout: Layout { panel, run, .. }, .. }, padded) =
            (self, self.padded_columns());
        let steps = self.depth.next_multiple_of(self.layout.steps);
        let values = fill_rows(offsets * channels, columns, |row, out: &mut [T]| {
            let (offset, step, part) = (row / channels, row % channels / F::GROUP, row % channels % F::GROUP);
            for (first, out) in (0..).step_by(panel).zip(out.chunks_mut(panel)) {
                let within = step / run * run * panel.min(padded - first) + step % run;
                let words = self.words[(offset * padded + first) * steps + within..].iter().step_by(run);
                out.iter_mut().zip(words).for_each(|(out, &word)| *out = T::narrow(value(word, part)));
            }
        })?;
        tensor(values, (offsets, channels, columns))
    }

    pub(super) fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.layout.lanes)
    }
}

/// The panels of an `[in, out]` matrix, which is read in order because it comes from main memory.
#[inline(always)]
fn pack_rows<F: Format, T: Float<Wide = F::Sum>>(
    out: &mut [F::Word],
    steps: usize,
    panel: usize,
    matrix: &[T],
    units: &[F::Sum],
    store: impl Fn(F::Sum, F::Sum) -> F::Sum,
) {
    let (padded, columns) = (out.len() / steps, units.len());
    let zeros = vec![T::default(); columns];
    for (step, rows) in matrix.chunks(F::GROUP * columns).enumerate() {
        let rows = each::<MAX_GROUP, _>(|row| rows.get(row * columns..(row + 1) * columns).unwrap_or(&zeros));
        for first in (0..columns).step_by(panel) {
            let out = &mut out[first * steps + step * panel.min(padded - first)..];
            in_lanes!(panel.min(columns - first), |at, N| {
                let values = each::<MAX_GROUP, [T; N]>(|row| run(rows[row % F::GROUP], first + at));
                let units = run::<N, _>(units, first + at);
                put::<N, _>(out, at, |lane| F::word(|row| store(values[row][lane].widen(), units[lane])));
            });
        }
    }
}

/// The panels of an `[out, in]` matrix. A cache line's worth of columns become words, and are then turned in the cache.
#[inline(always)]
fn pack_columns<F: Format, T: Float<Wide = F::Sum>>(
    out: &mut [F::Word],
    steps: usize,
    panel: usize,
    matrix: &[T],
    units: &[F::Sum],
    store: impl Fn(F::Sum, F::Sum) -> F::Sum,
) {
    const LINE: usize = 16;
    let (padded, channels) = (out.len() / steps, matrix.len() / units.len());
    let stride = (steps.div_ceil(LINE) | 1) * LINE;
    let mut words = vec![F::Word::default(); LINE * stride];
    for start in (0..units.len()).step_by(panel) {
        let (width, end) = (panel.min(padded - start), units.len().min(start + panel));
        for first in (start..end).step_by(LINE) {
            let count = LINE.min(end - first);
            for (column, words) in (first..first + count).zip(words.chunks_exact_mut(stride)) {
                let (groups, unit) = (matrix[column * channels..][..channels].chunks_exact(F::GROUP), units[column]);
                if let rest @ [_, ..] = groups.remainder() {
                    words[groups.len()] = F::word(|at| store(rest.get(at).copied().unwrap_or_default().widen(), unit));
                }
                for (word, values) in words.iter_mut().zip(groups) {
                    *word = F::word(|at| store(values[at].widen(), unit));
                }
            }
            let rows = each::<LINE, _>(|column| &words[column * stride..][..steps]);
            for step in 0..steps {
                let out = &mut out[start * steps + step * width + first - start..][..count];
                match out.first_chunk_mut() {
                    Some(line) => *line = each::<LINE, _>(|column| rows[column][step]),
                    None => out.iter_mut().zip(rows).for_each(|(out, row)| *out = row[step]),
                }
            }
        }
    }
}

/// Puts each column's words of `run` steps side by side.
fn join_steps<W: Copy>(panel: &mut [W], steps: usize, run: usize) {
    let (width, apart) = (panel.len() / steps, panel.to_vec());
    for (joined, apart) in panel.chunks_exact_mut(run * width).zip(apart.chunks_exact(run * width)) {
        joined.iter_mut().enumerate().for_each(|(at, word)| *word = apart[at % run * width + at / run]);
    }
}
