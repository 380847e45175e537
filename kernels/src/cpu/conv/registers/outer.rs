//! Sums of outer products in registers. The upstream rows are copied together, a panel of columns at a time. For many
//! columns so are the inputs, in strips of channels, because in place their rows share a few sets of the cache.

use std::ops::Range;
use std::sync::Arc;

use half::bf16;

use super::arithmetic::{Arithmetic, MAX_ROWS, tile_rows_of, with_constant, with_rows, with_vectors};
use super::even_panel;
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::ahead::Ahead;
use crate::cpu::conv::format::{Bf16Pairs, Format, Plain};
use crate::cpu::conv::interleave::Interleaved;
use crate::cpu::conv::kernel::{GradientKernel, Span};
use crate::cpu::float::Real;
use crate::cpu::lanes::run;
use crate::cpu::memory::{prefetch, prefetch_run};
use crate::cpu::tasks::widest;

/// The words of the copied panel, which stays in the L1 cache.
const PANEL_WORDS: usize = 5 << 10;
/// The most terms that are summed in registers.
const MAX_CHUNK: usize = 160;
/// The most channels whose strips are copied at once. They share the L2 cache with the rows and the sums.
const MAX_CHANNELS: usize = 144;
const TILE_BLOCKS: usize = 4;
/// The fewest columns that repay a copy of the inputs.
const COPIED_FROM: usize = 128;
/// How many pairs ahead the copy of a panel asks for its scattered rows.
const COPY_AHEAD: usize = 8;

pub(in crate::cpu::conv) struct OuterProducts<F: Format> {
    lanes: usize,
    vectors: usize,
    /// Needs only that every address of the chunk is valid.
    multiply: unsafe fn(&Chunk<F>, &mut Ahead),
}

/// The channels of one register tile.
struct Strip {
    channels: Range<usize>,
    /// Where the first is in the left words.
    start: usize,
}

/// For each of `starts`, `out[c] += left[start[0] + place of c] * right[start[1]..]`, on one panel of columns.
struct Chunk<'a, F: Format> {
    starts: &'a [[usize; 2]],
    strips: &'a [Strip],
    left: *const F::Word,
    right: *const F::Word,
    /// The columns that the right rows have, and those rounded up to whole vectors.
    columns: usize,
    width: usize,
    /// Room for a row of `width` words per start.
    panel: *mut F::Word,
    /// A row of `width` sums for each channel.
    out: *mut F::Sum,
    out_row: usize,
}

/// What a thread keeps from one chunk to the next.
struct Room<W> {
    columns: usize,
    /// The columns of a panel, and the most terms of a chunk.
    width: usize,
    terms: usize,
    panel: Aligned<W>,
    strips: Vec<Strip>,
    ahead: Ahead,
}

impl<F: Format> OuterProducts<F> {
    /// The kernel for these instructions, if this CPU has them.
    pub(in crate::cpu::conv) fn of<A: Arithmetic<Format = F>>() -> Option<Arc<Self>> {
        const { assert!(F::TAIL == 0) };
        A::is_available().then(|| Arc::new(Self { lanes: A::LANES, vectors: A::VECTORS, multiply: multiply::<A> }))
    }

    /// With strips that lie in the rows themselves.
    fn room(&self, channels: usize, columns: usize) -> Room<F::Word> {
        let width = even_panel(columns, self.lanes, self.vectors);
        let (terms, mut strips, mut start) = ((PANEL_WORDS / width).min(MAX_CHUNK), Vec::new(), 0);
        while start < channels {
            let end = start + tile_rows_of(width < self.lanes * self.vectors, channels - start);
            strips.push(Strip { channels: start..end, start });
            start = end;
        }
        Room { columns, width, terms, panel: Aligned::zeros(width * terms), strips, ahead: Ahead::default() }
    }

    /// Runs a chunk for each panel of the columns. `before` gets the columns of the panel that follows, or none.
    ///
    /// # Safety
    /// From each of `starts` on, `left` must have the strips, and `right` the columns.
    unsafe fn add(
        &self,
        room: &mut Room<F::Word>,
        [left, right]: [&[F::Word]; 2],
        starts: &[[usize; 2]],
        sums: &mut [F::Sum],
        mut before: impl FnMut(&mut Ahead, Range<usize>),
    ) {
        let Room { columns, width, ref mut panel, ref strips, ref mut ahead, .. } = *room;
        let (channels, padded) =
            (strips.last().map_or(0, |last| last.channels.end), columns.next_multiple_of(self.lanes));
        assert!(sums.len() == channels * padded && starts.len() * width <= panel.len());
        for first in (0..padded).step_by(width) {
            ahead.clear();
            before(ahead, columns.min(first + width)..columns.min(first + 2 * width));
            ahead.spread(strips.len());
            let chunk = Chunk {
                starts,
                strips,
                left: left.as_ptr(),
                right: right[first..].as_ptr(),
                columns: (columns - first).min(width),
                width: (padded - first).min(width),
                panel: panel.as_mut_ptr(),
                out: sums[first..].as_mut_ptr(),
                out_row: padded,
            };
            // SAFETY: the caller's promise and the assertion.
            unsafe { (self.multiply)(&chunk, ahead) };
        }
    }
}

impl<R: Real> OuterProducts<Plain<R>> {
    /// # Safety
    /// As for [`GradientKernel::accumulate`]. These channels count from the span's first.
    unsafe fn accumulate_channels(&self, span: &Span<R>, channels: Range<usize>, sums: &mut [&mut [R]]) {
        let (mut room, padded) = (self.room(channels.len(), span.columns), span.columns.next_multiple_of(self.lanes));
        // An odd number of cache lines spreads the strips over all sets.
        let (pitch, panels) = ((room.terms.div_ceil(2) | 1) * 2 * MAX_ROWS, padded.div_ceil(room.width));
        // Each strip is copied as a whole vector, which at the end of the row starts before it.
        let (mut sources, mut placed) = (Vec::new(), Vec::new());
        for (number, strip) in room.strips.iter_mut().enumerate() {
            sources.push(strip.channels.start.min(channels.len().saturating_sub(MAX_ROWS)));
            strip.start = number * pitch + strip.channels.start - sources[number];
        }
        let (mut left, x, width) =
            (Aligned::zeros(sources.len() * pitch), &span.x[channels.start.min(span.x.len())..], room.width);
        span.for_each_chunk(TILE_BLOCKS, room.terms, |offset, starts, next| {
            placed.clear();
            placed.extend(starts.iter().enumerate().map(|(term, start)| [term * MAX_ROWS, start[1]]));
            copy_strips(&mut left, pitch, &sources, starts.iter().map(|start| &x[start[0]..][..channels.len()]));
            let mut shares = next.chunks(next.len().div_ceil(panels).max(1));
            let fetch = |ahead: &mut Ahead, columns: Range<usize>| {
                ahead.add(x.as_ptr(), channels.len(), shares.next().unwrap_or_default().iter().map(|start| start[0]));
                let (rows, columns) = if columns.is_empty() { (next, 0..width) } else { (starts, columns) };
                ahead.add(span.upstream.as_ptr(), columns.len(), rows.iter().map(|start| start[1] + columns.start));
            };
            let sums = &mut sums[offset][channels.start * padded..channels.end * padded];
            // SAFETY: the strips have room for all terms, and the span has the rows of its pairs.
            unsafe { self.add(&mut room, [&left, span.upstream], &placed, sums, fetch) }
        });
    }
}

fn copy_strips<'a, R: Real>(strips: &mut [R], pitch: usize, sources: &[usize], rows: impl Iterator<Item = &'a [R]>) {
    widest(
        #[inline(always)]
        || {
            for (term, row) in rows.enumerate() {
                if row.len() < MAX_ROWS {
                    for strip in strips.chunks_exact_mut(pitch) {
                        strip[term * MAX_ROWS..][..row.len()].copy_from_slice(row);
                    }
                    continue;
                }
                for (strip, &source) in strips.chunks_exact_mut(pitch).zip(sources) {
                    strip.as_chunks_mut().0[term] = run::<MAX_ROWS, _>(row, source);
                }
            }
        },
    )
}

impl<R: Real> GradientKernel<R> for OuterProducts<Plain<R>> {
    fn padding(&self) -> [usize; 2] {
        [1, self.lanes]
    }

    unsafe fn accumulate(&self, span: &Span<R>, sums: &mut [&mut [R]]) {
        let channels = span.channels.len();
        if span.columns < COPIED_FROM {
            let mut room = self.room(channels, span.columns);
            // SAFETY: the span has the rows of its pairs.
            return span.for_each_chunk(TILE_BLOCKS, room.terms, |offset, starts, _| unsafe {
                self.add(&mut room, [span.x, span.upstream], starts, sums[offset], |_, _| ())
            });
        }
        let most = channels.div_ceil(channels.div_ceil(MAX_CHANNELS)).next_multiple_of(12);
        for first in (0..channels).step_by(most) {
            // SAFETY: the caller's promise.
            unsafe { self.accumulate_channels(span, first..channels.min(first + most), sums) };
        }
    }
}

impl GradientKernel<bf16> for OuterProducts<Bf16Pairs> {
    fn padding(&self) -> [usize; 2] {
        [1, self.lanes]
    }

    unsafe fn accumulate(&self, span: &Span<bf16>, sums: &mut [&mut [f32]]) {
        let mut room = self.room(span.channels.len(), span.columns);
        let [mut inputs, mut upstream] =
            [span.channels.len(), span.columns].map(|width| Interleaved::new(room.terms, width));
        let rows: Vec<_> = (0..room.terms).map(|row| [row * inputs.step(), row * upstream.step()]).collect();
        span.for_each_chunk(TILE_BLOCKS, 2 * room.terms, |offset, starts, _| {
            let rows = &rows[..starts.len().div_ceil(2)];
            widest(
                #[inline(always)]
                || {
                    inputs.fill::<0>(span.x, starts, rows.len());
                    upstream.fill::<1>(span.upstream, starts, rows.len());
                },
            );
            // SAFETY: both buffers have these rows.
            unsafe { self.add(&mut room, [&inputs, &upstream], rows, sums[offset], |_, _| ()) }
        });
    }
}

/// # Safety
/// The CPU must have the instructions of `A`, and every address that [`Chunk`] describes must be valid.
unsafe fn multiply<A: Arithmetic>(chunk: &Chunk<A::Format>, ahead: &mut Ahead) {
    // SAFETY: the caller's promise.
    unsafe {
        A::enabled(
            #[inline(always)]
            || with_vectors!(A, chunk.width / A::LANES, V => tiles::<A, V>(chunk, ahead)),
        )
    }
}

#[inline(always)]
unsafe fn tiles<A: Arithmetic, const V: usize>(chunk: &Chunk<A::Format>, ahead: &mut Ahead) {
    let (&Chunk { starts, right, columns, panel, .. }, width) = (chunk, V * A::LANES);
    // SAFETY: every address is one that `Chunk` describes. What the padding of the panel holds reaches only that of the sums.
    unsafe {
        for (row, start) in starts.iter().enumerate() {
            if let Some(later) = starts.get(row + COPY_AHEAD) {
                prefetch_run(right.wrapping_add(later[1]), width);
            }
            prefetch(chunk.left.wrapping_add(start[0]));
            if columns == width {
                right.add(start[1]).copy_to_nonoverlapping(panel.add(row * width), width);
            } else {
                right.add(start[1]).copy_to_nonoverlapping(panel.add(row * width), columns);
            }
        }
        for strip in chunk.strips {
            ahead.step();
            with_rows!(A, V, strip.channels.len(), R => tile::<A, R, V>(chunk, strip));
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<A: Arithmetic, const R: usize, const V: usize>(chunk: &Chunk<A::Format>, strip: &Strip) {
    let &Chunk { starts, left, panel, out, out_row, .. } = chunk;
    // SAFETY: every address is one that `Chunk` describes, and the format has no tail.
    unsafe {
        let (left, out, mut right) =
            (left.add(strip.start), out.add(strip.channels.start * out_row), panel.cast_const());
        let mut sums = [[A::start(left); V]; R];
        for r in 0..R {
            prefetch_run(out.add(r * out_row), V * A::LANES);
        }
        for start in starts {
            let (values, mut upstream) = (left.add(start[0]), [A::load(right); V]);
            for v in 1..V {
                upstream[v] = A::load(right.add(v * A::LANES));
            }
            for r in 0..R {
                let value = A::splat(values.add(r));
                for v in 0..V {
                    sums[r][v] = A::multiply_add(sums[r][v], value, upstream[v]);
                }
            }
            prefetch(values.wrapping_add(2 * R));
            right = right.add(V * A::LANES);
        }
        for r in 0..R {
            for v in 0..V {
                A::add_to(out.add(r * out_row + v * A::LANES), sums[r][v], left);
            }
        }
    }
}
