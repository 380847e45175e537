//! Points per square metre of the land that a cloud covers.

use hashbrown::{HashMap, HashSet};

use super::PHASE;
use crate::vector::Vector;

/// About as many points are looked at, in whole cells.
const SAMPLE: usize = 50_000;
/// With as many points in a typical cell, hardly any is empty by chance.
const FULL_CELL: usize = 24;
const LARGEST_CELL: f64 = 64.0;

/// The density of `count` positions in metres, unless they are too few to tell. Gaps, strays and copies do not count.
pub fn density(positions: impl Iterator<Item = Vector> + Clone, count: usize) -> Option<f64> {
    let mut side = 0.5;
    loop {
        let counts = sampled_counts(positions.clone(), side, (count / SAMPLE).next_power_of_two() as u64);
        let mut points_left = counts.iter().sum::<usize>() / 2;
        // That of the median point.
        let typical = *counts.iter().find(|&&count| {
            points_left = points_left.saturating_sub(count);
            points_left == 0
        })?;
        if typical >= FULL_CELL || side >= LARGEST_CELL {
            let covered = &counts[counts.partition_point(|&count| count < typical / 8)..];
            let density = covered.iter().sum::<usize>() as f64 / (covered.len() as f64 * side * side);
            return (count >= FULL_CELL).then_some(density);
        }
        side *= if 4 * typical < FULL_CELL / 2 { 4.0 } else { 2.0 };
    }
}

/// The distinct points in one of `every` cells, ascending.
fn sampled_counts(positions: impl Iterator<Item = Vector>, side: f64, every: u64) -> Vec<usize> {
    let (mut seen, mut counts) = (HashSet::new(), HashMap::new());
    for position in positions {
        let cell = [0, 1].map(|axis| ((position[axis] + PHASE) / side).floor() as i64 as u64);
        let hash = cell
            .into_iter()
            .fold(0, |hash: u64, index| (hash.rotate_left(29) ^ index).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        if (hash >> 40) & (every - 1) == 0 && seen.insert(position.map(f64::to_bits)) {
            *counts.entry(cell).or_insert(0) += 1;
        }
    }
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable();
    counts
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    #[test]
    fn gaps_strays_and_copies_leave_the_density_alone() {
        let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(0);
        for wanted in [0.15, 2.0, 90.0f64] {
            let side = (100_000.0 / wanted).sqrt();
            let mut place =
                |east: f64, side: f64| [east + rng.random_range(0.0..side), rng.random_range(0.0..side), 0.0];
            let mut points: Vec<[f64; 3]> = (0..200_000).map(|k| place(f64::from(k % 2) * 1e5, side)).collect();
            points.extend_from_within(..);
            points.extend((0..2000).map(|_| place(0.0, 1e6)));
            let found = super::density(points.iter().copied(), points.len()).unwrap();
            assert!((found / wanted - 1.0).abs() < 0.1, "{found} is not {wanted}");
        }
        assert_eq!(super::density([[0.0; 3]].into_iter(), 1), None);
    }
}
