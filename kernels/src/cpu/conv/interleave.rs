//! Rows of `bf16` in twos, so that a word holds one channel of two pairs and a dot product runs along the pairs.

use half::bf16;

use crate::cpu::aligned::Aligned;
use crate::cpu::lanes::{in_lanes, put, run};
use crate::cpu::memory::prefetch_run;

/// How many pairs ahead the scattered rows are asked for.
const AHEAD: usize = 8;

pub(super) struct Interleaved {
    words: Aligned<[bf16; 2]>,
    width: usize,
}

impl Interleaved {
    /// Room for `rows` rows of `width` words, padded with zeros to whole cache lines.
    pub(super) fn new(rows: usize, width: usize) -> Self {
        Self { words: Aligned::zeros(rows * step(width)), width }
    }

    /// The words from one row to the next.
    pub(super) fn step(&self) -> usize {
        step(self.width)
    }

    /// Fills `rows` rows from the values at side `SIDE` of `starts`, and with zeros where those run out.
    #[inline(always)]
    pub(super) fn fill<const SIDE: usize>(&mut self, source: &[bf16], starts: &[[usize; 2]], rows: usize) {
        let (width, step) = (self.width, self.step());
        for (row, out) in self.words.chunks_exact_mut(step).take(rows).enumerate() {
            for later in starts.iter().skip(2 * row + AHEAD).take(2) {
                prefetch_run(source.as_ptr().wrapping_add(later[SIDE]), width);
            }
            let values = |at: usize| starts.get(2 * row + at).map(|start| &source[start[SIDE]..][..width]);
            match (values(0), values(1), &mut out[..width]) {
                (Some(first), Some(second), out) => in_lanes!(width, |at, N| {
                    let (first, second) = (run::<N, _>(first, at), run::<N, _>(second, at));
                    put::<N, _>(out, at, |lane| [first[lane], second[lane]]);
                }),
                (Some(first), None, out) => {
                    out.iter_mut().zip(first).for_each(|(out, &value)| *out = [value, bf16::ZERO])
                }
                (None, _, out) => out.fill([bf16::ZERO; 2]),
            }
        }
    }
}

/// An odd number of cache lines spreads a column over all sets of the cache.
fn step(width: usize) -> usize {
    (width.div_ceil(16) | 1) * 16
}

impl std::ops::Deref for Interleaved {
    type Target = [[bf16; 2]];

    fn deref(&self) -> &Self::Target {
        &self.words
    }
}
