//! One coordinate map on one device.

use std::sync::Arc;

use candle_core::{Device, Result};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet};
use candle_minkowski_kernels::curves::{Cells, Curve, CurveOrder};
use candle_minkowski_kernels::rows;

use crate::axes::{Axes, signed};
use crate::cached::{Cached, Memo};
use crate::row_map::Assignment;

/// Distinct coordinates in a fixed order, with a hash table over them.
pub struct CoordinateMap {
    set: CoordinateSet,
    stride: Axes<usize>,
    /// By the tensor stride of the coarser map.
    parents: Memo<Axes<usize>, Arc<Assignment>>,
    cells: Cached<Arc<Cells>>,
    curves: Memo<(Curve, u32), CurveOrder>,
}

impl CoordinateMap {
    pub(crate) fn new(set: CoordinateSet) -> Arc<Self> {
        let stride = set.stride().iter().map(|&step| step as usize).collect();
        Arc::new(Self { set, stride, parents: Memo::default(), cells: Cached::default(), curves: Memo::default() })
    }

    /// The coordinates and their table.
    pub fn set(&self) -> &CoordinateSet {
        &self.set
    }

    pub(crate) fn tensor_stride(&self) -> &[usize] {
        &self.stride
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        self.set.device().same_device(device)
    }

    pub(crate) fn is(&self, stride: &[usize], device: &Device) -> bool {
        self.tensor_stride() == stride && self.is_on(device)
    }

    pub(crate) fn copy_to(&self, device: &Device) -> Result<Arc<Self>> {
        let coordinates = rows::transfer(self.set.coordinates(), device)?;
        Ok(Self::new(CoordinateSet::from_derived("to_device", &coordinates, self.set.stride())?.0))
    }

    /// The map at a coarser tensor stride, in order of first occurrence; at stride 0, in order of batch index.
    pub(crate) fn coarsened(&self, stride: &[usize]) -> Result<Arc<Self>> {
        let steps = signed(stride);
        let distinct = |coordinates| CoordinateSet::from_derived("stride", &coordinates, &steps).map(|(set, _)| set);
        let set = distinct(coordinates::round_down(self.set.coordinates(), &steps)?)?;
        if !stride.contains(&0) {
            return Ok(Self::new(set));
        }
        let order = rows::argsort(&coordinates::batch_indices(set.coordinates())?)?;
        distinct(rows::gather(set.coordinates(), &order)?).map(Self::new)
    }

    /// Each row's cell, as a row of `coarse`, which is strided from this map. At stride 0 that is its batch item.
    pub(crate) fn parents(&self, coarse: &Self) -> Result<Arc<Assignment>> {
        self.parents.get(coarse.stride.clone(), || {
            let rows = coarse.set.find(&coordinates::round_down(self.set.coordinates(), coarse.set.stride())?)?;
            Ok(Assignment::new(rows, coarse.set.rows()))
        })
    }

    /// The coordinates over the tensor stride.
    pub fn cells(&self) -> Result<&Arc<Cells>> {
        self.cells.get(|| Cells::of(&self.set).map(Arc::new))
    }

    /// The rows along a curve of so many bits per axis.
    pub fn curve_order(&self, curve: Curve, depth: u32) -> Result<CurveOrder> {
        self.curves.get((curve, depth), || self.cells()?.order(curve, depth))
    }
}
