//! Sums of outer products in registers. A panel of the upstream rows is copied together; the inputs are read in place.

use std::sync::Arc;

use half::bf16;

use super::arithmetic::{Arithmetic, tile_rows, with_constant, with_rows, with_vectors};
use super::even_panel;
use crate::cpu::aligned::Aligned;
use crate::cpu::conv::format::{Bf16Pairs, Format, Plain};
use crate::cpu::conv::interleave::Interleaved;
use crate::cpu::conv::kernel::{GradientKernel, Span};
use crate::cpu::float::Real;
use crate::cpu::memory::{prefetch, prefetch_run};
use crate::cpu::tasks::widest;

/// The words of the copied panel, which stays in the L1 cache.
const PANEL_WORDS: usize = 5 << 10;
/// The most terms that are summed in registers.
const MAX_CHUNK: usize = 160;
const TILE_BLOCKS: usize = 4;
/// How many pairs ahead the copy asks for its scattered rows.
const COPY_AHEAD: usize = 8;

pub(in crate::cpu::conv) struct OuterProducts<F: Format> {
    lanes: usize,
    vectors: usize,
    /// Needs only that every address of the chunk is valid.
    multiply: unsafe fn(&Chunk<F>),
}

/// For each of `starts`, `out[c] += left[start[0] + c] * right[start[1]..]`, on one panel of columns.
struct Chunk<'a, F: Format> {
    starts: &'a [[usize; 2]],
    left: *const F::Word,
    channels: usize,
    right: *const F::Word,
    /// The columns that the right rows have, and those rounded up to whole vectors.
    columns: usize,
    width: usize,
    /// Room for a row of `width` words per start.
    panel: *mut F::Word,
    /// `channels` rows of `width` sums.
    out: *mut F::Sum,
    out_row: usize,
}

impl<F: Format> OuterProducts<F> {
    /// The kernel for these instructions, if this CPU has them.
    pub(in crate::cpu::conv) fn of<A: Arithmetic<Format = F>>() -> Option<Arc<Self>> {
        const { assert!(F::TAIL == 0) };
        A::is_available().then(|| Arc::new(Self { lanes: A::LANES, vectors: A::VECTORS, multiply: multiply::<A> }))
    }

    /// The width of a panel, the most starts of a chunk, and room for their rows.
    fn room(&self, columns: usize) -> (usize, usize, Aligned<F::Word>) {
        let panel = even_panel(columns, self.lanes, self.vectors);
        let chunk = (PANEL_WORDS / panel).min(MAX_CHUNK);
        (panel, chunk, Aligned::zeros(panel * chunk))
    }

    /// Runs a chunk for each panel of the columns.
    ///
    /// # Safety
    /// From each of `starts` on, the two `rows` must have the two `widths`.
    unsafe fn add<T>(
        &self,
        span: &Span<T>,
        rows: [&[F::Word]; 2],
        starts: &[[usize; 2]],
        (panel, _, room): &mut (usize, usize, Aligned<F::Word>),
        sums: &mut [F::Sum],
    ) {
        let (channels, padded) = (span.channels.len(), span.columns.next_multiple_of(self.lanes));
        assert!(sums.len() == channels * padded && starts.len() * *panel <= room.len());
        for first in (0..padded).step_by(*panel) {
            let chunk = Chunk {
                starts,
                left: rows[0].as_ptr(),
                channels,
                right: rows[1][first..].as_ptr(),
                columns: (span.columns - first).min(*panel),
                width: (padded - first).min(*panel),
                panel: room.as_mut_ptr(),
                out: sums[first..].as_mut_ptr(),
                out_row: padded,
            };
            // SAFETY: the caller's promise and the assertion.
            unsafe { (self.multiply)(&chunk) };
        }
    }
}

impl<R: Real> GradientKernel<R> for OuterProducts<Plain<R>> {
    fn padding(&self) -> [usize; 2] {
        [1, self.lanes]
    }

    unsafe fn accumulate(&self, span: &Span<R>, sums: &mut [&mut [R]]) {
        let mut room = self.room(span.columns);
        span.for_each_chunk(TILE_BLOCKS, room.1, |offset, starts| {
            // SAFETY: the span has the rows of its pairs.
            unsafe { self.add(span, [span.x, span.upstream], starts, &mut room, sums[offset]) }
        });
    }
}

impl GradientKernel<bf16> for OuterProducts<Bf16Pairs> {
    fn padding(&self) -> [usize; 2] {
        [1, self.lanes]
    }

    unsafe fn accumulate(&self, span: &Span<bf16>, sums: &mut [&mut [f32]]) {
        let mut room = self.room(span.columns);
        let [mut inputs, mut upstream] =
            [span.channels.len(), span.columns].map(|width| Interleaved::new(room.1, width));
        let rows: Vec<_> = (0..room.1).map(|row| [row * inputs.step(), row * upstream.step()]).collect();
        span.for_each_chunk(TILE_BLOCKS, 2 * room.1, |offset, starts| {
            let rows = &rows[..starts.len().div_ceil(2)];
            widest(
                #[inline(always)]
                || {
                    inputs.fill::<0>(span.x, starts, rows.len());
                    upstream.fill::<1>(span.upstream, starts, rows.len());
                },
            );
            // SAFETY: both buffers have these rows.
            unsafe { self.add(span, [&inputs, &upstream], rows, &mut room, sums[offset]) }
        });
    }
}

/// # Safety
/// The CPU must have the instructions of `A`, and every address that [`Chunk`] describes must be valid.
unsafe fn multiply<A: Arithmetic>(chunk: &Chunk<A::Format>) {
    // SAFETY: the caller's promise.
    unsafe {
        A::enabled(
            #[inline(always)]
            || with_vectors!(A, chunk.width / A::LANES, V => tiles::<A, V>(chunk)),
        )
    }
}

#[inline(always)]
unsafe fn tiles<A: Arithmetic, const V: usize>(chunk: &Chunk<A::Format>) {
    let (&Chunk { starts, left, channels, right, columns, panel, .. }, width) = (chunk, V * A::LANES);
    // SAFETY: every address is one that `Chunk` describes. What the padding of the panel holds reaches only that of the sums.
    unsafe {
        for (row, start) in starts.iter().enumerate() {
            if let Some(later) = starts.get(row + COPY_AHEAD) {
                prefetch_run(right.wrapping_add(later[1]), width);
            }
            prefetch(left.wrapping_add(start[0]));
            if columns == width {
                right.add(start[1]).copy_to_nonoverlapping(panel.add(row * width), width);
            } else {
                right.add(start[1]).copy_to_nonoverlapping(panel.add(row * width), columns);
            }
        }
        let mut first = 0;
        while first < channels {
            let rows = tile_rows::<A>(V, channels - first);
            with_rows!(A, V, rows, R => tile::<A, R, V>(chunk, first));
            first += rows;
        }
    }
}

/// `R` channels from `first` on.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<A: Arithmetic, const R: usize, const V: usize>(chunk: &Chunk<A::Format>, first: usize) {
    let &Chunk { starts, left, panel, out, out_row, .. } = chunk;
    // SAFETY: every address is one that `Chunk` describes, and the format has no tail.
    unsafe {
        let (left, out, mut right) = (left.add(first), out.add(first * out_row), panel.cast_const());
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
