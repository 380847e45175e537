//! Maps that ops derive from other maps, each on the device of the op.

mod union;
mod windowed;

use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::CoordinateSet;
use candle_minkowski_kernels::rows;

pub use self::union::union;
pub use self::windowed::{Target, connect};
use crate::axes::divides;
use crate::family::Lineage;
use crate::row_map::Assignment;
use crate::{CoordinateMapKey, CoordinateMapManager};

/// Each row's batch item, as a row of the origin map.
pub fn items(manager: &CoordinateMapManager, key: &CoordinateMapKey, device: &Device) -> Result<Arc<Assignment>> {
    parents(manager, key, &manager.origin(key)?, device)
}

/// Each row's cell, as a row of a map that is strided from its own.
pub fn parents(
    manager: &CoordinateMapManager,
    fine: &CoordinateMapKey,
    coarse: &CoordinateMapKey,
    device: &Device,
) -> Result<Arc<Assignment>> {
    if !Arc::ptr_eq(&fine.family, &coarse.family) || !divides(&fine.stride, &coarse.stride) {
        bail!("the map {coarse:?} is not strided from {fine:?}")
    }
    manager.map(fine, device)?.parents(&*manager.map(coarse, device)?)
}

/// The map of the `kept` rows of another, a `u32` vector without repeats.
pub fn subset(manager: &CoordinateMapManager, key: &CoordinateMapKey, kept: &Tensor) -> Result<CoordinateMapKey> {
    let whole = manager.map(key, kept.device())?;
    let coordinates = rows::gather(whole.set().coordinates(), kept)?;
    let (set, _) = CoordinateSet::from_derived("prune", &coordinates, whole.set().stride())?;
    Ok(manager.derived(set, Lineage::below(&key.family, &key.stride), key.spatial_shape()))
}

/// Whether two maps of the manager have the same tensor stride, and the same coordinates in the same order.
pub fn same_rows(manager: &CoordinateMapManager, keys: [&CoordinateMapKey; 2], device: &Device) -> Result<bool> {
    let [first, second] = keys;
    if first == second || first.stride != second.stride || manager.check_key("", second).is_err() {
        return Ok(first == second);
    }
    manager.map(first, device)?.set().same_rows(manager.map(second, device)?.set())
}
