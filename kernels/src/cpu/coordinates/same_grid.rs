//! The pairs between maps of one stride, where a rotation and two masks test an offset for a whole box of cells.
//!
//! That test runs twice: on walls, to find the bricks around each brick of a block, and then on those, as vectors.

use std::ops::Range;

use super::bricks::Bricks;
use super::grid::{Brick, Key, checked_sum};
use super::stencil::{Neighbour, Piece, stencil};
use crate::cpu::conv::{BlockPairs, Pair};
use crate::cpu::tasks::vectorized;

/// More bricks around each would take too much memory.
const MAX_AROUND: usize = 1 << 13;
/// The bricks that are tested at once.
const LANES: usize = 8;

pub(super) struct Search<'a, const W: usize> {
    input: &'a Bricks<W>,
    output: &'a Bricks<W>,
    /// How many bricks the offsets reach, and where those lie among the walls.
    around: usize,
    walls: Vec<Neighbour<W>>,
    offsets: Vec<Reach>,
}

/// Where one offset leads.
#[derive(Clone)]
struct Reach {
    /// Each with the number of the brick that it reaches.
    pieces: Vec<(usize, Piece)>,
    /// For each cell, 64 times that number plus the cell that it reaches.
    targets: [u32; 64],
}

/// The cells of one of a block's bricks from which an offset reaches an occupied cell.
#[derive(Clone, Copy, Default)]
struct Hits {
    cells: u64,
    brick: usize,
}

/// One thread's memory.
#[derive(Default)]
pub(super) struct Room {
    /// Per brick that the offsets reach, a row with an entry for each of the block's. The masks end with the block's own.
    masks: Vec<u64>,
    starts: Vec<u32>,
    hits: Vec<Hits>,
    pairs: Vec<Pair>,
}

impl<'a, const W: usize> Search<'a, W> {
    /// `None` if this search does not suit the maps or the offsets.
    pub(super) fn new(input: &'a Bricks<W>, output: &'a Bricks<W>, offsets: &[Key<W>]) -> Option<Self> {
        let bricks = (input.grids == output.grids).then(|| stencil(&input.grids[0], offsets));
        let bricks = bricks.filter(|bricks| bricks.len() <= MAX_AROUND)?;
        let mut reaches = vec![Reach { pieces: Vec::new(), targets: [0; 64] }; offsets.len()];
        for (number, neighbour) in bricks.iter().enumerate() {
            for &piece in &neighbour.pieces {
                let reach = &mut reaches[piece.offset as usize];
                reach.pieces.push((number, piece));
                for cell in (Brick { mask: piece.cells, start: 0 }).cells() {
                    reach.targets[cell as usize] = 64 * number as u32 + (cell + piece.shift) % 64;
                }
            }
        }
        let displacements: Vec<_> = bricks.iter().map(|neighbour| neighbour.displacement).collect();
        Some(Self {
            input,
            output,
            around: bricks.len(),
            walls: stencil(&input.grids[1], &displacements),
            offsets: reaches,
        })
    }

    /// The pairs of these bricks of the output.
    pub(super) fn block(&self, bricks: Range<usize>, room: &mut Room) -> BlockPairs {
        let (own, width) = (&self.output.bricks[bricks.clone()], bricks.len().next_multiple_of(LANES));
        room.masks.clear();
        room.masks.resize(self.around * width, 0);
        room.masks.extend((0..width).map(|at| own.get(at).map_or(0, |brick| brick.mask)));
        room.starts.resize(self.around * width, 0);
        room.hits.resize(width, Hits::default());
        room.pairs.clear();
        let mut starts = Vec::with_capacity(self.offsets.len() + 1);
        vectorized(
            #[inline(always)]
            || {
                self.find_bricks(bricks, width, room);
                for reach in &self.offsets {
                    starts.push(room.pairs.len());
                    self.find_rows(own, reach, width, room);
                }
            },
        );
        starts.push(room.pairs.len());
        BlockPairs { pairs: room.pairs.clone(), starts }
    }

    #[inline(always)]
    fn find_bricks(&self, bricks: Range<usize>, width: usize, Room { masks, starts, .. }: &mut Room) {
        let (masks, starts, all) = (&mut masks[..], &mut starts[..], &self.input.bricks[..]);
        for (key, own) in self.output.walls_of(bricks.clone()) {
            for neighbour in self.walls.iter().filter(|neighbour| own.mask & neighbour.cells != 0) {
                let Some(key) = checked_sum(&key, &neighbour.displacement) else { continue };
                let other = self.input.walls.get(&key);
                for &Piece { cells, shift, offset } in if other.mask == 0 { &[] } else { &neighbour.pieces[..] } {
                    let mut cells = own.mask & cells & other.mask.rotate_right(shift);
                    while cells != 0 {
                        let cell = cells.trailing_zeros();
                        let at = offset as usize * width + own.place(cell) as usize - bricks.start;
                        Brick { mask: masks[at], start: starts[at] } = all[other.place((cell + shift) % 64) as usize];
                        cells &= cells - 1;
                    }
                }
            }
        }
    }

    /// How many hits a brick has cannot be predicted, so no branch depends on it: bricks without any are overwritten, and
    /// each round takes one pair from every brick that has any left.
    #[inline(always)]
    fn find_rows(&self, own: &[Brick], reach: &Reach, width: usize, Room { masks, starts, hits, pairs }: &mut Room) {
        let (masks, starts, hits, rows) = (&masks[..], &starts[..], &mut hits[..], &*self.input.rows);
        let lanes = |row: usize, first: usize| masks[row * width + first..][..LANES].as_chunks::<LANES>().0[0];
        let mut len = 0;
        for first in (0..width).step_by(LANES) {
            let mut reached = [0; LANES];
            for &(number, Piece { cells, shift, .. }) in &reach.pieces {
                let others = lanes(number, first);
                reached = std::array::from_fn(|lane| reached[lane] | others[lane].rotate_right(shift) & cells);
            }
            for (brick, (reached, own)) in (first..).zip(reached.into_iter().zip(lanes(self.around, first))) {
                hits[len] = Hits { cells: reached & own, brick };
                len += usize::from(reached & own != 0);
            }
        }
        while len > 0 {
            let (round, done) = (std::mem::take(&mut len), pairs.len());
            pairs.resize(done + round, Pair::default());
            for (at, pair) in pairs[done..].iter_mut().enumerate() {
                let Hits { cells, brick } = hits[at];
                let cell = cells.trailing_zeros() % 64;
                let target = reach.targets[cell as usize];
                let entry = target as usize / 64 * width + brick;
                let other = Brick { mask: masks[entry], start: starts[entry] };
                *pair = Pair { input: rows[other.place(target % 64) as usize], slot: own[brick].place(cell) };
                hits[len] = Hits { cells: cells & (cells - 1), brick };
                len += usize::from(cells & (cells - 1) != 0);
            }
        }
    }
}
