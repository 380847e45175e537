//! What both passes read, and how they cut it up.

use std::f64::consts::LOG2_E;
use std::ops::Range;

use candle_core::{Result, WithDType};

use crate::cpu::conv::{Dense, Format};
use crate::cpu::float::Float;
use crate::cpu::memory::{Elements, prefetch_span, read, read_some};
use crate::types::curves::Heads;

/// The queries that the softmax takes at a time.
pub(super) const LANES: usize = 16;
/// The keys that it takes at a time, so that no step waits for the last.
pub(super) const KEYS: usize = 2;
pub(super) const RUN: usize = KEYS * LANES;
/// The scores of a block, of which two sets share the L1 cache with its keys and values.
const BLOCK_SCORES: usize = 3 << 10;
/// How many rows ahead scattered rows are asked for.
pub(super) const AHEAD: usize = 16;

/// The queries of a tile, which divide 64, and the keys of a block, a multiple of [`KEYS`].
pub(super) fn tiling<F: Format>(kernel: &Dense<F>, least: usize) -> (usize, usize) {
    let tile = kernel.best_columns().max(least);
    (tile, BLOCK_SCORES / tile)
}

/// The thirds of a row.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Query,
    Key,
    Value,
}

pub(super) struct Operands<'a, T: Float> {
    qkv: Elements<'a, T>,
    order: Elements<'a, u32>,
    cells: Elements<'a, i32>,
    table: Option<Elements<'a, T::Wide>>,
    reach: i64,
    pub(super) heads: usize,
    pub(super) width: usize,
    /// From the product of a query and a key to the base-2 logarithm of its weight.
    pub(super) scale: T::Wide,
}

impl<'a, T: Float> Operands<'a, T> {
    pub(super) fn read(heads: &'a Heads) -> Result<Self> {
        Ok(Self {
            qkv: read(&heads.qkv)?,
            order: read(&heads.patches.along.order)?,
            cells: read(&heads.patches.along.cells)?,
            table: read_some(heads.table.as_ref())?,
            reach: heads.reach as i64,
            heads: heads.count,
            width: heads.width,
            scale: WithDType::from_f64(LOG2_E / (heads.width as f64).sqrt()),
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.order.len()
    }

    /// Where a head of the row at `place` starts in the output.
    #[inline(always)]
    pub(super) fn in_output(&self, place: usize, head: usize) -> usize {
        (self.order[place] as usize * self.heads + head) * self.width
    }

    /// Where a part of it starts in the input.
    #[inline(always)]
    pub(super) fn in_input(&self, place: usize, head: usize, part: Part) -> usize {
        ((3 * self.order[place] as usize + part as usize) * self.heads + head) * self.width
    }

    /// That part.
    #[inline(always)]
    pub(super) fn row(&self, place: usize, head: usize, part: Part) -> &[T] {
        &self.qkv[self.in_input(place, head, part)..][..self.width]
    }

    /// Starts loading that part of the head of those of the `places` that exist.
    #[inline(always)]
    pub(super) fn ask_for(&self, places: Range<usize>, head: usize, part: Part) {
        self.ask_for_like_input(self.qkv.as_ptr(), places, head, part);
    }

    /// Likewise in a matrix of the input's shape.
    #[inline(always)]
    pub(super) fn ask_for_like_input(&self, matrix: *const T, places: Range<usize>, head: usize, part: Part) {
        for place in places.start..places.end.min(self.rows()) {
            prefetch_span(matrix.wrapping_add(self.in_input(place, head, part)), self.width);
        }
    }

    /// Likewise in a matrix of the output's shape.
    pub(super) fn ask_for_like_output(&self, matrix: *const T, places: &Range<usize>, head: usize) {
        for place in places.start..places.end.min(self.rows()) {
            prefetch_span(matrix.wrapping_add(self.in_output(place, head)), self.width);
        }
    }

    /// Calls `take` with each of the `places`, counted from the first, and that part of its head.
    #[inline(always)]
    pub(super) fn gather(&self, places: Range<usize>, head: usize, part: Part, mut take: impl FnMut(usize, &[T])) {
        for (index, place) in places.enumerate() {
            self.ask_for(place + AHEAD..place + AHEAD + 1, head, part);
            take(index, self.row(place, head, part));
        }
    }

    /// The rows of the table, or 0 without one.
    pub(super) fn entries(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.len() / self.heads)
    }

    /// With a table, calls `visit` with where each pair is in a block's scores, and its row for each axis.
    #[inline(always)]
    pub(super) fn for_each_pair(
        &self,
        (queries, keys): (&Range<usize>, &Range<usize>),
        tile: usize,
        mut visit: impl FnMut(usize, [usize; 3]),
    ) {
        if self.table.is_none() {
            return;
        }
        let (cells, reach) = (self.cells.as_chunks::<4>().0, self.reach);
        let cell = |place: usize| cells[self.order[place] as usize].map(i64::from);
        let queries: Vec<_> = queries.clone().map(cell).collect();
        for (row, key) in keys.clone().map(cell).enumerate() {
            for (lane, query) in queries.iter().enumerate() {
                let distance = |axis: usize| (query[axis + 1] - key[axis + 1]).max(-reach).min(reach);
                let entry = |axis: usize| (axis as i64 * (2 * reach + 1) + reach + distance(axis)) as usize;
                visit(row * tile + lane, [entry(0), entry(1), entry(2)]);
            }
        }
    }

    /// Adds a head's bias to the products of a block, in their units.
    pub(super) fn add_bias(
        &self,
        head: usize,
        block: (&Range<usize>, &Range<usize>),
        tile: usize,
        scores: &mut [T::Wide],
    ) {
        let (Some(table), unit) = (self.table.as_deref(), T::Wide::from_f64((self.width as f64).sqrt())) else {
            return;
        };
        let bias = |entry: usize| table[entry * self.heads + head];
        self.for_each_pair(block, tile, |at, [x, y, z]| scores[at] += (bias(x) + bias(y) + bias(z)) * unit);
    }
}

/// `range` in pieces of at most `size`.
pub(super) fn pieces(range: &Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let end = range.end;
    range.clone().step_by(size).map(move |first| first..end.min(first + size))
}
