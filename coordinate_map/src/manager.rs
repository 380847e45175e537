//! The owner of a batch's coordinate maps and kernel maps.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet, Merged};
use candle_minkowski_kernels::{MAX_DIMENSION, rows};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::axes::{Axes, divides, signed};
use crate::family::{Family, Lineage};
use crate::pairs::Pairs;
use crate::weak_map::WeakMap;
use crate::{CoordinateMap, CoordinateMapKey, PerAxis};

/// Builds coordinate maps and caches the kernel maps between them.
///
/// A clone is another handle to the same maps. A map goes with its last key, unless the manager can find it without
/// one: by a name, or as [`Target::Existing`](crate::Target::Existing). A manager belongs to no device: it builds each
/// map on the devices that ask for it, with the same row order on all.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::{CoordinateMapManager, MapConfig};
/// let manager = CoordinateMapManager::new(1)?;
/// let coordinates = Tensor::new(&[[0, 5], [0, -1], [0, 5], [0, 4]], &Device::Cpu)?;
/// let inserted = manager.insert(&coordinates, &MapConfig::default())?;
/// assert_eq!(inserted.inverse.to_vec1::<u32>()?, [0, 1, 0, 2]);
///
/// let coarse = manager.stride(&inserted.key, 2)?;
/// assert_eq!(manager.coordinates(&coarse)?.to_vec2::<i32>()?, [[0, 4], [0, -2]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct CoordinateMapManager {
    state: Arc<State>,
    pass: Option<Arc<dyn Pass>>,
}

struct State {
    dimension: usize,
    identity: Arc<()>,
    families: AtomicUsize,
    inserted: Mutex<Inserted>,
    /// The pairs of the last linear layer, which the next one mostly shares.
    linear: Mutex<Option<Arc<Pairs>>>,
}

#[derive(Default)]
struct Inserted {
    by_name: WeakMap<String, Family>,
    /// The first family, and those that were given a name.
    named: Vec<Arc<Family>>,
    /// The oldest family that has been used at each tensor stride.
    earliest: HashMap<Axes<usize>, Arc<Family>>,
}

impl Inserted {
    fn note_use(&mut self, family: &Arc<Family>, stride: &[usize]) {
        let earliest = self.earliest.entry(stride.into()).or_insert_with(|| family.clone());
        if family.serial < earliest.serial {
            *earliest = family.clone();
        }
    }
}

/// Whoever holds one handle to a manager. The maps know nothing of it, and the handle only lets it time their building.
#[doc(hidden)]
pub trait Pass: Any + Send + Sync {
    /// Calls `build` once.
    fn time(&self, name: &dyn Fn() -> String, device: &Device, build: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

/// How coordinates are inserted.
#[derive(Clone, Debug)]
pub struct MapConfig {
    tensor_stride: PerAxis,
    name: Option<String>,
    spatial_shape: Option<PerAxis>,
}

impl Default for MapConfig {
    fn default() -> Self {
        Self { tensor_stride: 1.into(), name: None, spatial_shape: None }
    }
}

impl MapConfig {
    /// The number that every coordinate is a multiple of; 1 by default, and 0 for one row per batch item.
    pub fn tensor_stride(self, stride: impl Into<PerAxis>) -> Self {
        Self { tensor_stride: stride.into(), ..self }
    }

    /// A name by which [`CoordinateMapManager::key`] finds the map. It must be new to the manager, which
    /// then keeps the map.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Bounds the grid to this many cells per axis from the origin, as spconv does.
    pub fn spatial_shape(self, shape: impl Into<PerAxis>) -> Self {
        Self { spatial_shape: Some(shape.into()), ..self }
    }
}

/// The result of [`CoordinateMapManager::insert`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Insertion {
    /// The new map. Its rows are the distinct coordinates in order of first occurrence.
    pub key: CoordinateMapKey,
    /// For each row of the map, the first given row with its coordinate, as `u32`.
    pub unique: Tensor,
    /// For each given row, its row in the map, as `u32`.
    pub inverse: Tensor,
}

impl CoordinateMapManager {
    /// A manager for coordinates with 1 to 8 spatial axes.
    pub fn new(dimension: usize) -> Result<Self> {
        if !(1..=MAX_DIMENSION).contains(&dimension) {
            bail!("coordinates need a batch index and 1 to {MAX_DIMENSION} spatial axes, not {dimension}")
        }
        let (identity, families, inserted, linear) = Default::default();
        Ok(Self { state: Arc::new(State { dimension, identity, families, inserted, linear }), pass: None })
    }

    /// The number of spatial axes.
    pub fn dimension(&self) -> usize {
        self.state.dimension
    }

    /// Makes a map of `i32 [rows, 1 + dimension]` coordinates, batch index first. It keeps a copy of them.
    pub fn insert(&self, coordinates: &Tensor, config: &MapConfig) -> Result<Insertion> {
        let stride = config.tensor_stride.resolve("tensor stride", self.dimension(), 0)?;
        if stride.contains(&0) && stride.iter().any(|&step| step > 0) {
            bail!("insert: the tensor stride {stride:?} must be 0 on all axes or on none")
        }
        let shape =
            config.spatial_shape.as_ref().map(|shape| shape.resolve("spatial shape", stride.len(), 1)).transpose()?;
        let build = || CoordinateSet::new("insert", coordinates, &signed(&stride));
        let (set, Merged { first, inverse }) = self.timed(|| "map: insert".into(), coordinates.device(), build)?;
        if let Some(shape) = &shape {
            check_within(&set, shape)?;
        }
        let mut inserted = self.state.inserted.lock();
        let name = config.name.clone().or_else(|| inserted.named.is_empty().then(String::new));
        if let Some(name) = name.as_ref().filter(|name| inserted.by_name.get(*name).is_some()) {
            bail!("insert: the manager already has a map named {name:?}")
        }
        let (is_named, family) = (name.is_some(), self.family(name, set, None, shape));
        inserted.named.extend(is_named.then(|| family.clone()));
        inserted.by_name.get_or_insert(family.name.clone(), &family);
        inserted.note_use(&family, &stride);
        Ok(Insertion { key: CoordinateMapKey::root(&family), unique: first, inverse })
    }

    /// The key of an inserted map, or of one strided from it.
    pub fn key(&self, tensor_stride: impl Into<PerAxis>, name: &str) -> Result<CoordinateMapKey> {
        let stride = tensor_stride.into().resolve("tensor stride", self.dimension(), 0)?;
        let found = self.state.inserted.lock().by_name.get(name);
        match found {
            Some(family) if family.reaches(&stride) => Ok(CoordinateMapKey::new(&family, &stride)),
            _ => bail!("the manager has no map named {name:?} at tensor stride {stride:?}"),
        }
    }

    /// The map of the coordinates rounded down to `stride` times the tensor stride, in order of first occurrence.
    pub fn stride(&self, key: &CoordinateMapKey, stride: impl Into<PerAxis>) -> Result<CoordinateMapKey> {
        self.check_key("stride", key)?;
        let factors = stride.into().resolve("stride", self.dimension(), 1)?;
        let product: Vec<_> = key.stride.iter().zip(factors).map(|(&own, factor)| own.saturating_mul(factor)).collect();
        Ok(CoordinateMapKey::new(&key.family, &PerAxis::from(product).resolve("tensor stride", self.dimension(), 0)?))
    }

    /// The map with one row `(b, 0, ..., 0)` per batch index `b` that is present, in ascending order.
    pub fn origin(&self, key: &CoordinateMapKey) -> Result<CoordinateMapKey> {
        self.check_key("origin", key)?;
        Ok(CoordinateMapKey::new(&key.family, &vec![0; self.dimension()]))
    }

    /// A copy of a map's `i32 [rows, 1 + dimension]` coordinates, on the device where they were inserted.
    pub fn coordinates(&self, key: &CoordinateMapKey) -> Result<Tensor> {
        rows::copy(self.map(key, key.home())?.set().coordinates())
    }

    /// The batch indices that are present in a map, ascending.
    pub fn batch_indices(&self, key: &CoordinateMapKey) -> Result<Vec<usize>> {
        let indices = coordinates::batch_indices(&self.coordinates(&self.origin(key)?)?)?;
        Ok(indices.to_vec1::<u32>()?.into_iter().map(|index| index as usize).collect())
    }

    /// The row of each of the `i32 [n, 1 + dimension]` queries in a map, or `u32::MAX` where it has none.
    pub fn find(&self, key: &CoordinateMapKey, queries: &Tensor) -> Result<Tensor> {
        self.map(key, queries.device())?.set().find(queries)
    }

    /// For each row of `fine`, the row of `coarse` whose cell holds it, or `u32::MAX`. At tensor stride 0, the cells
    /// are the batch items.
    pub fn parents(&self, fine: &CoordinateMapKey, coarse: &CoordinateMapKey) -> Result<Tensor> {
        let cells = coordinates::round_down(self.map(fine, fine.home())?.set().coordinates(), &signed(&coarse.stride))?;
        self.find(coarse, &cells)
    }

    /// The map that `key` names, on `device`. It is built from the nearest finer one; the order is the same from any.
    #[doc(hidden)]
    pub fn map(&self, key: &CoordinateMapKey, device: &Device) -> Result<Arc<CoordinateMap>> {
        self.check_key("coordinate map", key)?;
        let nearest = |maps: &[Arc<CoordinateMap>]| {
            let finer = maps.iter().filter(|map| map.is_on(device) && divides(map.tensor_stride(), &key.stride));
            finer.min_by_key(|map| (map.tensor_stride() != key.tensor_stride(), map.set().rows())).cloned()
        };
        loop {
            let found = nearest(&key.family.maps.lock());
            let name = || format!("map: stride to {:?}", key.tensor_stride());
            let built = match found {
                Some(map) if map.tensor_stride() == key.tensor_stride() => return Ok(map),
                Some(finer) => self.timed(name, device, || finer.coarsened(&key.stride))?,
                None => key.family.root.copy_to(device)?,
            };
            self.keep(&key.family, built);
        }
    }

    /// Builds the maps at these multiples of a key's tensor stride, if `device` gains by building them together.
    #[doc(hidden)]
    pub fn prepare_strides(&self, key: &CoordinateMapKey, factors: &[usize], device: &Device) -> Result<()> {
        let mut keys = factors.iter().map(|&factor| self.stride(key, factor)).collect::<Result<Vec<_>>>()?;
        let finer = self.map(key, device)?;
        keys.retain(|key| !key.family.maps.lock().iter().any(|map| map.is(&key.stride, device)));
        let strides: Vec<_> = keys.iter().map(|key| signed(&key.stride).to_vec()).collect();
        if strides.is_empty() || device.is_cpu() {
            return Ok(());
        }
        let sets =
            self.timed(|| format!("map: strides {factors:?}"), device, || finer.set().coarsened_together(&strides))?;
        sets.into_iter().flatten().for_each(|set| self.keep(&key.family, CoordinateMap::new(set)));
        Ok(())
    }

    /// Another thread may have built the same map meanwhile; the first stays.
    fn keep(&self, family: &Arc<Family>, built: Arc<CoordinateMap>) {
        if family.lineage.is_none() {
            self.state.inserted.lock().note_use(family, built.tensor_stride());
        }
        let mut maps = family.maps.lock();
        if !maps.iter().any(|map| map.is(built.tensor_stride(), built.set().device())) {
            maps.push(built);
        }
    }

    /// Another handle to the same maps, held by `pass`.
    #[doc(hidden)]
    pub fn held_by(&self, pass: Arc<dyn Pass>) -> Self {
        Self { state: self.state.clone(), pass: Some(pass) }
    }

    /// Who holds this handle.
    #[doc(hidden)]
    pub fn holder<P: Pass>(&self) -> Option<&P> {
        (self.pass.as_deref()? as &dyn Any).downcast_ref()
    }

    pub(crate) fn timed<R>(
        &self,
        name: impl Fn() -> String,
        device: &Device,
        build: impl Fn() -> Result<R>,
    ) -> Result<R> {
        let mut built = None;
        if let Some(pass) = &self.pass {
            pass.time(&name, device, &mut || build().map(|result| built = Some(result)))?;
        }
        built.map_or_else(build, Ok)
    }

    pub(crate) fn identity_pairs(&self, rows: usize, device: &Device) -> Arc<Pairs> {
        let mut last = self.state.linear.lock();
        last.take_if(|pairs| pairs.rows[0] != rows || !pairs.device.same_device(device));
        last.get_or_insert_with(|| Arc::new(Pairs::identity(rows, device))).clone()
    }

    pub(crate) fn check_key(&self, op: &str, key: &CoordinateMapKey) -> Result<()> {
        if !Arc::ptr_eq(&key.family.manager, &self.state.identity) {
            bail!("{op}: the manager does not have the key {key:?}; tensors that meet must share one manager")
        }
        Ok(())
    }

    /// The earliest inserted map that has been used at `stride`.
    pub(crate) fn existing(&self, stride: &[usize]) -> Option<CoordinateMapKey> {
        self.state.inserted.lock().earliest.get(stride).map(|family| CoordinateMapKey::new(family, stride))
    }

    pub(crate) fn derived(&self, set: CoordinateSet, lineage: Lineage, shape: Option<Vec<usize>>) -> CoordinateMapKey {
        CoordinateMapKey::root(&self.family(None, set, Some(lineage), shape))
    }

    fn family(
        &self,
        name: Option<String>,
        set: CoordinateSet,
        lineage: Option<Lineage>,
        spatial_shape: Option<Vec<usize>>,
    ) -> Arc<Family> {
        let (serial, root) = (self.state.families.fetch_add(1, Ordering::Relaxed), CoordinateMap::new(set));
        Arc::new(Family {
            name: name.unwrap_or_else(|| format!("#{serial}")),
            manager: self.state.identity.clone(),
            serial,
            lineage,
            spatial_shape,
            maps: Mutex::new(vec![root.clone()]),
            root,
            caches: Mutex::default(),
        })
    }
}

fn check_within(set: &CoordinateSet, shape: &[usize]) -> Result<()> {
    let ends: Vec<_> = shape.iter().zip(set.stride()).map(|(&cells, &step)| cells as i64 * i64::from(step)).collect();
    let in_place = coordinates::displace(set.coordinates(), &vec![0; shape.len()], set.stride(), Some(&ends))?;
    if let Some(row) = coordinates::first_marked(&in_place)? {
        let values = rows::cast(&set.coordinates().get(row)?, DType::I64)?.to_vec1::<i64>()?;
        bail!("insert: the coordinate {values:?} lies outside the spatial shape {shape:?}")
    }
    Ok(())
}

impl fmt::Debug for CoordinateMapManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut families: Vec<_> = self.state.inserted.lock().by_name.values().collect();
        families.sort_by_key(|family| family.serial);
        let inserted: Vec<_> = families.iter().map(CoordinateMapKey::root).collect();
        f.debug_struct("CoordinateMapManager")
            .field("dimension", &self.dimension())
            .field("inserted", &inserted)
            .finish()
    }
}
