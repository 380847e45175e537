//! Where a set of offsets leads from the cells of a brick.

use std::collections::BTreeMap;

use super::grid::{Grid, Key};

/// What the offsets reach in the brick at one displacement.
pub(super) struct Neighbour<const W: usize> {
    pub(super) displacement: Key<W>,
    /// The cells from which some offset reaches it.
    pub(super) cells: u64,
    pub(super) pieces: Vec<Piece>,
}

/// From each of `cells`, `offset` reaches the neighbour's cell whose number is greater by `shift`, modulo 64.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) cells: u64,
    pub(super) shift: u32,
    pub(super) offset: u32,
}

/// Along each axis an offset leads into at most two bricks, so it splits a brick into a few boxes.
pub(super) fn stencil<const W: usize>(grid: &Grid<W>, offsets: &[Key<W>]) -> Vec<Neighbour<W>> {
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
