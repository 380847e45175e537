//! Rows that are fetched a few at a time between register tiles, so that the arithmetic hides their way from memory.
//!
//! Asking for many at once would stall the core as long as reading them does.

use crate::cpu::memory::prefetch_span;

#[derive(Default)]
pub(super) struct Ahead {
    /// Addresses, which need not be valid, and their bytes. The last goes first.
    rows: Vec<(*const u8, usize)>,
    pace: usize,
}

impl Ahead {
    /// Adds the `len` elements at each of the `starts` from `base`. The rows that are added last are fetched first.
    #[inline(always)]
    pub(super) fn add<T>(&mut self, base: *const T, len: usize, starts: impl DoubleEndedIterator<Item = usize>) {
        self.rows.extend(starts.rev().map(|start| (base.wrapping_add(start).cast(), len * size_of::<T>())));
    }

    /// Spreads all rows over this many steps.
    pub(super) fn spread(&mut self, steps: usize) {
        self.pace = self.rows.len().div_ceil(steps.max(1));
    }

    #[inline(always)]
    pub(super) fn step(&mut self) {
        for _ in 0..self.pace {
            let Some((start, bytes)) = self.rows.pop() else { return };
            prefetch_span(start, bytes);
        }
    }

    pub(super) fn clear(&mut self) {
        self.rows.clear();
    }
}
