//! Running a search over groups of queries, and putting its rows in the order of the queries.
//!
//! The size of a result shows only as it is found. So a search keeps its rows up to a point, and from there on only
//! counts them. It then asks for the whole result in one piece, which the system can refuse, and finds the rest again.

use std::collections::TryReserveError;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use candle_core::{Error, Result};

use super::block::Block;
use crate::MAX_ROWS;
use crate::cpu::memory::{Scattered, fill_elements};
use crate::cpu::rows::vector;
use crate::cpu::tasks;
use crate::types::points::search::Found;

/// The queries that a task takes.
pub(super) const TASK_QUERIES: usize = 512;

/// The outcome of work that fails only for lack of memory. Its error takes none.
pub(super) type Allocation<T = ()> = std::result::Result<T, TryReserveError>;

/// [`Vec::push`] that does not abort.
#[inline(always)]
pub(super) fn push<T>(vector: &mut Vec<T>, element: T) -> Allocation {
    vector.try_reserve(1).map(|()| vector.push(element))
}

/// Queries in groups that are close together. Each query is in exactly one.
pub(super) trait Groups<R>: Sync {
    fn tasks(&self) -> usize;

    /// Shows `visit` each group of a task, after its batch item.
    fn for_each(&self, task: usize, visit: impl FnMut(usize, &Block<R>) -> Allocation) -> Allocation;
}

/// Some rows of a result.
#[derive(Default)]
pub(super) struct Rows {
    /// Whether only the lengths are wanted.
    pub(super) counting: bool,
    pub(super) index: Vec<u32>,
    /// Each row's query and length.
    lengths: Vec<(u32, u32)>,
    entries: usize,
}

impl Rows {
    /// Makes the last `len` entries the row of `query`.
    #[inline(always)]
    pub(super) fn end_row(&mut self, query: u32, len: usize) -> Allocation {
        self.entries += len;
        push(&mut self.lengths, (query, len as u32))
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &[u32])> {
        let mut rest = &self.index[..];
        self.lengths.iter().map(move |&(query, len)| {
            let row;
            (row, rest) = rest.split_at(len as usize);
            (query as usize, row)
        })
    }

    fn clear(&mut self) {
        self.index.clear();
        self.lengths.clear();
        (self.counting, self.entries) = (false, 0);
    }

    /// A copy without spare room.
    fn compact(&self) -> Allocation<Self> {
        fn copy<T: Copy>(elements: &[T]) -> Allocation<Vec<T>> {
            let mut copy = Vec::new();
            copy.try_reserve_exact(elements.len())?;
            copy.extend_from_slice(elements);
            Ok(copy)
        }
        Ok(Self { index: copy(if self.counting { &[] } else { &self.index })?, lengths: copy(&self.lengths)?, ..*self })
    }
}

/// Runs `search` on the groups of so many `queries`. It turns to counting after about `most_kept` entries.
pub(super) fn collect<R, S: Default>(
    groups: &impl Groups<R>,
    queries: usize,
    most_kept: usize,
    search: impl Fn(&mut S, usize, &Block<R>, &mut Rows) -> Allocation + Sync,
) -> Result<Found> {
    let out_of_memory = || Error::msg("out of memory for the neighbours that the search finds");
    let (total, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let found = tasks::map_with(groups.tasks(), <(S, Rows)>::default, |(scratch, rows), task| {
        rows.clear();
        let searched = groups.for_each(task, |item, group| {
            let so_far = total.load(Ordering::Relaxed).saturating_add(rows.entries);
            rows.counting = so_far > most_kept;
            let hopeless = so_far > MAX_ROWS || failed.load(Ordering::Relaxed);
            if hopeless { Ok(()) } else { search(scratch, item, group, rows) }
        });
        total.fetch_add(rows.entries, Ordering::Relaxed);
        searched.and_then(|()| rows.compact()).unwrap_or_else(|_| {
            failed.store(true, Ordering::Relaxed);
            Rows::default()
        })
    });
    if total.into_inner() > MAX_ROWS {
        return Ok(None);
    }
    if failed.into_inner() {
        // The message needs memory too.
        drop(found);
        return Err(out_of_memory());
    }

    let mut splits = fill_elements::<u32>(queries + 1, |_, _| ())?;
    found.iter().flat_map(|rows| &rows.lengths).for_each(|&(query, len)| splits[query as usize + 1] = len);
    (0..queries).for_each(|query| splits[query + 1] += splits[query]);
    let index = Scattered::new(splits[queries] as usize)?;
    let store = |rows: &Rows| {
        for (query, row) in rows.iter() {
            let (start, end) = (splits[query] as usize, splits[query + 1] as usize);
            // SAFETY: a query is in one group, so it has one row, and the splits give that row its own range.
            unsafe { index.part(start, end - start) }.write_copy_of_slice(row);
        }
    };
    let stored = tasks::map_with(found.len(), <(S, Rows)>::default, |(scratch, rows), task| {
        if !found[task].counting {
            store(&found[task]);
            return Ok(());
        }
        groups.for_each(task, |item, group| {
            rows.clear();
            search(scratch, item, group, rows).map(|()| store(rows))
        })
    });
    drop(found);
    stored.into_iter().collect::<Allocation>().map_err(|_| out_of_memory())?;
    // SAFETY: every row was stored, and the ranges of the rows cover the index.
    Ok(Some((vector(splits)?, vector(unsafe { index.finish() })?)))
}
