//! Maps that ops derive from other maps, each on the device of the op.

use std::sync::{Arc, Weak};

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet};
use candle_minkowski_kernels::rows;

use crate::axes::{Axes, divides, signed};
use crate::row_map::Assignment;
use crate::{CoordinateMap, CoordinateMapKey, CoordinateMapManager, KernelMap, Window};

/// Where the output of a convolution or pooling lies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The input's coordinates, strided. A transposed op goes back to the nearest ancestor of its input that has the
    /// finer tensor stride, and generates coordinates like [`Expanded`](Self::Expanded) if there is none.
    #[default]
    Natural,
    /// MinkowskiEngine's rule for a transposed op: the earliest inserted map that has so far been used at the finer
    /// tensor stride, whatever the input's history; failing that, [`Expanded`](Self::Expanded).
    /// Other ops take it as [`Natural`](Self::Natural).
    Existing,
    /// Every coordinate that some input reaches, ordered by the first input row and offset that does.
    Expanded,
    /// spconv's rule: [`Expanded`](Self::Expanded), within the shape that a dense convolution of the input's spatial
    /// shape would have. A transposed op is the inverse of that, and goes back to the map that was expanded.
    Bounded,
    /// A map of the same manager.
    Map(CoordinateMapKey),
}

/// What an expanded map was made from, within its parent's family.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Expansion {
    from: Axes<usize>,
    to: Axes<usize>,
    offsets: Vec<i32>,
    shape: Option<Vec<usize>>,
}

/// The map that `key` names, on `device`. Built from the nearest finer one on first use; the order is the same from any.
pub fn map(manager: &CoordinateMapManager, key: &CoordinateMapKey, device: &Device) -> Result<Arc<CoordinateMap>> {
    manager.check_key("coordinate map", key)?;
    let nearest = |maps: &[Arc<CoordinateMap>]| {
        let finer = maps.iter().filter(|map| map.is_on(device) && divides(map.tensor_stride(), &key.stride));
        finer.min_by_key(|map| (map.tensor_stride() != key.tensor_stride(), map.set().rows())).cloned()
    };
    loop {
        let found = nearest(&key.family.maps.lock());
        let built = match found {
            Some(map) if map.tensor_stride() == key.tensor_stride() => return Ok(map),
            Some(finer) => manager.timed(
                || format!("map: stride to {:?}", key.tensor_stride()),
                device,
                || finer.coarsened(&key.stride),
            )?,
            None => key.family.root.copy_to(device)?,
        };
        let mut maps = key.family.maps.lock();
        if !maps.iter().any(|map| map.is_on(device) && map.tensor_stride() == built.tensor_stride()) {
            maps.push(built);
        }
    }
}

/// Each row's batch item, as a row of the origin map.
pub fn items(manager: &CoordinateMapManager, key: &CoordinateMapKey, device: &Device) -> Result<Arc<Assignment>> {
    let origin = map(manager, &manager.origin(key)?, device)?;
    map(manager, key, device)?.items(&origin).cloned()
}

/// The output map and the kernel map of an op that reads `input` through `window`, or of its transpose.
pub fn connect(
    manager: &CoordinateMapManager,
    input: &CoordinateMapKey,
    window: &Window,
    target: &Target,
    transposed: bool,
    device: &Device,
) -> Result<(CoordinateMapKey, KernelMap)> {
    check_window(manager, input, window)?;
    if transposed {
        let key = transposed_output(manager, input, window, target, device)?;
        KernelMap::between(manager, &key, input, window, device).map(|map| (key, map.reversed()))
    } else {
        let key = output(manager, input, window, target, device)?;
        KernelMap::between(manager, input, &key, window, device).map(|map| (key, map))
    }
}

fn output(
    manager: &CoordinateMapManager,
    input: &CoordinateMapKey,
    window: &Window,
    target: &Target,
    device: &Device,
) -> Result<CoordinateMapKey> {
    let strided = manager.stride(input, window.strides()?)?;
    let shape = match target {
        Target::Natural | Target::Existing => return Ok(strided),
        Target::Map(key) => return given(manager, key),
        Target::Expanded => None,
        Target::Bounded => match input.spatial_shape() {
            Some(shape) => Some(window.output_shape(&shape)?),
            None => {
                bail!("a bounded output needs an input with a spatial shape, from `MapConfig` or `voxelize_within`")
            }
        },
    };
    let offsets = outputs_reached(window, input.tensor_stride())?;
    expanded(manager, input, Expansion { from: input.stride.clone(), to: strided.stride, offsets, shape }, device)
}

/// Where the outputs that read an input lie from it, row-major.
fn outputs_reached(window: &Window, tensor_stride: &[usize]) -> Result<Vec<i32>> {
    Ok(window.offsets(tensor_stride)?.concat().iter().map(|offset| -offset).collect())
}

fn transposed_output(
    manager: &CoordinateMapManager,
    input: &CoordinateMapKey,
    window: &Window,
    target: &Target,
    device: &Device,
) -> Result<CoordinateMapKey> {
    let factors = window.strides()?;
    if !divides(&factors, &input.stride) {
        bail!(
            "a transposed op of stride {factors:?} needs a multiple of that as its tensor stride, not {:?}",
            input.tensor_stride()
        )
    }
    let finer: Axes<usize> = input.stride.iter().zip(factors).map(|(own, factor)| own / factor).collect();
    let ancestor = |from: Option<&CoordinateMapKey>| {
        let mut families = std::iter::successors(from, |key| key.family.parent.as_ref()).map(|key| &key.family);
        families.find(|family| divides(family.root.tensor_stride(), &finer)).cloned()
    };
    let found = match target {
        Target::Map(key) => return given(manager, key),
        Target::Expanded => None,
        Target::Natural => ancestor(Some(input)),
        Target::Bounded => {
            let offsets = outputs_reached(window, &finer)?;
            let undone = |how: &Expansion| how.to == input.stride && how.offsets == offsets;
            let origin = ancestor(input.family.parent.as_ref());
            if !origin.as_ref().is_some_and(|family| family.expansions.lock().keys().any(undone)) {
                bail!(
                    "an inverse convolution needs an input that a bounded one has made with its size, stride and padding"
                )
            }
            origin
        }
        Target::Existing => {
            let mut families = manager.inserted().into_iter();
            families.find(|family| family.maps.lock().iter().any(|map| map.tensor_stride() == &finer[..]))
        }
    };
    if let Some(family) = found {
        return Ok(family.key(&finer));
    }
    let offsets = window.offsets(&finer[..])?.concat();
    expanded(manager, input, Expansion { from: input.stride.clone(), to: finer, offsets, shape: None }, device)
}

fn check_window(manager: &CoordinateMapManager, input: &CoordinateMapKey, window: &Window) -> Result<()> {
    let volume = window.volume()?;
    if window.dimension() != manager.dimension() {
        bail!("the window has {} axes, but the coordinates have {}", window.dimension(), manager.dimension())
    }
    if input.is_origin() && volume > 1 {
        bail!("a globally pooled tensor has no neighbours for a window of {volume} offsets")
    }
    Ok(())
}

fn given(manager: &CoordinateMapManager, key: &CoordinateMapKey) -> Result<CoordinateMapKey> {
    manager.check_key("target", key).map(|()| key.clone())
}

fn expanded(
    manager: &CoordinateMapManager,
    input: &CoordinateMapKey,
    how: Expansion,
    device: &Device,
) -> Result<CoordinateMapKey> {
    if let Some(family) = input.family.expansions.lock().get(&how).and_then(Weak::upgrade) {
        return Ok(family.root_key());
    }
    let (from, steps) = (map(manager, input, device)?, signed(&how.to));
    let ends: Option<Vec<_>> = how
        .shape
        .as_ref()
        .map(|shape| shape.iter().zip(&how.to).map(|(&cells, &step)| cells as i64 * step as i64).collect());
    let build = || {
        let candidates = coordinates::displace(from.set().coordinates(), &how.offsets, &steps, ends.as_deref())?;
        CoordinateSet::from_derived("expand", &candidates, &steps)
    };
    let (set, _) = manager.timed(|| format!("map: expand to {:?}", &how.to[..]), device, build)?;
    let family = manager.family(None, set, Some(input), how.shape.clone());
    input.family.expansions.lock().insert(how, Arc::downgrade(&family));
    Ok(family.root_key())
}

/// The map of the `kept` rows of another, a `u32` vector without repeats.
pub fn subset(manager: &CoordinateMapManager, key: &CoordinateMapKey, kept: &Tensor) -> Result<CoordinateMapKey> {
    let whole = map(manager, key, kept.device())?;
    let (set, _) = CoordinateSet::new("prune", &rows::gather(whole.set().coordinates(), kept)?, whole.set().stride())?;
    Ok(manager.family(None, set, Some(key), key.spatial_shape()).root_key())
}

/// The map of the rows of `first`, then the new ones of each of `others`; and where all those rows went, in that order.
///
/// If the others add nothing, the map is `first` itself.
pub fn union(
    manager: &CoordinateMapManager,
    first: &CoordinateMapKey,
    others: &[&CoordinateMapKey],
    device: &Device,
) -> Result<(CoordinateMapKey, Arc<Assignment>)> {
    let mut maps = Vec::new();
    for key in std::iter::once(&first).chain(others) {
        manager.check_key("union", key)?;
        if key.stride != first.stride {
            bail!("union: the tensor strides {:?} and {:?} differ", first.tensor_stride(), key.tensor_stride())
        }
        maps.push(map(manager, key, device)?);
    }
    let all = rows::concat_rows(&maps.iter().map(|map| map.set().coordinates()).collect::<Vec<_>>())?;
    let (set, merged) = CoordinateSet::new("union", &all, &signed(&first.stride))?;
    let assignment = Assignment::new(merged.inverse, set.rows());
    if set.rows() == maps[0].set().rows() {
        return Ok((first.clone(), assignment));
    }
    let shape =
        first.spatial_shape().filter(|shape| others.iter().all(|key| key.spatial_shape().as_ref() == Some(shape)));
    Ok((manager.family(None, set, Some(first), shape).root_key(), assignment))
}
