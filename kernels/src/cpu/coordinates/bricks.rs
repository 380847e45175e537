//! A set of coordinates in two levels: 64 cells make a brick, and 64 bricks a wall. Only the walls are hashed.
//!
//! One probe answers for 4,096 cells, and masks do the rest. Walking the walls along a Morton curve visits the rows in an
//! order that keeps neighbours in the cache.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::grid::{Brick, Grid, Key};
use crate::types::coordinates::SKIPPED;

pub(crate) struct Bricks<const W: usize> {
    /// Coordinates into bricks, and the keys of those into walls.
    pub(super) grids: [Grid<W>; 2],
    /// Along the curve. A wall is a [`Brick`] whose cells are `bricks`.
    pub(super) walls: Walls<W>,
    /// Their cells are `rows`.
    pub(super) bricks: Vec<Brick>,
    pub(super) rows: Arc<[u32]>,
}

/// A list of walls, with a hash table over their keys.
#[derive(Default)]
pub(super) struct Walls<const W: usize> {
    pub(super) list: Vec<(Key<W>, Brick)>,
    /// Holding no keys, the table is small enough to stay in the cache.
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<const W: usize> Walls<W> {
    /// The number of the wall with this key, which is added if it is new.
    #[inline(always)]
    pub(super) fn number(&mut self, key: Key<W>) -> u32 {
        let Self { list, numbers, hasher } = self;
        let key_of = |&number: &u32| list[number as usize].0;
        match numbers.entry(
            hasher.hash_one(key),
            |number| key_of(number) == key,
            |number| hasher.hash_one(key_of(number)),
        ) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                entry.insert(list.len() as u32);
                list.push((key, Brick::default()));
                list.len() as u32 - 1
            }
        }
    }

    /// An empty wall if there is none with this key.
    #[inline(always)]
    pub(super) fn get(&self, key: &Key<W>) -> Brick {
        let number = self.numbers.find(self.hasher.hash_one(key), |&number| self.list[number as usize].0 == *key);
        number.map_or(Brick::default(), |&number| self.list[number as usize].1)
    }

    /// Puts the walls on the curve and gives each its start. Returns their new numbers, and how many bricks they have.
    pub(super) fn arrange(&mut self) -> (Vec<u32>, usize) {
        let (mut curve, mut renumbered, mut bricks) =
            (Vec::with_capacity(self.list.len()), vec![0; self.list.len()], 0);
        for number in curve_order(&self.list) {
            let (key, Brick { mask, .. }) = self.list[number];
            renumbered[number] = curve.len() as u32;
            curve.push((key, Brick { mask, start: bricks }));
            bricks += mask.count_ones();
        }
        self.numbers.iter_mut().for_each(|number| *number = renumbered[*number as usize]);
        self.list = curve;
        (renumbered, bricks as usize)
    }
}

impl<const W: usize> Bricks<W> {
    pub(super) fn finder(&self) -> Finder<'_, W> {
        Finder { table: self, keys: [[SKIPPED; W]; 2], wall: Brick::default(), brick: Brick::default() }
    }

    /// The walls that have any of these bricks, with only those in their masks.
    #[inline(always)]
    pub(super) fn walls_of(&self, bricks: std::ops::Range<usize>) -> impl Iterator<Item = (Key<W>, Brick)> {
        let (list, start, end) = (&self.walls.list, bricks.start as u32, bricks.end as u32);
        let first = list.partition_point(|(_, wall)| wall.start <= start).saturating_sub(1);
        list[first..].iter().take_while(move |(_, wall)| wall.start < end).map(move |&(key, wall)| {
            let from = |place: u32| (wall.start..place).fold(wall.mask, |mask, _| mask & mask.wrapping_sub(1));
            let beyond = if wall.start + wall.mask.count_ones() > end { from(end) } else { 0 };
            (key, Brick { mask: from(start) ^ beyond, start: start.max(wall.start) })
        })
    }
}

/// Finds rows one at a time, remembering the last brick and wall.
pub(super) struct Finder<'a, const W: usize> {
    table: &'a Bricks<W>,
    keys: [Key<W>; 2],
    brick: Brick,
    wall: Brick,
}

impl<const W: usize> Finder<'_, W> {
    #[inline(always)]
    pub(super) fn find(&mut self, coordinate: Key<W>) -> Option<u32> {
        let Bricks { grids, walls, bricks, rows } = self.table;
        let (key, cell) = grids[0].locate(coordinate)?;
        if key != self.keys[0] {
            let (wall_key, cell) = grids[1].split(key);
            if wall_key != self.keys[1] {
                self.wall = walls.get(&wall_key);
            }
            self.brick = if self.wall.has(cell) { bricks[self.wall.place(cell) as usize] } else { Brick::default() };
            self.keys = [key, wall_key];
        }
        self.brick.has(cell).then(|| rows[self.brick.place(cell) as usize])
    }
}

/// The numbers of `walls` by batch item, then along a Morton curve through their first three axes.
fn curve_order<const W: usize>(walls: &[(Key<W>, Brick)]) -> impl Iterator<Item = usize> + use<W> {
    let spread = |value: i32| crate::cpu::curves::spread(value as u32 & 0x1f_ffff);
    let rank = |(number, (key, _)): (usize, &(Key<W>, Brick))| {
        let code = spread(key[1]) | spread(key[2]) << 1 | spread(key[3]) << 2;
        (key[0] as u128) << 96 | u128::from(code) << 32 | number as u128
    };
    let mut ranks: Vec<_> = walls.iter().enumerate().map(rank).collect();
    ranks.sort_unstable();
    ranks.into_iter().map(|rank| rank as u32 as usize)
}
