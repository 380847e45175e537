//! Points grouped by the cells of a grid. Only bricks with occupied cells exist, so far outliers cost nothing.

use hashbrown::HashMap;

/// A brick is two to the power of this cells wide. Neighbours mostly share one, which saves hashing.
const BRICK_BITS: usize = 2;
const EMPTY: u32 = u32::MAX;

pub struct Cells<const D: usize> {
    /// The grid coordinates of each cell, in order of first occurrence.
    pub keys: Vec<[i64; D]>,
    /// The cell of each point.
    pub of_point: Vec<u32>,
    /// Where each brick starts in `slots`, which name its cells.
    bricks: HashMap<[i64; D], usize>,
    slots: Vec<u32>,
}

/// A cell's brick, and its slot in that.
fn split<const D: usize>(key: [i64; D]) -> ([i64; D], usize) {
    let slot = key.iter().fold(0, |slot, &at| slot << BRICK_BITS | at as usize & ((1 << BRICK_BITS) - 1));
    (std::array::from_fn(|axis| key[axis] >> BRICK_BITS), slot)
}

/// `find`, which is not asked again for the brick that it was asked for last.
fn remembering<K: PartialEq + Copy, V: Copy>(last: &mut Option<(K, V)>, brick: K, find: impl FnOnce() -> V) -> V {
    match *last {
        Some((known, found)) if known == brick => found,
        _ => last.insert((brick, find())).1,
    }
}

impl<const D: usize> Cells<D> {
    /// Groups by the first `D` axes. The grid starts at zero, so that every block of a cloud shares it.
    pub fn new(positions: &[[f64; 3]], size: f64) -> Self {
        let (mut keys, mut bricks, mut slots, mut last) = (Vec::new(), HashMap::new(), Vec::new(), None);
        let cell = |position: &[f64; 3]| {
            let key = std::array::from_fn(|axis| (position[axis] / size).floor() as i64);
            let (brick, slot) = split(key);
            let start = remembering(&mut last, brick, || *bricks.entry(brick).or_insert(slots.len()));
            slots.resize(bricks.len() << (BRICK_BITS * D), EMPTY);
            if slots[start + slot] == EMPTY {
                slots[start + slot] = keys.len() as u32;
                keys.push(key);
            }
            slots[start + slot]
        };
        let of_point = positions.iter().map(cell).collect();
        Self { keys, of_point, bricks, slots }
    }

    /// The occupied cells within `reach` of `key` along every axis, in a fixed order.
    pub fn around(&self, key: [i64; D], reach: i64) -> impl Iterator<Item = usize> {
        let (mut next, mut last) = (key.map(|at| at - reach), None);
        (0..(2 * reach + 1).pow(D as u32)).filter_map(move |_| {
            let (brick, slot) = split(next);
            for axis in 0..D {
                next[axis] += 1;
                if next[axis] <= key[axis] + reach {
                    break;
                }
                next[axis] = key[axis] - reach;
            }
            let cell = self.slots[remembering(&mut last, brick, || self.bricks.get(&brick))? + slot];
            (cell != EMPTY).then_some(cell as usize)
        })
    }
}
