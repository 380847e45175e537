//! The keys that address maps.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use candle_core::Device;

use crate::axes::Axes;
use crate::family::Family;

/// The address of a coordinate map in its [`CoordinateMapManager`](crate::CoordinateMapManager): a tensor stride and a
/// name.
///
/// Striding keeps the name, so two paths to one tensor stride end on one map. Two tensors have the same rows in the
/// same order if their keys are equal. A key keeps its map alive.
#[derive(Clone)]
pub struct CoordinateMapKey {
    pub(crate) stride: Axes<usize>,
    pub(crate) family: Arc<Family>,
}

impl CoordinateMapKey {
    pub(crate) fn new(family: &Arc<Family>, stride: &[usize]) -> Self {
        Self { stride: stride.into(), family: family.clone() }
    }

    pub(crate) fn root(family: &Arc<Family>) -> Self {
        Self::new(family, family.root.tensor_stride())
    }

    /// The number that every coordinate is a multiple of, per axis; 0 after global pooling.
    pub fn tensor_stride(&self) -> &[usize] {
        &self.stride
    }

    /// Empty for the first map of a manager and those strided from it.
    pub fn name(&self) -> &str {
        &self.family.name
    }

    /// The number of cells per axis, if the map was inserted with a spatial shape or derived from one that was.
    pub fn spatial_shape(&self) -> Option<Vec<usize>> {
        let axes = self.family.spatial_shape.as_ref()?.iter().zip(self.family.root.tensor_stride()).zip(&self.stride);
        Some(axes.map(|((&cells, &root), &own)| if own == 0 { 1 } else { (cells * root).div_ceil(own) }).collect())
    }

    /// Whether this is the map of a global pooling, with one row per batch item.
    pub fn is_origin(&self) -> bool {
        self.stride.contains(&0)
    }

    /// The device on which the map's family was made.
    pub(crate) fn home(&self) -> &Device {
        self.family.root.set().device()
    }
}

impl PartialEq for CoordinateMapKey {
    fn eq(&self, other: &Self) -> bool {
        self.stride == other.stride && Arc::ptr_eq(&self.family, &other.family)
    }
}

impl Eq for CoordinateMapKey {}

impl Hash for CoordinateMapKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.stride, self.family.serial).hash(state);
    }
}

impl fmt::Debug for CoordinateMapKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CoordinateMapKey({:?}, {:?})", self.tensor_stride(), self.name())
    }
}
