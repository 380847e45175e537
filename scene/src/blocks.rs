//! Cuts a cloud into overlapping blocks of bounded size, with their features.

use crate::cloud::is_usable;
use crate::config::Config;
use crate::excluded::Excluded;
use crate::features::{Extractor, Points};
use crate::regions::{Metres, Region, Surroundings};
use crate::survey::{District, Districts, Frame};
use crate::{PointCloud, Result, memory};

/// The widest block, in voxels. It keeps voxel coordinates far inside `i32` whatever outliers there are.
pub const WIDEST: f64 = (1 << 24) as f64;

/// Some points that belong to this block alone, followed by their surroundings.
pub struct Block {
    /// The indices in the cloud of the block's own points, ascending.
    pub own: Vec<u32>,
    /// In metres, or as the config's [`Survey`](crate::config::Survey) has it.
    pub positions: Vec<[f64; 3]>,
    /// A row for each position.
    pub features: Vec<f32>,
    /// Blocks with the same number have their positions in the same space.
    pub space: usize,
}

/// Every point of a cloud that is usable and not excluded is the own point of exactly one block.
pub struct Blocks<'a> {
    metres: Metres<'a>,
    config: &'a Config,
    extractor: Extractor<'a>,
    /// The districts of a survey that are still to come, and the frame of the current one.
    districts: Option<Districts<'a>>,
    frame: Option<Frame>,
    space: usize,
    pending: Vec<Region>,
    points: usize,
}

/// The points of a cloud that take part, with those that it has borrowed around them.
pub fn taking_part<'a>(cloud: &'a PointCloud, excluded: &Excluded) -> Result<(Metres<'a>, Region)> {
    let metres = Metres { positions: cloud.positions(), scale: cloud.metres_per_unit()? };
    let takes_part = |&point: &usize| is_usable(&metres.positions[point], metres.scale) && !excluded.contains(point);
    let [own, context] = [0..cloud.own_len(), cloud.own_len()..cloud.len()]
        .map(|points| points.filter(takes_part).map(|point| point as u32).collect());
    Ok((metres, Region { own, context }))
}

impl<'a> Blocks<'a> {
    /// Fails if the cloud is not in usable units or lacks a feature.
    pub fn new(cloud: &'a PointCloud, config: &'a Config, excluded: &Excluded) -> Result<Self> {
        let (metres, all) = taking_part(cloud, excluded)?;
        memory::check_block(config, cloud.len())?;
        let (extractor, points) = (Extractor::new(&config.features, cloud, excluded)?, all.own.len());
        let (districts, pending) = match config.is_for_surveys() {
            true => (Some(Districts::new(metres, all, config)), Vec::new()),
            false => (None, vec![all]),
        };
        Ok(Self { metres, config, extractor, districts, frame: None, space: 0, pending, points })
    }

    /// The number of own points in all blocks.
    pub fn points(&self) -> usize {
        self.points
    }

    fn surroundings(&self) -> Surroundings {
        let (settings, scale) = (&self.config.segmenting, self.frame.as_ref().map_or(1.0, Frame::scale));
        let reach = [settings.margin * scale, settings.margin * scale, WIDEST * self.config.voxel_size];
        Surroundings { reach, most: settings.block_points.max(300_000) }
    }

    fn enter(&mut self, district: District) -> Region {
        self.frame = None;
        (self.frame, self.space) = (Some(Frame::new(self.metres, &district, self.config)), self.space + 1);
        Region::among(self.metres, &district.region.own, &[&district.region.context], self.surroundings())
    }

    fn block(&self, Region { mut own, mut context }: Region) -> Block {
        own.sort_unstable();
        context.sort_unstable();
        let indices = [own.as_slice(), &context].concat();
        let metres: Vec<[f64; 3]> = self.metres.of(&indices).collect();
        let placed = self.frame.as_ref().map(|frame| frame.place(&metres));
        let shape = placed.as_ref().map_or(&metres, |placed| &placed.without_pits);
        let features =
            self.extractor.rows(&Points { indices: &indices, metres: &metres, shape, frame: self.frame.as_ref() });
        Block { own, features, positions: placed.map_or(metres, |placed| placed.positions), space: self.space }
    }
}

impl Iterator for Blocks<'_> {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        loop {
            let region = match self.pending.pop() {
                Some(region) => region,
                None => self.districts.as_mut()?.next().map(|district| self.enter(district))?,
            };
            let extent = region.extent(self.metres)?;
            let too_wide = (0..3).find(|&axis| extent[axis] > WIDEST * self.config.voxel_size);
            let cut = too_wide.map(|axis| region.middle(self.metres, axis));
            match cut.or_else(|| region.share(extent, self.config.segmenting.block_points)) {
                Some(cut) => self.pending.extend(region.split(self.metres, cut, self.surroundings())),
                None => return Some(self.block(region)),
            }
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
        Ok(Blocks::new(&cloud, &config, &Excluded::default())?.collect())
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
