//! The convolution: a task sums a tile of output rows over all offsets, then stores it through the epilogue.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::format::Format;
use super::microkernel::{Microkernel, Product};
use super::pairs::{BLOCK_ROWS, PairLists};
use crate::conv::Weights;
use crate::cpu::float::Float;
use crate::cpu::memory::{Aligned, Scattered, read, tensor};
use crate::cpu::norm::Folded;
use crate::cpu::tasks::{self, vectorized};
use crate::norm::Epilogue;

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

/// Per offset and panel of columns, `depth` rows of words, padded with zeros to whole vectors.
pub(super) struct PackedWeights<F: Format> {
    kernel: Microkernel<F>,
    words: Aligned<F::Word>,
    offsets: usize,
    depth: usize,
    columns: usize,
}

impl<F: Format> PackedWeights<F> {
    pub(super) fn new<T: Float<Wide = F::Sum>>(kernel: Microkernel<F>, weights: Weights) -> Result<Self> {
        let ((offsets, channels, columns), source) = (weights.dims()?, &*read::<T>(weights.tensor)?);
        let (depth, padded) = (channels.div_ceil(F::GROUP), columns.next_multiple_of(kernel.lanes));
        let words = Aligned::filled(offsets, depth * padded, |offset, out: &mut [F::Word]| {
            let offset = if weights.mirrored { offsets - 1 - offset } else { offset };
            let matrix = &source[offset * channels * columns..][..channels * columns];
            vectorized(
                #[inline(always)]
                || match weights.transposed {
                    false => pack_rows::<F, T>(out, depth, kernel.panel, matrix, columns),
                    true => pack_columns::<F, T>(out, depth, kernel.panel, matrix, channels),
                },
            );
        })?;
        Ok(Self { kernel, words, offsets, depth, columns })
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    fn padded_columns(&self) -> usize {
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
) {
    let padded = out.len() / depth;
    for (step, rows) in matrix.chunks(F::GROUP * columns).enumerate() {
        for first in (0..columns).step_by(panel) {
            let (width, used) = (panel.min(padded - first), panel.min(columns - first));
            let out = &mut out[first * depth + step * width..][..used];
            for (column, (out, value)) in (first..).zip(out.iter_mut().zip(&rows[first..])) {
                let below = |row: usize| rows.get(row * columns + column).copied().unwrap_or_default();
                *out = F::word(|row| if row == 0 { value.widen() } else { below(row).widen() });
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
) {
    for (out, columns) in out.chunks_mut(depth * panel).zip(matrix.chunks(channels * panel)) {
        let width = out.len() / depth;
        for (column, values) in columns.chunks_exact(channels).enumerate() {
            for (out, values) in out.chunks_exact_mut(width).zip(values.chunks(F::GROUP)) {
                out[column] = F::word(|at| values.get(at).copied().unwrap_or_default().widen());
            }
        }
    }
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

/// `units` are the values of one step of each column's integer weights.
pub(super) fn convolve<F: Format, T: Float<Wide = F::Sum>>(
    pairs: &PairLists,
    rows: Rows<F::Word>,
    weights: &PackedWeights<F>,
    units: Option<&[f64]>,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    assert!(rows.stride == weights.depth + F::TAIL && rows.words.len() == pairs.inputs() * rows.stride);
    assert_eq!(pairs.offsets(), weights.offsets);
    let (outputs, columns, padded) = (pairs.order().len(), weights.columns, weights.padded_columns());
    if outputs == 0 || columns == 0 {
        return tensor(Vec::<T>::new(), (outputs, columns));
    }
    let (tiling, out) = (Tiling::new(pairs.blocks(), padded, weights.kernel.panel), Scattered::new(outputs * columns)?);
    Folded::<T>::with(epilogue, units.unwrap_or(&vec![1.0; columns]), |epilogue| {
        tasks::share(tiling.tasks, &|claimed| {
            let mut sums = Aligned::zeros(0);
            for task in claimed {
                let blocks = tasks::part(task / tiling.column_parts, tiling.blocks, pairs.blocks());
                let part = tasks::part(task % tiling.column_parts, tiling.columns, padded);
                let order = &pairs.order()[pairs.slots(blocks.clone())];
                let len = order.len() * part.len();
                if sums.len() < len {
                    sums = Aligned::zeros(len + len / 4);
                } else {
                    sums[..len].fill(Default::default());
                }
                accumulate(pairs, blocks, rows, weights, part.clone(), &mut sums[..len]);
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
            }
        });
        Ok(())
    })?;
    // SAFETY: the tasks cover every block and every column.
    tensor(unsafe { out.finish() }, (outputs, columns))
}

/// Adds the products of all offsets to `sums`, the `columns` of the slots of `blocks`.
fn accumulate<F: Format>(
    pairs: &PairLists,
    blocks: Range<usize>,
    rows: Rows<F::Word>,
    weights: &PackedWeights<F>,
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
