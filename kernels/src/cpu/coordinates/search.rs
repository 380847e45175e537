//! Finding the pairs of a kernel map.

use std::ops::Range;

use candle_core::Result;

use super::bricks::Bricks;
use super::grid::{Key, checked_sum};
use super::same_grid::{Room, Search};
use crate::cpu::conv::{BLOCK_ROWS, BlockPairs, Pair, PairLists};
use crate::cpu::tasks::{self, vectorized};

pub(super) fn pairs<const W: usize>(
    input: &Bricks<W>,
    output: &Bricks<W>,
    offsets: &[i32],
    dimension: usize,
) -> Result<PairLists> {
    let with_batch =
        |offset: &[i32]| std::array::from_fn(|at| if (1..=dimension).contains(&at) { offset[at - 1] } else { 0 });
    let offsets: Vec<Key<W>> = offsets.chunks_exact(dimension).map(with_batch).collect();

    // A block is a run of whole bricks.
    let first_from = |row: usize| output.bricks.partition_point(|brick| (brick.start as usize) < row);
    let mut firsts: Vec<_> =
        (0..output.rows.len()).step_by(BLOCK_ROWS).map(first_from).chain([output.bricks.len()]).collect();
    firsts.dedup();
    let starts =
        firsts.iter().map(|&first| output.bricks.get(first).map_or(output.rows.len() as u32, |brick| brick.start));
    let (count, bricks) = (firsts.len() - 1, |block: usize| firsts[block]..firsts[block + 1]);

    let blocks = match Search::new(input, output, &offsets) {
        Some(search) => tasks::map_with(count, Room::default, |room, block| search.block(bricks(block), room)),
        None => {
            let (tries, lists) = (tries_per_cell(input, output, &offsets), || vec![Vec::new(); offsets.len()]);
            tasks::map_with(count, lists, |lists, block| {
                vectorized(
                    #[inline(always)]
                    || by_row(input, output, bricks(block), &tries, lists),
                )
            })
        }
    };
    // SAFETY: `rows` lists each output row once; both searches take inputs from `input.rows` and slots from their block.
    unsafe { PairLists::join(input.rows.len(), output.rows.clone(), starts.collect(), offsets.len(), &blocks) }
}

/// Offsets with their numbers: a list for each cell of a brick, or one for all.
type Tries<const W: usize> = Vec<Vec<(usize, Key<W>)>>;

/// From a cell of a finer grid, most offsets fall between the input's rows. Where all bricks agree on which, those are
/// left out.
fn tries_per_cell<const W: usize>(input: &Bricks<W>, output: &Bricks<W>, offsets: &[Key<W>]) -> Tries<W> {
    let (all, from, to) = (offsets.iter().copied().enumerate(), &input.grids[0], &output.grids[0]);
    let repeats = |axis: usize| {
        i32::try_from(i64::from(to.stride[axis]) << to.bits[axis]).is_ok_and(|side| side % from.stride[axis] == 0)
    };
    let is_finer = (0..W).any(|axis| to.stride[axis] < from.stride[axis]);
    if !(is_finer && (0..W).all(repeats) && output.rows.len() >= BLOCK_ROWS) {
        return vec![all.collect()];
    }
    let meets = |cell: u32, offset: &Key<W>| {
        let own = to.coordinate([0; W], cell);
        (0..W).all(|axis| (i64::from(own[axis]) + i64::from(offset[axis])) % i64::from(from.stride[axis]) == 0)
    };
    (0..64).map(|cell| all.clone().filter(|(_, offset)| meets(cell, offset)).collect()).collect()
}

/// Each row looks for each offset.
#[inline(always)]
fn by_row<const W: usize>(
    input: &Bricks<W>,
    output: &Bricks<W>,
    bricks: Range<usize>,
    tries: &Tries<W>,
    lists: &mut [Vec<Pair>],
) -> BlockPairs {
    let mut finder = input.finder();
    for (wall_key, wall) in output.walls_of(bricks) {
        for (cell, own) in wall.cells().zip(&output.bricks[wall.start as usize..]) {
            let key = output.grids[1].coordinate(wall_key, cell);
            for (slot, cell) in (own.start..).zip(own.cells()) {
                let coordinate = output.grids[0].coordinate(key, cell);
                for (number, offset) in &tries[(cell as usize).min(tries.len() - 1)] {
                    let Some(wanted) = checked_sum(&coordinate, offset) else { continue };
                    if let Some(input) = finder.find(wanted) {
                        lists[*number].push(Pair { input, slot });
                    }
                }
            }
        }
    }
    BlockPairs::take(lists)
}
