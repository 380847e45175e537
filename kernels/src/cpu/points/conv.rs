//! Convolutions over neighbour lists. The patches of a tile of rows are multiplied while they are in the cache, slot
//! by slot, and a slot that no edge of a row reaches costs that row nothing.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::patch::{Gatherer, Patch};
use super::scalar::Scalar;
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::{Left, Multiplier, Pair};
use crate::cpu::memory::{Elements, fill_elements, fill_rows, read, tensor};
use crate::cpu::tasks::{self, vectorized};
use crate::types::points::conv::{Edges, Products};

/// The elements of a tile's patches, if they were full.
const TILE_ELEMENTS: usize = 1 << 17;
/// The rows are cut into at most this many spans, each a task with a partial sum, of at least `SPAN_ROWS` rows.
const MAX_SPANS: usize = 128;
const SPAN_ROWS: usize = 512;

pub(crate) fn apply(edges: &Edges, x: &Tensor, products: Products) -> Result<(Option<Tensor>, Option<Tensor>)> {
    with_real!(x.dtype(), R => Job::<R>::new(edges, x, products)?.run(products.memory))
}

struct Job<'a, R: Scalar> {
    gatherer: Gatherer<'a, R>,
    rows: usize,
    slots: usize,
    channels: usize,
    tile_rows: usize,
    /// Packed, slot by slot.
    filters: Option<(Multiplier<R>, Aligned<R>)>,
    partner: Option<(Multiplier<R>, Elements<'a, R>)>,
}

/// The used parts of the patches of some rows.
struct Tile<R> {
    patch: Patch<R>,
    /// Per slot, `slot_stride` apart, the sums of the rows that use it.
    sums: Aligned<R>,
    slot_stride: usize,
    /// Per slot, each of those sums with its row in the tile.
    pairs: Vec<Vec<Pair>>,
    /// The padded rows of the convolution.
    out: Aligned<R>,
    /// The partner's rows for one slot, packed.
    partner: Aligned<R>,
    /// Each channel with its own row of the outer products.
    diagonal: Vec<Pair>,
}

impl<'a, R: Scalar> Job<'a, R> {
    fn new(edges: &'a Edges, x: &'a Tensor, products: Products<'a>) -> Result<Self> {
        let (slots, channels) = (edges.slots.count(), x.dim(1)?);
        let pack = |filters: &Tensor| -> Result<_> {
            let (multiplier, filters) = (R::multiplier(filters.dim(2)?), &*read::<R>(filters)?);
            let packed = Aligned::filled(slots, channels * multiplier.padded(), |slot, out| {
                multiplier.pack(filters, slot * channels..(slot + 1) * channels, out);
            })?;
            Ok((multiplier, packed))
        };
        let borrow = |partner: &'a Tensor| -> Result<_> { Ok((R::multiplier(partner.dim(1)?), read(partner)?)) };
        Ok(Self {
            gatherer: Gatherer::new(edges, x)?,
            rows: edges.lists.lists(),
            slots,
            channels,
            tile_rows: (TILE_ELEMENTS / (slots * channels).max(1)).clamp(24, 256),
            filters: products.filters.map(pack).transpose()?,
            partner: products.partner.map(borrow).transpose()?,
        })
    }

    /// The spans follow from the sizes alone and their partial sums are added in order, so neither the threads nor
    /// `memory`, which only says how many spans run at a time, can change a bit.
    fn run(&self, memory: usize) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (columns, _) = widths(&self.filters);
        let (partner_columns, partner_padded) = widths(&self.partner);
        let (patch_size, span_rows) = (self.slots * self.channels, self.rows.div_ceil(MAX_SPANS).max(SPAN_ROWS));
        let mut out = fill_elements::<R>(self.rows * columns, |_, _| ())?;
        let mut outer = fill_elements::<R>(patch_size * partner_padded, |_, _| ())?;

        let (mut rest, mut spans) = (&mut out[..], Vec::new());
        for span in 0..self.rows.div_ceil(span_rows) {
            let rows = tasks::part(span, span_rows, self.rows);
            spans.push((rows.clone(), parking_lot::Mutex::new(rest.split_off_mut(..rows.len() * columns))));
        }
        let span_bytes = (patch_size * self.tile_rows + outer.len()) * size_of::<R>();
        for wave in spans.chunks((memory / span_bytes.max(1)).max(1)) {
            let partials = tasks::map_with(
                wave.len(),
                || self.tile(),
                |tile, span| {
                    let ((rows, out), mut partial) = (&wave[span], Aligned::zeros(outer.len()));
                    self.span(rows.clone(), tile, out.lock().as_deref_mut().unwrap_or_default(), &mut partial);
                    partial
                },
            );
            tasks::for_each_item(outer.chunks_mut(tasks::TASK_ELEMENTS), |task, sums| {
                for partial in &partials {
                    sums.iter_mut().zip(&partial[task * tasks::TASK_ELEMENTS..]).for_each(|(sum, &part)| *sum += part);
                }
            });
        }
        drop(spans);

        let outer = fill_rows(patch_size, partner_columns, |row, out| {
            out.copy_from_slice(&outer[row * partner_padded..][..partner_columns]);
        })?;
        Ok((
            self.filters.as_ref().map(|_| tensor(out, (self.rows, columns))).transpose()?,
            self.partner.as_ref().map(|_| tensor(outer, (self.slots, self.channels, partner_columns))).transpose()?,
        ))
    }

    fn tile(&self) -> Tile<R> {
        // An odd number of cache lines spreads the slots over all sets of the cache.
        let slot_stride = ((self.tile_rows * self.channels).div_ceil(16) | 1) * 16;
        Tile {
            patch: Patch::new(self.slots, self.channels),
            sums: Aligned::zeros(self.slots * slot_stride),
            slot_stride,
            pairs: vec![Vec::new(); self.slots],
            out: Aligned::zeros(self.tile_rows * widths(&self.filters).1),
            partner: Aligned::zeros(self.tile_rows * widths(&self.partner).1),
            diagonal: (0..self.channels as u32).map(|channel| Pair { input: channel, slot: channel }).collect(),
        }
    }

    fn span(&self, rows: Range<usize>, tile: &mut Tile<R>, out: &mut [R], outer: &mut [R]) {
        if self.channels == 0 {
            return;
        }
        let (columns, _) = widths(&self.filters);
        for first in rows.clone().step_by(self.tile_rows) {
            let own = first..rows.end.min(first + self.tile_rows);
            self.fill(own.clone(), tile);
            self.convolve(tile, &mut out[(first - rows.start) * columns..][..own.len() * columns]);
            self.add_outer_products(first, tile, outer);
        }
    }

    fn fill(&self, rows: Range<usize>, tile: &mut Tile<R>) {
        let Tile { patch, sums, slot_stride, pairs, .. } = tile;
        pairs.iter_mut().for_each(Vec::clear);
        vectorized(
            #[inline(always)]
            || {
                for (place, row) in rows.enumerate() {
                    self.gatherer.gather(row, patch);
                    patch.drain(sums, |slot| {
                        let earlier = pairs[slot].len();
                        pairs[slot].push(Pair { input: earlier as u32, slot: place as u32 });
                        slot * *slot_stride + earlier * self.channels
                    });
                }
            },
        );
    }

    fn convolve(&self, tile: &mut Tile<R>, out: &mut [R]) {
        let Some((multiplier, filters)) = self.filters.as_ref().filter(|_| !out.is_empty()) else { return };
        let (depth, columns, padded) = (self.channels, multiplier.columns(), multiplier.padded());
        tile.out.fill(R::zero());
        for (slot, (pairs, filter)) in tile.pairs.iter().zip(filters.chunks_exact(depth * padded)).enumerate() {
            let left = Left { values: &tile.sums[slot * tile.slot_stride..], row: depth, step: 1, depth };
            multiplier.multiply_add(pairs, left, filter, &mut tile.out);
        }
        for (out, sums) in out.chunks_exact_mut(columns).zip(tile.out.chunks_exact(padded)) {
            out.copy_from_slice(&sums[..columns]);
        }
    }

    fn add_outer_products(&self, first_row: usize, tile: &mut Tile<R>, outer: &mut [R]) {
        let Some((multiplier, partner)) = self.partner.as_ref().filter(|_| !outer.is_empty()) else { return };
        let per_slot = outer.chunks_exact_mut(self.channels * multiplier.padded());
        for (slot, (pairs, outer)) in tile.pairs.iter().zip(per_slot).enumerate() {
            vectorized(
                #[inline(always)]
                || multiplier.pack(partner, pairs.iter().map(|pair| first_row + pair.slot as usize), &mut tile.partner),
            );
            let values = &tile.sums[slot * tile.slot_stride..];
            let left = Left { values, row: 1, step: self.channels, depth: pairs.len() };
            multiplier.multiply_add(&tile.diagonal, left, &tile.partner, outer);
        }
    }
}

/// The columns of a product, plain and padded. One that is not wanted has none.
fn widths<R: Scalar, T>(product: &Option<(Multiplier<R>, T)>) -> (usize, usize) {
    product.as_ref().map_or((0, 0), |(multiplier, _)| (multiplier.columns(), multiplier.padded()))
}
