//! Weights in the order in which a microkernel reads them.

use candle_core::{Result, Tensor};

use super::format::Format;
use super::microkernel::Microkernel;
use crate::cpu::aligned::Aligned;
use crate::cpu::context::Scratch;
use crate::cpu::float::Float;
use crate::cpu::memory::{fill_rows, read, tensor};
use crate::cpu::tasks::vectorized;
use crate::types::conv::Matrices;

/// Per offset and panel of columns, `depth` rows of words, padded with zeros to whole vectors.
pub(super) struct Panels<F: Format> {
    pub(super) kernel: Microkernel<F>,
    pub(super) words: Aligned<F::Word>,
    pub(super) offsets: usize,
    pub(super) depth: usize,
    pub(super) columns: usize,
    /// What a stored 1 stands for in each column.
    pub(super) units: Vec<f64>,
    channels: usize,
}

impl<F: Format> Panels<F> {
    /// Packs weights of type `T`. `store` turns a column and a value of it into what is stored.
    pub(super) fn new<T: Float<Wide = F::Sum>>(
        kernel: Microkernel<F>,
        weights: &Matrices,
        scratch: Option<&Scratch>,
        store: impl Fn(usize, F::Sum) -> F::Sum + Sync,
    ) -> Result<Self> {
        let ((offsets, channels, columns), source) = (weights.dims()?, &*read::<T>(&weights.values)?);
        let (depth, padded) = (channels.div_ceil(F::GROUP), columns.next_multiple_of(kernel.lanes));
        let room = scratch.map_or_else(Vec::new, |scratch| scratch.take(offsets * depth * padded));
        let words = Aligned::filled_in(room, offsets, depth * padded, |offset, out: &mut [F::Word]| {
            let offset = if weights.orientation.mirrored { offsets - 1 - offset } else { offset };
            let matrix = &source[offset * channels * columns..][..channels * columns];
            vectorized(
                #[inline(always)]
                || match weights.orientation.transposed {
                    false => pack_rows::<F, T>(out, depth, kernel.panel, matrix, columns, &store),
                    true => pack_columns::<F, T>(out, depth, kernel.panel, matrix, channels, &store),
                },
            );
        })?;
        Ok(Self { kernel, words, offsets, depth, columns, units: vec![1.0; columns], channels })
    }

    /// The `[offsets, in, out]` weights again. `value` takes one of its `GROUP` values from a word.
    pub(super) fn unpack<T: Float<Wide = F::Sum>>(&self, value: fn(F::Word, usize) -> F::Sum) -> Result<Tensor> {
        let (&Self { offsets, channels, columns, depth, .. }, padded) = (self, self.padded_columns());
        let values = fill_rows(offsets * channels, columns, |row, out: &mut [T]| {
            let (offset, channel) = (row / channels, row % channels);
            for (first, out) in (0..).step_by(self.kernel.panel).zip(out.chunks_mut(self.kernel.panel)) {
                let width = self.kernel.panel.min(padded - first);
                let words = &self.words[(offset * padded + first) * depth + channel / F::GROUP * width..];
                out.iter_mut().zip(words).for_each(|(out, &word)| *out = T::narrow(value(word, channel % F::GROUP)));
            }
        })?;
        tensor(values, (offsets, channels, columns))
    }

    pub(super) fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.kernel.lanes)
    }
}

/// The panels of an `[in, out]` matrix, which is read in order because it comes from main memory.
#[inline(always)]
fn pack_rows<F: Format, T: Float<Wide = F::Sum>>(
    out: &mut [F::Word],
    depth: usize,
    panel: usize,
    matrix: &[T],
    columns: usize,
    store: impl Fn(usize, F::Sum) -> F::Sum,
) {
    let padded = out.len() / depth;
    for (step, rows) in matrix.chunks(F::GROUP * columns).enumerate() {
        for first in (0..columns).step_by(panel) {
            let (width, used) = (panel.min(padded - first), panel.min(columns - first));
            let out = &mut out[first * depth + step * width..][..used];
            for (column, (out, value)) in (first..).zip(out.iter_mut().zip(&rows[first..])) {
                let below = |row: usize| rows.get(row * columns + column).copied().unwrap_or_default();
                *out = F::word(|row| store(column, if row == 0 { value.widen() } else { below(row).widen() }));
            }
        }
    }
}

/// The panels of an `[out, in]` matrix.
#[inline(always)]
fn pack_columns<F: Format, T: Float<Wide = F::Sum>>(
    out: &mut [F::Word],
    depth: usize,
    panel: usize,
    matrix: &[T],
    channels: usize,
    store: impl Fn(usize, F::Sum) -> F::Sum,
) {
    let panels = out.chunks_mut(depth * panel).zip(matrix.chunks(channels * panel));
    for (first, (out, columns)) in (0..).step_by(panel).zip(panels) {
        let width = out.len() / depth;
        for (column, values) in columns.chunks_exact(channels).enumerate() {
            for (out, values) in out.chunks_exact_mut(width).zip(values.chunks(F::GROUP)) {
                out[column] = F::word(|at| store(first + column, values.get(at).copied().unwrap_or_default().widen()));
            }
        }
    }
}
