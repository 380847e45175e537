//! The union of maps, and the way back from it.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::CoordinateSet;
use candle_minkowski_kernels::rows;

use crate::axes::signed;
use crate::family::{Lineage, nearest};
use crate::{CoordinateMapKey, CoordinateMapManager};

/// The map of the rows of `first`, then the new ones of each of `others`, and the row there of each row of them all.
///
/// The same operands give the same key for as long as it is in use. If the others add nothing, it is `first` itself.
pub fn union<'a>(
    manager: &'a CoordinateMapManager,
    first: &CoordinateMapKey,
    others: &[&CoordinateMapKey],
    device: &'a Device,
) -> Result<(CoordinateMapKey, impl FnOnce() -> Result<Tensor> + use<'a>)> {
    let mut maps = Vec::new();
    for key in std::iter::once(&first).chain(others) {
        manager.check_key("union", key)?;
        if key.stride != first.stride {
            bail!("union: the tensor strides {:?} and {:?} differ", first.tensor_stride(), key.tensor_stride())
        }
        maps.push(manager.map(key, device)?);
    }
    let own_rows = maps[0].set().rows();
    let all = move || rows::concat_rows(&maps.iter().map(|map| map.set().coordinates()).collect::<Vec<_>>());
    let operands = (first.stride.clone(), others.iter().map(|key| key.family.serial).collect());
    let known = first.family.caches.lock().unions.get(&operands);
    let (family, places) = match known {
        Some(family) => (family, None),
        None => {
            let (set, merged) = CoordinateSet::from_derived("union", &all()?, &signed(&first.stride))?;
            let key = united(manager, first, others, set.rows() > own_rows, set)?;
            (first.family.caches.lock().unions.get_or_insert(operands, &key.family), Some(merged.inverse))
        }
    };
    let key = CoordinateMapKey::new(&family, &first.stride);
    Ok((key.clone(), move || places.map_or_else(|| manager.map(&key, device)?.set().find(&all()?), Ok)))
}

fn united(
    manager: &CoordinateMapManager,
    first: &CoordinateMapKey,
    others: &[&CoordinateMapKey],
    grew: bool,
    set: CoordinateSet,
) -> Result<CoordinateMapKey> {
    let lineage = Lineage::below(&first.family, &first.stride);
    let mut one_way_back = true;
    for other in others.iter().filter(|_| !first.is_origin() && !lineage.ancestors.is_empty()) {
        one_way_back = one_way_back && leads_back_to_all(manager, &lineage, other, grew, set.device())?;
    }
    let expanded_in_place = |key: &CoordinateMapKey| {
        key.family.ancestors().first().filter(|parent| parent.root.tensor_stride() == &key.stride[..]).map(Arc::as_ptr)
    };
    let own = expanded_in_place(first);
    let one_inverse = own.is_none() || others.iter().all(|other| [None, own].contains(&expanded_in_place(other)));
    if !grew && one_way_back && one_inverse {
        return Ok(first.clone());
    }
    let shape =
        first.spatial_shape().filter(|shape| others.iter().all(|key| key.spatial_shape().as_ref() == Some(shape)));
    Ok(manager.derived(set, if one_way_back { lineage } else { Lineage { ancestors: Vec::new(), mixed: true } }, shape))
}

/// Whether going back along `own` reaches every voxel that going back from `other` would.
fn leads_back_to_all(
    manager: &CoordinateMapManager,
    own: &Lineage,
    other: &CoordinateMapKey,
    grew: bool,
    device: &Device,
) -> Result<bool> {
    let theirs = Lineage::below(&other.family, &other.stride);
    for stride in own.ancestors.iter().chain(&theirs.ancestors).map(|family| family.root.tensor_stride()) {
        let map = |family| manager.map(&CoordinateMapKey::new(family, stride), device);
        let reached = match (nearest(&own.ancestors, stride), nearest(&theirs.ancestors, stride)) {
            // With no way back, a transposed op generates every voxel.
            (None, _) => true,
            (Some(_), None) => !grew && !theirs.mixed,
            (Some(own), Some(theirs)) => {
                Arc::ptr_eq(own, theirs) || map(own)?.set().contains_all(map(theirs)?.set().coordinates())?
            }
        };
        if !reached {
            return Ok(false);
        }
    }
    Ok(true)
}
