//! Keys, and the families of maps that they address.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use candle_core::Device;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::CoordinateMap;
use crate::axes::Axes;
use crate::derive::Expansion;
use crate::kernel_map::{Connection, Pairs};

/// The address of a coordinate map in its [`CoordinateMapManager`](crate::CoordinateMapManager): a tensor stride and a
/// name.
///
/// Striding keeps the name, so two paths to one tensor stride end on one map. Two tensors have the same rows in the
/// same order if their keys are equal.
#[derive(Clone)]
pub struct CoordinateMapKey {
    pub(crate) stride: Axes<usize>,
    pub(crate) family: Arc<Family>,
}

/// A map and all that is strided from it, on every device that has asked for them.
///
/// The manager keeps inserted families. A derived one, such as the result of pruning, lives only as long as its keys,
/// so that reusing one input does not pile them up.
pub(crate) struct Family {
    pub(crate) name: String,
    /// Identifies the manager, and orders its families by age.
    pub(crate) manager: Arc<()>,
    pub(crate) serial: usize,
    pub(crate) parent: Option<CoordinateMapKey>,
    /// The number of cells per axis at the root's stride, if the grid is bounded.
    pub(crate) spatial_shape: Option<Vec<usize>>,
    pub(crate) root: Arc<CoordinateMap>,
    pub(crate) maps: Mutex<Vec<Arc<CoordinateMap>>>,
    /// The kernel maps within this family, and those between it and an older one.
    pub(crate) kernel_maps: Mutex<HashMap<Connection, Arc<Pairs>>>,
    pub(crate) expansions: Mutex<HashMap<Expansion, Weak<Family>>>,
}

impl Family {
    pub(crate) fn root_key(self: &Arc<Self>) -> CoordinateMapKey {
        self.key(self.root.tensor_stride())
    }

    pub(crate) fn key(self: &Arc<Self>, stride: &[usize]) -> CoordinateMapKey {
        CoordinateMapKey { stride: stride.into(), family: self.clone() }
    }
}

impl CoordinateMapKey {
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
