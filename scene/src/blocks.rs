//! Cuts a cloud into overlapping blocks of bounded size, with their features.

use crate::cloud::{bounds, is_usable};
use crate::config::Config;
use crate::features::Extractor;
use crate::{PointCloud, Result, memory};

/// The widest block, in voxels. It keeps voxel coordinates far inside `i32` whatever outliers there are.
pub const WIDEST: f64 = (1 << 24) as f64;

/// Some points that belong to this block alone, followed by their surroundings.
pub struct Block {
    /// The indices in the cloud of the block's own points, ascending.
    pub own: Vec<u32>,
    /// In metres.
    pub positions: Vec<[f64; 3]>,
    /// A row for each position.
    pub features: Vec<f32>,
}

/// Every usable point of a cloud is the own point of exactly one block.
pub struct Blocks<'a> {
    cloud: &'a PointCloud,
    config: &'a Config,
    scale: [f64; 3],
    extractor: Extractor<'a>,
    pending: Vec<Region>,
}

struct Region {
    own: Vec<u32>,
    context: Vec<u32>,
}

impl<'a> Blocks<'a> {
    /// Fails if the cloud is not in usable units or lacks a feature.
    pub fn new(cloud: &'a PointCloud, config: &'a Config) -> Result<Self> {
        let scale = cloud.metres_per_unit()?;
        memory::check_block(config, cloud.len())?;
        let extractor = Extractor::new(&config.features, cloud)?;
        let own =
            (0..cloud.len() as u32).filter(|&point| is_usable(&cloud.positions()[point as usize], scale)).collect();
        Ok(Self { cloud, config, scale, extractor, pending: vec![Region { own, context: Vec::new() }] })
    }

    fn metres(&self, point: u32) -> [f64; 3] {
        let position = self.cloud.positions()[point as usize];
        [0, 1, 2].map(|axis| position[axis] * self.scale[axis])
    }

    fn bounds(&self, points: &[u32]) -> Option<[[f64; 3]; 2]> {
        bounds(points.iter().map(|&point| self.metres(point)))
    }

    /// Reorders the points and says where to cut them in two, unless they make one block.
    fn cut(&self, points: &mut [u32], [min, max]: [[f64; 3]; 2]) -> Option<usize> {
        let extent = |axis: &usize| max[*axis] - min[*axis];
        let blocks = points.len().div_ceil(self.config.segmenting.block_points);
        let (axis, count) = if let Some(axis) = (0..3).find(|axis| extent(axis) > WIDEST * self.config.voxel_size) {
            let middle = min[axis].midpoint(max[axis]);
            (axis, points.iter().filter(|&&point| self.metres(point)[axis] < middle).count())
        } else if blocks > 1 {
            // Whole columns stay together, for the height features. Uneven halves give blocks of even size.
            (usize::from(extent(&1) > extent(&0)), points.len() / blocks * (blocks / 2))
        } else {
            return None;
        };
        let along = |point: u32| self.metres(point)[axis];
        points.select_nth_unstable_by(count, |&a, &b| along(a).total_cmp(&along(b)).then(a.cmp(&b)));
        Some(count)
    }

    /// The region of `own`, whose context is those `others` that lie within the margin.
    fn region(&self, own: &[u32], others: [&[u32]; 2]) -> Region {
        let [min, max] = self.bounds(own).unwrap_or_default();
        let margin = self.config.segmenting.margin;
        let reach = [margin, margin, WIDEST * self.config.voxel_size];
        let is_near = |&point: &u32| {
            let position = self.metres(point);
            (0..3).all(|axis| (min[axis] - reach[axis]..=max[axis] + reach[axis]).contains(&position[axis]))
        };
        let mut context: Vec<u32> = others.into_iter().flatten().copied().filter(is_near).collect();
        // In a very dense scan the margin would take in everything, for every block. A sample of it is enough.
        let most = own.len().max(self.config.segmenting.block_points).max(300_000);
        if context.len() > most {
            context.sort_unstable();
            context = (0..most).map(|k| context[k * context.len() / most]).collect();
        }
        Region { own: own.to_vec(), context }
    }
}

impl Iterator for Blocks<'_> {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        loop {
            let Region { mut own, mut context } = self.pending.pop()?;
            let bounds = self.bounds(&own)?;
            let Some(count) = self.cut(&mut own, bounds) else {
                own.sort_unstable();
                context.sort_unstable();
                let points = [own.as_slice(), &context].concat();
                let positions: Vec<[f64; 3]> = points.iter().map(|&point| self.metres(point)).collect();
                return Some(Block { own, features: self.extractor.rows(&points, &positions), positions });
            };
            let (low, high) = own.split_at(count);
            self.pending.extend([self.region(high, [low, &context]), self.region(low, [high, &context])]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Class, Feature};

    fn blocks(positions: Vec<[f64; 3]>) -> Result<Vec<Block>> {
        let mut config = Config::new(0.5, vec![Class::new("a", [1]), Class::new("b", [2])], vec![Feature::Constant {}]);
        (config.segmenting.block_points, config.segmenting.margin) = (1000, 3.0);
        let mut cloud = PointCloud::new(positions)?;
        cloud.set_units(crate::Units::METRES);
        Ok(Blocks::new(&cloud, &config)?.collect())
    }

    #[test]
    fn every_finite_point_is_owned_once_and_sees_its_margin() -> Result<()> {
        let grid: Vec<[f64; 3]> = (0..7000).map(|k| [(k % 70) as f64, (k / 70) as f64, 0.0]).collect();
        let blocks = blocks([&grid[..], &[[9e8, 0.0, 0.0], [5.0, 5.0, -9e8], [f64::NAN; 3]]].concat())?;
        let mut owned: Vec<u32> = blocks.iter().flat_map(|block| block.own.clone()).collect();
        owned.sort_unstable();
        assert_eq!(owned, (0..7002).collect::<Vec<u32>>());
        for block in blocks.iter().filter(|block| block.own[0] < 7000) {
            let corner = block.positions[0];
            let is_near = |p: &&[f64; 3]| (0..3).all(|axis| (p[axis] - corner[axis]).abs() <= 3.0);
            assert_eq!(block.positions.iter().filter(is_near).count(), grid.iter().filter(is_near).count());
            assert!(block.own.len() <= 1000 && block.positions.len() < 2000);
        }
        Ok(())
    }

    #[test]
    fn copies_of_one_point_are_still_cut_up() -> Result<()> {
        let sizes: Vec<usize> = blocks(vec![[1.0; 3]; 3000])?.iter().map(|block| block.own.len()).collect();
        assert_eq!(sizes, [1000; 3]);
        Ok(())
    }
}
