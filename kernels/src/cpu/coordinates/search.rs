//! Finding the pairs of a kernel map.

use std::collections::BTreeMap;

use candle_core::Result;

use super::bricks::{Brick, Bricks, Grid, Key};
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
    let (mut first_bricks, mut starts) = (Vec::new(), Vec::new());
    for (number, (_, brick)) in output.curve.iter().enumerate() {
        if brick.start as usize >= starts.len() * BLOCK_ROWS {
            first_bricks.push(number);
            starts.push(brick.start);
        }
    }
    first_bricks.push(output.curve.len());
    starts.push(output.rows.len() as u32);

    let (count, bricks) =
        (starts.len() - 1, |block: usize| &output.curve[first_bricks[block]..first_bricks[block + 1]]);
    let blocks = if input.grid == output.grid {
        let stencil = stencil(&input.grid, &offsets);
        tasks::map_with(count, Vec::new, |hits, block| {
            vectorized(
                #[inline(always)]
                || by_brick(input, bricks(block), &stencil, offsets.len(), hits),
            )
        })
    } else {
        let lists = || vec![Vec::new(); offsets.len()];
        tasks::map_with(count, lists, |lists, block| {
            vectorized(
                #[inline(always)]
                || by_row(input, &output.grid, bricks(block), &offsets, lists),
            )
        })
    };
    // SAFETY: `rows` lists each output row once; both searches take inputs from `input.rows` and slots from their block.
    unsafe { PairLists::join(input.rows.len(), output.rows.clone(), starts, offsets.len(), &blocks) }
}

#[inline(always)]
fn checked_sum<const W: usize>(a: &Key<W>, b: &Key<W>) -> Option<Key<W>> {
    let sum: Key<W> = std::array::from_fn(|at| a[at].wrapping_add(b[at]));
    let overflows = (0..W).fold(0, |any, at| any | ((a[at] ^ sum[at]) & (b[at] ^ sum[at])));
    (overflows >= 0).then_some(sum)
}

/// Between maps of different strides, each row looks for each offset.
#[inline(always)]
fn by_row<const W: usize>(
    input: &Bricks<W>,
    grid: &Grid<W>,
    bricks: &[(Key<W>, Brick)],
    offsets: &[Key<W>],
    lists: &mut [Vec<Pair>],
) -> BlockPairs {
    let mut finder = input.finder();
    for &(key, own) in bricks {
        for (slot, cell) in (own.start..).zip(own.cells()) {
            let coordinate = grid.coordinate(key, cell);
            for (offset, list) in offsets.iter().zip(&mut *lists) {
                let Some(wanted) = checked_sum(&coordinate, offset) else { continue };
                if let Some(input) = finder.find(wanted) {
                    list.push(Pair { input, slot });
                }
            }
        }
    }
    BlockPairs::take(lists)
}

/// What the offsets reach in the brick at one displacement.
struct Neighbour<const W: usize> {
    displacement: Key<W>,
    /// The cells from which some offset reaches it.
    cells: u64,
    pieces: Vec<Piece>,
}

/// From each of `cells`, `offset` reaches the neighbour's cell whose number is greater by `shift`, modulo 64.
struct Piece {
    cells: u64,
    shift: u32,
    offset: u32,
}

/// Along each axis an offset leads into at most two bricks, so it splits a brick into a few boxes.
fn stencil<const W: usize>(grid: &Grid<W>, offsets: &[Key<W>]) -> Vec<Neighbour<W>> {
    let mut neighbours = BTreeMap::<Key<W>, Vec<Piece>>::new();
    for (offset, vector) in (0..).zip(offsets) {
        if (0..W).any(|at| vector[at] % grid.stride[at] != 0) {
            continue;
        }
        let mut boxes = vec![([0; W], u64::MAX, 0i32)];
        for axis in 1..W {
            let (steps, side, lowest) = (vector[axis] / grid.stride[axis], 1 << grid.bits[axis], grid.lowest_bit[axis]);
            let (whole, rest) = (steps.div_euclid(side), steps.rem_euclid(side));
            let stays =
                (0..64).filter(|cell| (cell >> lowest) % side + rest < side).fold(0, |all, cell| all | 1 << cell);
            let halves = [(0, stays), (1, !stays)].into_iter().filter(|&(_, cells): &(i32, u64)| cells != 0);
            let split = |(carry, half): (i32, u64)| {
                boxes.iter().map(move |&(mut displacement, cells, shift)| {
                    displacement[axis] = whole + carry;
                    (displacement, cells & half, shift + ((rest - carry * side) << lowest))
                })
            };
            boxes = halves.flat_map(split).collect();
        }
        for (displacement, cells, shift) in boxes {
            neighbours.entry(displacement).or_default().push(Piece { cells, shift: shift as u32 % 64, offset });
        }
    }
    let neighbour = |(displacement, pieces): (Key<W>, Vec<Piece>)| {
        let cells = pieces.iter().fold(0, |all, piece| all | piece.cells);
        Neighbour { displacement, cells, pieces }
    };
    neighbours.into_iter().map(neighbour).collect()
}

/// The cells of one brick from which one offset reaches an occupied cell of another.
#[derive(Clone, Copy, Default)]
struct Hits {
    cells: u64,
    own: Brick,
    other: Brick,
    shift: u32,
    offset: u32,
    /// The place of the next pair among those of the offset.
    place: u32,
}

/// Between maps of one stride, a rotation and two masks test an offset for a whole box of cells.
///
/// How many cells a box has cannot be predicted, so no branch depends on it: empty boxes are overwritten, and each round
/// takes one pair from every box that has any left.
#[inline(always)]
fn by_brick<const W: usize>(
    input: &Bricks<W>,
    bricks: &[(Key<W>, Brick)],
    stencil: &[Neighbour<W>],
    offsets: usize,
    boxes: &mut Vec<Hits>,
) -> BlockPairs {
    let (mut counts, mut len) = (vec![0; offsets], 0);
    for &(key, own) in bricks {
        for neighbour in stencil.iter().filter(|neighbour| own.mask & neighbour.cells != 0) {
            let Some(key) = checked_sum(&key, &neighbour.displacement) else { continue };
            let Some(other) = input.brick(&key) else { continue };
            if boxes.len() < len + neighbour.pieces.len() {
                boxes.resize(len + neighbour.pieces.len(), Hits::default());
            }
            let boxes = &mut boxes[..];
            for &Piece { cells, shift, offset } in &neighbour.pieces {
                let (cells, count) = (own.mask & cells & other.mask.rotate_right(shift), &mut counts[offset as usize]);
                boxes[len] = Hits { cells, own, other, shift, offset, place: *count as u32 };
                *count += cells.count_ones() as usize;
                len += usize::from(cells != 0);
            }
        }
    }
    let mut block = BlockPairs::with_counts(&counts);
    let (boxes, rows, pairs, starts) = (&mut boxes[..], &*input.rows, &mut block.pairs[..], &block.starts[..]);
    while len > 0 {
        for at in 0..std::mem::take(&mut len) {
            let hits @ Hits { cells, own, other, shift, offset, place } = boxes[at];
            let cell = cells.trailing_zeros();
            let input = rows[other.place((cell + shift) % 64) as usize];
            pairs[starts[offset as usize] + place as usize] = Pair { input, slot: own.place(cell) };
            let cells = cells & (cells - 1);
            boxes[len] = Hits { cells, place: place + 1, ..hits };
            len += usize::from(cells != 0);
        }
    }
    block
}
