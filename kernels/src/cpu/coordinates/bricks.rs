//! A hash table of bricks of 64 cells, each with a mask of the cells that are occupied.
//!
//! One probe answers for a whole brick, and walking the bricks along a Morton curve visits the rows in an order that
//! keeps neighbours in the cache.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::MISSING;
use crate::cpu::tasks::vectorized;
use crate::types::coordinates::SKIPPED;

/// A batch index and coordinates, padded with zeros.
pub(super) type Key<const W: usize> = [i32; W];

#[inline(always)]
pub(super) fn padded<const W: usize>(row: &[i32]) -> Key<W> {
    std::array::from_fn(|column| row.get(column).copied().unwrap_or(0))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Brick {
    pub(super) mask: u64,
    /// The place of the brick's first occupied cell in [`Bricks::rows`].
    pub(super) start: u32,
}

impl Brick {
    /// The place of an occupied cell in [`Bricks::rows`].
    #[inline(always)]
    pub(super) fn place(self, cell: u32) -> u32 {
        self.start + (self.mask & ((1 << cell) - 1)).count_ones()
    }

    /// The occupied cells, in order.
    #[inline(always)]
    pub(super) fn cells(self) -> impl Iterator<Item = u32> {
        let masks = std::iter::successors(Some(self.mask), |mask| Some(mask & mask.wrapping_sub(1)));
        masks.take_while(|&mask| mask != 0).map(u64::trailing_zeros)
    }
}

/// How coordinates split into a brick's key and a cell, per column. The batch column has a stride of 1 and no bits.
#[derive(Clone, PartialEq)]
pub(super) struct Grid<const W: usize> {
    pub(super) stride: [i32; W],
    /// The bits of the cell number that each column gets, and the lowest of them.
    pub(super) bits: [u32; W],
    pub(super) lowest_bit: [u32; W],
    /// The logarithms of the strides, if all are powers of two.
    shifts: Option<[u32; W]>,
}

impl<const W: usize> Grid<W> {
    fn new(axes: &[i32]) -> Self {
        let (mut stride, mut bits, mut lowest_bit) = ([1; W], [0; W], [0; W]);
        stride[1..].iter_mut().zip(axes).for_each(|(stride, &given)| *stride = given.max(1));
        (0..6).for_each(|bit| bits[1 + bit % axes.len()] += 1);
        (1..W).for_each(|column| lowest_bit[column] = lowest_bit[column - 1] + bits[column - 1]);
        let shifts = stride.iter().all(|step| step.count_ones() == 1).then(|| stride.map(i32::trailing_zeros));
        Self { stride, bits, lowest_bit, shifts }
    }

    /// The brick and cell of a coordinate, unless it lies between the multiples of the stride.
    #[inline(always)]
    fn locate(&self, coordinate: Key<W>) -> Option<(Key<W>, u32)> {
        let steps: Key<W> = match &self.shifts {
            Some(shifts) => std::array::from_fn(|at| coordinate[at] >> shifts[at]),
            None => std::array::from_fn(|at| coordinate[at] / self.stride[at]),
        };
        let remainders = (0..W).fold(0, |any, at| any | (coordinate[at] ^ steps[at].wrapping_mul(self.stride[at])));
        let within = |at: usize| (steps[at] as u32 & ((1 << self.bits[at]) - 1)) << self.lowest_bit[at];
        let cell = (0..W).fold(0, |cell, at| cell | within(at));
        (remainders == 0).then(|| (std::array::from_fn(|at| steps[at] >> self.bits[at]), cell))
    }

    /// The inverse of [`locate`](Self::locate).
    #[inline(always)]
    pub(super) fn coordinate(&self, key: Key<W>, cell: u32) -> Key<W> {
        let within = |at: usize| (cell >> self.lowest_bit[at]) & ((1 << self.bits[at]) - 1);
        std::array::from_fn(|at| (key[at] << self.bits[at] | within(at) as i32).wrapping_mul(self.stride[at]))
    }
}

pub(crate) struct Bricks<const W: usize> {
    pub(super) grid: Grid<W>,
    /// Each brick's place on the curve. Holding no keys, the table is small enough to stay in the cache.
    places: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The bricks along the curve.
    pub(super) curve: Vec<(Key<W>, Brick)>,
    /// The rows, brick by brick along the curve and cell by cell.
    pub(super) rows: Arc<[u32]>,
}

impl<const W: usize> Bricks<W> {
    /// The table with its first and inverse maps, or the first row that is not a valid coordinate.
    pub(super) fn build(given: &[i32], stride: &[i32], may_skip: bool) -> Result<(Self, [Vec<u32>; 2]), usize> {
        vectorized(
            #[inline(always)]
            || Self::build_inlined(given, stride, may_skip),
        )
    }

    #[inline(always)]
    fn build_inlined(given: &[i32], stride: &[i32], may_skip: bool) -> Result<(Self, [Vec<u32>; 2]), usize> {
        let (grid, given) = (Grid::<W>::new(stride), given.chunks_exact(1 + stride.len()));
        let (mut numbers, hasher) = (HashTable::with_capacity(given.len() / 8), DefaultHashBuilder::default());
        let mut bricks = Vec::<(Key<W>, Brick)>::new();
        // `inverse` holds each row's brick until the rows have their places.
        let (mut inverse, mut cells) = (Vec::with_capacity(given.len()), Vec::with_capacity(given.len()));
        let mut last = ([SKIPPED; W], MISSING);
        let pooled = stride.contains(&0);
        for (row, coordinate) in given.enumerate() {
            let off_origin = || coordinate[1..].iter().zip(stride).any(|(&value, &step)| step == 0 && value != 0);
            let (number, cell) = match grid.locate(padded(coordinate)) {
                _ if may_skip && coordinate[0] == SKIPPED => (MISSING, 0),
                Some((key, cell)) if key[0] >= 0 && !(pooled && off_origin()) => {
                    if key != last.0 {
                        let key_of = |&number: &u32| bricks[number as usize].0;
                        let rehash = |number: &u32| hasher.hash_one(key_of(number));
                        last = match numbers.entry(hasher.hash_one(key), |number| key_of(number) == key, rehash) {
                            Entry::Occupied(entry) => (key, *entry.get()),
                            Entry::Vacant(entry) => {
                                entry.insert(bricks.len() as u32);
                                bricks.push((key, Brick::default()));
                                (key, bricks.len() as u32 - 1)
                            }
                        };
                    }
                    bricks[last.1 as usize].1.mask |= 1 << cell;
                    (last.1, cell as u8)
                }
                _ => return Err(row),
            };
            inverse.push(number);
            cells.push(cell);
        }

        let (mut curve, mut places, mut count) = (Vec::with_capacity(bricks.len()), vec![0; bricks.len()], 0);
        for number in curve_order(&bricks) {
            bricks[number].1.start = count;
            count += bricks[number].1.mask.count_ones();
            places[number] = curve.len() as u32;
            curve.push(bricks[number]);
        }
        numbers.iter_mut().for_each(|number| *number = places[*number as usize]);

        let (mut rows, mut first) = (vec![MISSING; count as usize], Vec::with_capacity(count as usize));
        for (row, (entry, cell)) in inverse.iter_mut().zip(cells).enumerate() {
            let Some((_, brick)) = bricks.get(*entry as usize) else { continue };
            let own = &mut rows[brick.place(cell.into()) as usize];
            if *own == MISSING {
                *own = first.len() as u32;
                first.push(row as u32);
            }
            *entry = *own;
        }
        Ok((Self { grid, places: numbers, hasher, curve, rows: rows.into() }, [first, inverse]))
    }

    #[inline(always)]
    pub(super) fn brick(&self, key: &Key<W>) -> Option<Brick> {
        let place = self.places.find(self.hasher.hash_one(key), |&place| self.curve[place as usize].0 == *key)?;
        Some(self.curve[*place as usize].1)
    }

    pub(super) fn finder(&self) -> Finder<'_, W> {
        Finder { table: self, key: [SKIPPED; W], brick: Brick::default() }
    }
}

/// Finds rows one at a time, remembering the last brick.
pub(super) struct Finder<'a, const W: usize> {
    table: &'a Bricks<W>,
    key: Key<W>,
    brick: Brick,
}

impl<const W: usize> Finder<'_, W> {
    #[inline(always)]
    pub(super) fn find(&mut self, coordinate: Key<W>) -> Option<u32> {
        let (key, cell) = self.table.grid.locate(coordinate)?;
        if key != self.key {
            (self.key, self.brick) = (key, self.table.brick(&key).unwrap_or_default());
        }
        (self.brick.mask >> cell & 1 == 1).then(|| self.table.rows[self.brick.place(cell) as usize])
    }
}

/// The numbers of `bricks` by batch item, then along a Morton curve through their first three axes.
fn curve_order<const W: usize>(bricks: &[(Key<W>, Brick)]) -> impl Iterator<Item = usize> + use<W> {
    /// The low 21 bits, moved to every third place.
    fn spread(value: i32) -> u64 {
        let steps = [
            (32, 0x001f_0000_0000_ffff),
            (16, 0x001f_0000_ff00_00ff),
            (8, 0x100f_00f0_0f00_f00f),
            (4, 0x10c3_0c30_c30c_30c3),
            (2, 0x1249_2492_4924_9249),
        ];
        steps.iter().fold(value as u64 & 0x1f_ffff, |bits, (shift, mask)| (bits | bits << shift) & mask)
    }
    let rank = |(number, (key, _)): (usize, &(Key<W>, Brick))| {
        let code = spread(key[1]) | spread(key[2]) << 1 | spread(key[3]) << 2;
        (key[0] as u128) << 96 | u128::from(code) << 32 | number as u128
    };
    let mut ranks: Vec<_> = bricks.iter().enumerate().map(rank).collect();
    ranks.sort_unstable();
    ranks.into_iter().map(|rank| rank as u32 as usize)
}
