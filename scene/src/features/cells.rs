//! Points grouped by the cells of a grid. Only occupied cells exist, so far outliers cost nothing.

use hashbrown::HashMap;

pub struct Cells<const D: usize> {
    /// The grid coordinates of each cell, in order of first occurrence.
    pub keys: Vec<[i64; D]>,
    /// The cell of each point.
    pub of_point: Vec<u32>,
    index: HashMap<[i64; D], u32>,
}

impl<const D: usize> Cells<D> {
    /// Groups by the first `D` axes. The grid starts at zero, so that every block of a cloud shares it.
    pub fn new(positions: &[[f64; 3]], size: f64) -> Self {
        let (mut keys, mut index) = (Vec::new(), HashMap::new());
        let cell = |position: &[f64; 3]| {
            let key = std::array::from_fn(|axis| (position[axis] / size).floor() as i64);
            *index.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() as u32 - 1
            })
        };
        let of_point = positions.iter().map(cell).collect();
        Self { keys, of_point, index }
    }

    /// The occupied cells within `reach` of `key` along every axis, in a fixed order.
    pub fn around(&self, key: [i64; D], reach: i64) -> impl Iterator<Item = usize> {
        let side = 2 * reach + 1;
        (0..side.pow(D as u32)).filter_map(move |mut offset| {
            let neighbour = key.map(|coordinate| {
                let shifted = coordinate + offset % side - reach;
                offset /= side;
                shifted
            });
            self.index.get(&neighbour).map(|&cell| cell as usize)
        })
    }
}
