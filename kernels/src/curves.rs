//! Ordering voxels along space-filling curves.

use std::collections::BTreeMap;

use candle_core::{Device, Result, Tensor, bail};

use crate::coordinates::CoordinateSet;
use crate::cpu::memory::{fill_rows, read, tensor};
use crate::rows;
pub use crate::types::curves::{Curve, CurveOrder, Patch, Patches};

/// The voxels of a 3-D map, counted in its tensor stride.
pub struct Cells {
    pub(crate) coordinates: Tensor,
    /// The least and the greatest value on any axis, with 0 between them.
    extremes: [i32; 2],
    counts: Vec<usize>,
}

impl Cells {
    /// A GPU's coordinates are read back, since the host needs their extent and each item's rows.
    pub fn of(set: &CoordinateSet) -> Result<Self> {
        let &[x @ (1..), y @ (1..), z @ (1..)] = set.stride() else {
            bail!("curves and rotary positions need voxels in 3-D, not at the tensor stride {:?}", set.stride())
        };
        let on_host = rows::transfer(set.coordinates(), &Device::Cpu)?;
        let (given, steps) = (read::<i32>(&on_host)?, [1, x, y, z]);
        let cells = fill_rows(set.rows(), 4, |row, out: &mut [i32]| {
            (0..4).for_each(|axis| out[axis] = given[4 * row + axis] / steps[axis]);
        })?;
        let (all, mut counts) = (cells.as_chunks::<4>().0, BTreeMap::new());
        for run in all.chunk_by(|a, b| a[0] == b[0]) {
            *counts.entry(run[0][0]).or_default() += run.len();
        }
        let values = all.iter().flat_map(|cell| &cell[1..]);
        let extremes = values.fold([0; 2], |[least, most], &value| [value.min(least), value.max(most)]);
        let coordinates = tensor(cells, (set.rows(), 4))?.to_device(set.device())?;
        Ok(Self { coordinates, extremes, counts: counts.into_values().collect() })
    }

    /// The greatest value on any axis, or 0.
    pub fn largest(&self) -> u32 {
        self.extremes[1] as u32
    }

    /// Whether `patches` were cut from an order of these cells.
    pub fn have(&self, patches: &Patches) -> bool {
        self.coordinates.id() == patches.along.cells.id()
    }

    /// The order along `curve` through a cube of `2^depth` cells per axis, whose corner is the origin.
    pub fn order(&self, curve: Curve, depth: u32) -> Result<CurveOrder> {
        let ([least, most], limit) = (self.extremes, Curve::MAX_DEPTH);
        if least < 0 {
            bail!("a curve starts at 0, but a voxel is at {least}: subtract each sample's least coordinates")
        }
        if depth > limit {
            bail!("a curve has at most {limit} bits per axis, not {depth} (the farthest voxel is at {most})")
        }
        if most >> depth > 0 {
            bail!("a curve of {depth} bits per axis does not reach the voxel at {most}")
        }
        let (cells, counts) = (self.coordinates.clone(), self.counts.clone());
        let (positions, order) = on_device!(cells.device(), curves::order(&cells, curve, depth, counts.len() > 1))?;
        Ok(CurveOrder { cells, positions, order, counts })
    }
}

impl CurveOrder {
    /// How far along the curve each row lies, as `i64`.
    pub fn positions(&self) -> Result<Tensor> {
        rows::copy(&self.positions)
    }

    /// The row at each place, as `u32`.
    pub fn rows(&self) -> Result<Tensor> {
        rows::copy(&self.order)
    }

    /// The place of each row, as `u32`.
    pub fn places(&self) -> Result<Tensor> {
        rows::argsort(&self.order)
    }

    /// The number of rows of each batch item that has any, by batch index.
    pub fn item_rows(&self) -> &[usize] {
        &self.counts
    }

    /// Cuts each batch item into patches of `size` keys. A shorter item is one patch.
    pub fn patches(&self, size: usize) -> Result<Patches> {
        if size == 0 {
            bail!("attention: a patch needs at least one row")
        }
        let (mut list, mut start) = (Vec::new(), 0);
        for &count in &self.counts {
            let size = size.min(count);
            list.extend((start..start + count).step_by(size).map(|first| {
                let end = (first + size).min(start + count);
                Patch { queries: first..end, keys: end - size..end }
            }));
            start += count;
        }
        Ok(Patches { along: self.clone(), list })
    }
}

impl Patches {
    /// The patches, in the order of their places.
    pub fn list(&self) -> &[Patch] {
        &self.list
    }
}
