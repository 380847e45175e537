//! Summing the edges of a row into its patch: one vector of channels per slot of the filter.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::lists::entries;
use super::scalar::Scalar;
use super::stencil::{BATCH, Stencil};
use crate::cpu::aligned::Aligned;
use crate::cpu::memory::{Elements, prefetch, prefetch_run, read, read_some, row};
use crate::types::points::conv::{Edges, Slots};

/// How many edges ahead a source's features are asked for.
const READ_AHEAD: usize = 16;

/// One row's sums, and which slots they have reached. The others are zero.
pub(super) struct Patch<R> {
    sums: Aligned<R>,
    used: Vec<bool>,
    /// Room for the list of used slots.
    listed: Vec<u32>,
    channels: usize,
}

impl<R: Scalar> Patch<R> {
    pub(super) fn new(slots: usize, channels: usize) -> Self {
        Self { sums: Aligned::zeros(slots * channels), used: vec![false; slots], listed: vec![0; slots], channels }
    }

    /// Adds `values`, times each weight, to each slot.
    #[inline(always)]
    fn add<const TAPS: usize>(&mut self, slots: [usize; TAPS], weights: [R; TAPS], values: &[R]) {
        let used = &mut self.used[..];
        for slot in slots {
            used[slot] = true;
        }
        let done = self.add_pieces::<TAPS, 32>(slots, weights, values, 0);
        let done = self.add_pieces::<TAPS, 8>(slots, weights, values, done);
        self.add_pieces::<TAPS, 1>(slots, weights, values, done);
    }

    /// Takes the channels from `done` in pieces that stay in registers for all taps, and returns how far it got.
    #[inline(always)]
    fn add_pieces<const TAPS: usize, const PIECE: usize>(
        &mut self,
        slots: [usize; TAPS],
        weights: [R; TAPS],
        values: &[R],
        mut done: usize,
    ) -> usize {
        let sums = &mut *self.sums;
        while let Some(&piece) = values[done..].first_chunk::<PIECE>() {
            for tap in 0..TAPS {
                let start = slots[tap] * values.len() + done;
                for (sum, value) in sums[start..start + PIECE].iter_mut().zip(piece) {
                    *sum += weights[tap] * value;
                }
            }
            done += PIECE;
        }
        done
    }

    /// Moves the sums of each used slot to where `place` says in `store`, which leaves the patch empty.
    #[inline(always)]
    pub(super) fn drain(&mut self, store: &mut [R], mut place: impl FnMut(usize) -> usize) {
        // Listing first keeps the unpredictable pattern of slots out of the branches.
        let (all_sums, listed, channels, mut count) = (&mut *self.sums, &mut self.listed[..], self.channels, 0);
        for (slot, &used) in self.used.iter().enumerate() {
            listed[count] = slot as u32;
            count += usize::from(used);
        }
        self.used.fill(false);
        for &slot in &listed[..count] {
            let (sums, start) = (&mut all_sums[slot as usize * channels..][..channels], place(slot as usize));
            // The next row that uses this slot goes right after this one.
            prefetch_run(store.as_ptr().wrapping_add(start + channels), channels.min(32));
            let ((pieces, rest), (out_pieces, out_rest)) =
                (sums.as_chunks_mut::<8>(), store[start..][..channels].as_chunks_mut::<8>());
            out_pieces.iter_mut().zip(pieces).for_each(|(out, piece)| *out = std::mem::take(piece));
            out_rest.iter_mut().zip(rest).for_each(|(out, sum)| *out = std::mem::take(sum));
        }
    }
}

/// [`Edges`] and the features of their sources, borrowed.
pub(super) struct Gatherer<'a, R> {
    splits: Elements<'a, u32>,
    index: Elements<'a, u32>,
    x: Elements<'a, R>,
    channels: usize,
    sources: usize,
    rows_are_centres: bool,
    edge_importance: Option<Elements<'a, R>>,
    point_importance: Option<Elements<'a, R>>,
    divisors: Option<Elements<'a, R>>,
    placement: Placement<'a, R>,
}

enum Placement<'a, R> {
    Named(Elements<'a, u32>),
    F32(Space<'a, f32, R>),
    F64(Space<'a, f64, R>),
}

/// Positions of type `P` for features of type `R`. They are subtracted before they are converted.
struct Space<'a, P, R> {
    centres: Elements<'a, P>,
    neighbours: Elements<'a, P>,
    extents: Elements<'a, R>,
    extent_strides: (usize, usize),
    stencil: Stencil<R>,
}

impl<'a, R: Scalar> Gatherer<'a, R> {
    pub(super) fn new(edges: &'a Edges, x: &'a Tensor) -> Result<Self> {
        macro_rules! space {
            ($geometry:ident) => {
                Space {
                    centres: read(&$geometry.centres)?,
                    neighbours: read(&$geometry.neighbours)?,
                    extents: read(&$geometry.extents)?,
                    extent_strides: $geometry.extent_strides()?,
                    stencil: Stencil::new($geometry),
                }
            };
        }
        Ok(Self {
            splits: read(&edges.lists.splits)?,
            index: read(&edges.lists.index)?,
            x: read(x)?,
            channels: x.dim(1)?,
            sources: x.dim(0)?,
            rows_are_centres: edges.rows_are_centres,
            edge_importance: read_some(edges.edge_importance.as_ref())?,
            point_importance: read_some(edges.point_importance.as_ref())?,
            divisors: read_some(edges.divisors.as_ref())?,
            placement: match &edges.slots {
                Slots::Named(slots, _) => Placement::Named(read(slots)?),
                Slots::Spatial(geometry) if geometry.centres.dtype() == DType::F32 => Placement::F32(space!(geometry)),
                Slots::Spatial(geometry) => Placement::F64(space!(geometry)),
            },
        })
    }

    /// Adds the edges of a row to `patch`, in their order.
    #[inline(always)]
    pub(super) fn gather(&self, row: usize, patch: &mut Patch<R>) {
        let edges = entries(&self.splits, row, &self.index);
        match &self.placement {
            Placement::Named(slots) => self.gather_named(row, edges, slots, patch),
            Placement::F32(space) => self.gather_spatial(row, edges, space, patch),
            Placement::F64(space) => self.gather_spatial(row, edges, space, patch),
        }
    }

    #[inline(always)]
    fn gather_named(&self, list: usize, edges: Range<usize>, slots: &[u32], patch: &mut Patch<R>) {
        for edge in edges {
            self.read_ahead(edge);
            let (source, slot) = (self.index[edge] as usize, slots[edge] as usize);
            if let Some(values) = row(&self.x, source, self.channels).filter(|_| slot < patch.used.len()) {
                patch.add([slot], [self.factor(edge, self.ends(list, source))], values);
            }
        }
    }

    #[inline(always)]
    fn gather_spatial<P: Scalar>(&self, list: usize, edges: Range<usize>, space: &Space<P, R>, patch: &mut Patch<R>) {
        let (centres, neighbours) = (space.centres.as_chunks::<3>().0, space.neighbours.as_chunks::<3>().0);
        let source_positions = if self.rows_are_centres { neighbours } else { centres };
        let (mut offsets, mut extents) = ([[R::zero(); BATCH]; 3], [[R::one(); BATCH]; 3]);
        let mut factors = [R::zero(); BATCH];
        for first in edges.clone().step_by(BATCH) {
            let sources = &self.index[first..edges.end.min(first + BATCH)];
            for (lane, &source) in sources.iter().enumerate().filter(|&(_, &source)| (source as usize) < self.sources) {
                prefetch(source_positions.as_ptr().wrapping_add(self.read_ahead(first + lane)));
                let (centre, neighbour) = self.ends(list, source as usize);
                factors[lane] = self.factor(first + lane, (centre, neighbour));
                for axis in 0..3 {
                    offsets[axis][lane] = R::of((neighbours[neighbour][axis] - centres[centre][axis]).to_f64());
                    extents[axis][lane] =
                        space.extents[centre * space.extent_strides.0 + axis * space.extent_strides.1];
                }
            }
            let taps = space.stencil.taps(&offsets, &extents, &factors);
            for (lane, &source) in sources.iter().enumerate() {
                let Some(values) = row(&self.x, source as usize, self.channels) else { continue };
                let slot = taps.first[lane].to_index() as usize;
                if space.stencil.interpolates() {
                    let (mut slots, mut weights) = (space.stencil.corners, [R::zero(); 8]);
                    for corner in 0..8 {
                        (slots[corner], weights[corner]) = (slots[corner] + slot, taps.weights[corner][lane]);
                    }
                    patch.add(slots, weights, values);
                } else {
                    patch.add([slot], [taps.weights[0][lane]], values);
                }
            }
        }
    }

    /// The centre and the neighbour of an edge.
    #[inline(always)]
    fn ends(&self, row: usize, source: usize) -> (usize, usize) {
        if self.rows_are_centres { (row, source) } else { (source, row) }
    }

    #[inline(always)]
    fn factor(&self, edge: usize, (centre, neighbour): (usize, usize)) -> R {
        let value = |values: &Option<Elements<R>>, at: usize| values.as_ref().map_or(R::one(), |values| values[at]);
        let (factor, divisor) = (
            value(&self.edge_importance, edge) * value(&self.point_importance, neighbour),
            value(&self.divisors, centre),
        );
        if divisor == R::zero() { factor } else { factor / divisor }
    }

    /// Starts loading the features of a later edge's source, which it returns.
    #[inline(always)]
    fn read_ahead(&self, edge: usize) -> usize {
        let source = self.index.get(edge + READ_AHEAD).map_or(0, |&source| source as usize);
        prefetch_run(self.x.as_ptr().wrapping_add(source * self.channels), self.channels.min(64) + 1);
        source
    }
}
