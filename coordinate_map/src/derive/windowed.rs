//! Where the output of an op with a window lies.

use std::sync::{Arc, Weak};

use candle_core::{Device, Result, bail};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet, Span};

use crate::axes::{Axes, divides, signed};
use crate::family::{Expansion, Lineage, nearest};
use crate::{CoordinateMapKey, CoordinateMapManager, KernelMap, Window};

/// Where the output of a convolution or pooling lies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The input's coordinates, strided. A transposed op goes back to the nearest ancestor of its input that has the
    /// finer tensor stride, and generates coordinates like [`Expanded`](Self::Expanded) if there is none. After a
    /// union of tensors that came from different voxels it is an error, since going back to either would lose the other.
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
    /// spconv's `SparseConvTranspose`: for a transposed op, [`Expanded`](Self::Expanded) within the shape that a dense
    /// one would have. Other ops take it as [`Bounded`](Self::Bounded).
    ExpandedWithin,
    /// A map of the same manager.
    Map(CoordinateMapKey),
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
        Target::Bounded | Target::ExpandedWithin => Some(window.output_shape(&bounds(input)?)?),
    };
    let offsets = outputs_reached(window, input.tensor_stride())?;
    let how = Expansion { from: input.stride.clone(), to: strided.stride, offsets, shape };
    let mut lineage = Lineage::below(&input.family, &how.to);
    if divides(&how.to, input.family.root.tensor_stride()) {
        // The new map hides its parent from all but an inverse convolution of stride 1.
        lineage.ancestors.insert(0, input.family.clone());
    }
    expanded(manager, input, how, window.spans(input.tensor_stride())?, lineage, device)
}

fn bounds(input: &CoordinateMapKey) -> Result<Vec<usize>> {
    match input.spatial_shape() {
        Some(shape) => Ok(shape),
        None => bail!("a bounded output needs an input with a spatial shape, from `MapConfig` or `voxelize_within`"),
    }
}

/// Where the outputs that read an input lie from it, row-major.
fn outputs_reached(window: &Window, tensor_stride: &[usize]) -> Result<Vec<i32>> {
    Ok(window.flat_offsets(tensor_stride)?.iter().map(|offset| -offset).collect())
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
    let family = &input.family;
    let ancestor = || match nearest(family.ancestors(), &finer) {
        None if family.is_mixed() => bail!(
            "a transposed op cannot go back from a union of tensors that came from different voxels; name its output \
             with `Target::Map` or `forward_onto`, such as the key of their sum at tensor stride {:?}",
            &finer[..]
        ),
        found => Ok(found.map(|family| CoordinateMapKey::new(family, &finer))),
    };
    let found = match target {
        Target::Map(key) => return given(manager, key),
        Target::Expanded | Target::ExpandedWithin => None,
        Target::Natural if family.reaches(&finer) => Some(CoordinateMapKey::new(family, &finer)),
        Target::Natural => ancestor()?,
        Target::Bounded => {
            let (offsets, origin) = (outputs_reached(window, &finer)?, ancestor()?);
            let undone = |how: &Expansion| how.from == finer && how.to == input.stride && how.offsets == offsets;
            if !origin.as_ref().is_some_and(|key| key.family.caches.lock().expansions.keys().any(undone)) {
                bail!(
                    "an inverse convolution needs an input that a bounded one has made with its size, stride and padding"
                )
            }
            origin
        }
        Target::Existing => manager.existing(&finer),
    };
    if let Some(key) = found {
        return Ok(key);
    }
    let (offsets, lineage) = (window.flat_offsets(&finer)?, Lineage::below(family, &finer));
    let shape = (*target == Target::ExpandedWithin).then(|| window.transposed_shape(&bounds(input)?)).transpose()?;
    let how = Expansion { from: input.stride.clone(), to: finer, offsets, shape };
    expanded(manager, input, how, None, lineage, device)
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

/// `spans` are the window's offsets, if the new map reads the input through a box of them.
fn expanded(
    manager: &CoordinateMapManager,
    input: &CoordinateMapKey,
    how: Expansion,
    spans: Option<Vec<Span>>,
    lineage: Lineage,
    device: &Device,
) -> Result<CoordinateMapKey> {
    let known = input.family.caches.lock().expansions.get(&how).and_then(Weak::upgrade);
    if let Some(family) = known {
        return Ok(CoordinateMapKey::root(&family));
    }
    let (from, steps) = (manager.map(input, device)?, signed(&how.to));
    let ends: Option<Vec<_>> = how
        .shape
        .as_ref()
        .map(|shape| shape.iter().zip(&how.to).map(|(&cells, &step)| cells as i64 * step as i64).collect());
    let saves_rows = |size| size * steps.len() < how.offsets.len();
    let spans = spans.filter(|spans| coordinates::cover_size(spans, &steps).is_some_and(saves_rows));
    let build = || {
        let candidates = match &spans {
            Some(spans) => coordinates::covering(from.set().coordinates(), spans, &steps, ends.as_deref())?.0,
            None => coordinates::displace(from.set().coordinates(), &how.offsets, &steps, ends.as_deref())?,
        };
        CoordinateSet::from_derived("expand", &candidates, &steps)
    };
    let (set, _) = manager.timed(|| format!("map: expand to {:?}", &how.to[..]), device, build)?;
    let key = manager.derived(set, lineage, how.shape.clone());
    // Another thread may have built it meanwhile, and both must get one key.
    let mut caches = input.family.caches.lock();
    let known = caches.expansions.entry(how).or_default();
    let family = known.upgrade().unwrap_or_else(|| key.family.clone());
    *known = Arc::downgrade(&family);
    Ok(CoordinateMapKey::root(&family))
}
