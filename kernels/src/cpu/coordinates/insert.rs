//! Building a set of coordinates on all threads.
//!
//! Each chunk of rows finds its own walls, and only those are merged on one thread. What the chunks then share, they
//! change by `or` and `min`, whose results do not depend on who comes first.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::bricks::{Bricks, Walls};
use super::grid::{Brick, Grid, padded};
use crate::MISSING;
use crate::cpu::tasks::{self, vectorized};
use crate::types::coordinates::SKIPPED;

/// Fewer rows are not worth a task.
const MIN_CHUNK: usize = 4096;
const CHUNKS_PER_THREAD: usize = 4;

/// A run of the given rows.
struct Chunk<const W: usize> {
    first_row: u32,
    walls: Walls<W>,
    /// Where each row is, or `MISSING`: first its wall in this chunk, then its brick, and then its place on the curve.
    places: Vec<u32>,
    /// Each row's cell in its brick, and its brick's in its wall.
    cells: Vec<[u8; 2]>,
}

/// The first given row of each distinct one, and the distinct row of each given one.
pub(super) type Maps = [Vec<u32>; 2];

/// The set and its maps, or the first row that is not a valid coordinate. Without maps, all rows are distinct and kept.
pub(super) fn build<const W: usize>(
    given: &[i32],
    stride: &[i32],
    may_skip: bool,
) -> Result<(Bricks<W>, Option<Maps>), usize> {
    let (grids, width) = ([Grid::new(stride, 0), Grid::new(&vec![1; stride.len()], 6)], 1 + stride.len());
    let given_rows = given.len() / width;
    let size = given_rows.div_ceil(CHUNKS_PER_THREAD * tasks::threads()).max(MIN_CHUNK);
    let chunks = tasks::map(given_rows.div_ceil(size), |number| {
        let rows = tasks::part(number, size, given_rows);
        vectorized(
            #[inline(always)]
            || Chunk::new(&grids, rows.start, &given[rows.start * width..rows.end * width], stride, may_skip),
        )
    });
    let mut chunks = chunks.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mut walls = Walls::default();
    let mut merge = |&(key, own): &(_, Brick)| {
        let number = walls.number(key);
        walls.list[number as usize].1.mask |= own.mask;
        number
    };
    let numbers: Vec<Vec<_>> = chunks.iter().map(|chunk| chunk.walls.list.iter().map(&mut merge).collect()).collect();
    let (renumbered, count) = walls.arrange();

    let masks: Vec<_> = (0..count).map(|_| AtomicU64::new(0)).collect();
    tasks::for_each_item(chunks.iter_mut(), |number, chunk| {
        let own: Vec<_> =
            numbers[number].iter().map(|&wall| walls.list[renumbered[wall as usize] as usize].1).collect();
        vectorized(
            #[inline(always)]
            || chunk.mark_cells(&own, &masks),
        );
    });
    let mut count = 0;
    let with_start = |mask: AtomicU64| {
        let brick = Brick { mask: mask.into_inner(), start: count };
        count += brick.mask.count_ones();
        brick
    };
    let bricks: Vec<_> = masks.into_iter().map(with_start).collect();

    let (rows, distinct) =
        ((0..count).map(|_| AtomicU32::new(MISSING)).collect::<Vec<_>>(), count as usize == given_rows);
    tasks::for_each_item(chunks.iter_mut(), |_, chunk| {
        vectorized(
            #[inline(always)]
            || chunk.claim_places(&bricks, &rows, distinct),
        )
    });
    let maps = (!distinct).then(|| renumber(&chunks, &rows, given_rows, size));
    Ok((Bricks { grids, walls, bricks, rows: rows.into_iter().map(AtomicU32::into_inner).collect() }, maps))
}

impl<const W: usize> Chunk<W> {
    #[inline(always)]
    fn new(
        grids: &[Grid<W>; 2],
        first_row: usize,
        given: &[i32],
        stride: &[i32],
        may_skip: bool,
    ) -> Result<Self, usize> {
        let (given, pooled) = (given.chunks_exact(1 + stride.len()), stride.contains(&0));
        let (mut places, mut cells) = (vec![MISSING; given.len()], vec![[0; 2]; given.len()]);
        let (mut walls, mut last) = (Walls::default(), ([SKIPPED; W], MISSING));
        for (row, coordinate) in given.enumerate() {
            let off_origin = || coordinate[1..].iter().zip(stride).any(|(&value, &step)| step == 0 && value != 0);
            match grids[0].locate(padded(coordinate)) {
                _ if may_skip && coordinate[0] == SKIPPED => {}
                Some((brick, cell)) if brick[0] >= 0 && !(pooled && off_origin()) => {
                    let (key, brick_cell) = grids[1].split(brick);
                    if key != last.0 {
                        last = (key, walls.number(key));
                    }
                    walls.list[last.1 as usize].1.mask |= 1 << brick_cell;
                    (places[row], cells[row]) = (last.1, [cell as u8, brick_cell as u8]);
                }
                _ => return Err(first_row + row),
            }
        }
        Ok(Self { first_row: first_row as u32, walls, places, cells })
    }

    /// `walls` are this chunk's, as they are in the whole set.
    #[inline(always)]
    fn mark_cells(&mut self, walls: &[Brick], masks: &[AtomicU64]) {
        for (place, &[cell, brick]) in self.places.iter_mut().zip(&self.cells) {
            let Some(wall) = walls.get(*place as usize) else { continue };
            *place = wall.place(brick.into());
            masks[*place as usize].fetch_or(1 << cell, Relaxed);
        }
    }

    /// Leaves the first given row of each place in `rows`.
    #[inline(always)]
    fn claim_places(&mut self, bricks: &[Brick], rows: &[AtomicU32], distinct: bool) {
        for (row, (place, &[cell, _])) in (self.first_row..).zip(self.places.iter_mut().zip(&self.cells)) {
            let Some(brick) = bricks.get(*place as usize) else { continue };
            *place = brick.place(cell.into());
            if distinct {
                rows[*place as usize].store(row, Relaxed);
            } else {
                rows[*place as usize].fetch_min(row, Relaxed);
            }
        }
    }
}

/// Turns `rows` from given rows into distinct ones, which are numbered in order of first occurrence.
fn renumber<const W: usize>(chunks: &[Chunk<W>], rows: &[AtomicU32], given_rows: usize, size: usize) -> Maps {
    let row_at = |place: u32| rows.get(place as usize).map_or(MISSING, |row| row.load(Relaxed));
    let firsts = tasks::map(chunks.len(), |number| {
        let Chunk { first_row, places, .. } = &chunks[number];
        let (mut firsts, mut len) = (vec![0; places.len()], 0);
        for (row, &place) in (*first_row..).zip(places) {
            firsts[len] = row;
            len += usize::from(row_at(place) == row);
        }
        firsts.truncate(len);
        firsts
    });
    tasks::for_each(chunks.len(), |number| {
        let (chunk, earlier) = (&chunks[number], firsts[..number].iter().map(Vec::len).sum::<usize>());
        for (new, row) in (earlier as u32..).zip(&firsts[number]) {
            rows[chunk.places[(row - chunk.first_row) as usize] as usize].store(new, Relaxed);
        }
    });
    let mut inverse = vec![0; given_rows];
    tasks::for_each_item(inverse.chunks_mut(size), |number, inverse| {
        inverse.iter_mut().zip(&chunks[number].places).for_each(|(row, &place)| *row = row_at(place));
    });
    [firsts.concat(), inverse]
}
