//! The owner of a batch's coordinate maps and kernel maps.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_minkowski_kernels::coordinates::{self, CoordinateSet, Merged};
use candle_minkowski_kernels::{MAX_DIMENSION, rows};
use parking_lot::Mutex;

use crate::axes::{divides, signed};
use crate::key::Family;
use crate::{CoordinateMap, CoordinateMapKey, KernelMap, PerAxis, Profile, Window, derive};

/// Owns coordinate maps and caches the kernel maps between them.
///
/// A clone is another handle to the same maps, and they are freed with the last handle. A manager belongs to no device:
/// it builds each map on the devices that ask for it, with the same row order on all.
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
pub struct CoordinateMapManager(Arc<State>);

struct State {
    dimension: usize,
    identity: Arc<()>,
    families: AtomicUsize,
    inserted: Mutex<Vec<Arc<Family>>>,
    replicas: Mutex<Option<Arc<dyn AllReduce>>>,
    profile: Mutex<Option<Profile>>,
}

/// The processes that share a batch in data-parallel training.
pub trait AllReduce: Send + Sync {
    /// Replaces each value by its sum over all processes, with the same bits in each.
    fn sum(&self, values: &mut [f64]) -> Result<()>;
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

    /// A name by which [`CoordinateMapManager::key`] finds the map. It must be new to the manager.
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
        let (identity, families, inserted, replicas, profile) = Default::default();
        Ok(Self(Arc::new(State { dimension, identity, families, inserted, replicas, profile })))
    }

    /// The number of spatial axes.
    pub fn dimension(&self) -> usize {
        self.0.dimension
    }

    /// Makes a map of `i32 [rows, 1 + dimension]` coordinates, batch index first.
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
        let mut inserted = self.0.inserted.lock();
        let name = config.name.clone().or_else(|| inserted.is_empty().then(String::new));
        if inserted.iter().any(|family| Some(&family.name) == name.as_ref()) {
            bail!("insert: the manager already has a map named {:?}", name.unwrap_or_default())
        }
        let family = self.family(name, set, None, shape);
        inserted.push(family.clone());
        Ok(Insertion { key: family.root_key(), unique: first, inverse })
    }

    /// The key of an inserted map, or of one strided from it.
    pub fn key(&self, tensor_stride: impl Into<PerAxis>, name: &str) -> Result<CoordinateMapKey> {
        let stride = tensor_stride.into().resolve("tensor stride", self.dimension(), 0)?;
        match self.inserted().iter().find(|family| family.name == name) {
            Some(family) if divides(family.root.tensor_stride(), &stride) => Ok(family.key(&stride)),
            _ => bail!("the manager has no map named {name:?} at tensor stride {stride:?}"),
        }
    }

    /// The map of the coordinates rounded down to `stride` times the tensor stride, in order of first occurrence.
    pub fn stride(&self, key: &CoordinateMapKey, stride: impl Into<PerAxis>) -> Result<CoordinateMapKey> {
        self.check_key("stride", key)?;
        let factors = stride.into().resolve("stride", self.dimension(), 1)?;
        let product: Vec<_> = key.stride.iter().zip(factors).map(|(&own, factor)| own.saturating_mul(factor)).collect();
        Ok(key.family.key(&PerAxis::from(product).resolve("tensor stride", self.dimension(), 0)?))
    }

    /// The map with one row `(b, 0, ..., 0)` per batch index `b` that is present, in ascending order.
    pub fn origin(&self, key: &CoordinateMapKey) -> Result<CoordinateMapKey> {
        self.check_key("origin", key)?;
        Ok(key.family.key(&vec![0; self.dimension()]))
    }

    /// A map's `i32 [rows, 1 + dimension]` coordinates, on the device where they were inserted.
    pub fn coordinates(&self, key: &CoordinateMapKey) -> Result<Tensor> {
        Ok(derive::map(self, key, key.home())?.set().coordinates().clone())
    }

    /// The batch indices that are present in a map, ascending.
    pub fn batch_indices(&self, key: &CoordinateMapKey) -> Result<Vec<usize>> {
        let indices = coordinates::batch_indices(&self.coordinates(&self.origin(key)?)?)?;
        Ok(indices.to_vec1::<u32>()?.into_iter().map(|index| index as usize).collect())
    }

    /// The row of each of the `i32 [n, 1 + dimension]` queries in a map, or `u32::MAX` where it has none.
    pub fn find(&self, key: &CoordinateMapKey, queries: &Tensor) -> Result<Tensor> {
        derive::map(self, key, queries.device())?.set().find(queries)
    }

    /// Builds, or finds in the cache, the pairs in which `output` reads `input` through `window`.
    pub fn kernel_map(
        &self,
        input: &CoordinateMapKey,
        output: &CoordinateMapKey,
        window: &Window,
    ) -> Result<KernelMap> {
        let map = KernelMap::between(self, input, output, window, input.home())?;
        map.plan()?;
        Ok(map)
    }

    /// Declares this manager's rows to be one share of a batch, so that batch norms take their statistics over all of it.
    pub fn set_replicas(&self, replicas: Arc<dyn AllReduce>) {
        *self.0.replicas.lock() = Some(replicas);
    }

    /// What [`set_replicas`](Self::set_replicas) was given.
    pub fn replicas(&self) -> Option<Arc<dyn AllReduce>> {
        self.0.replicas.lock().clone()
    }

    /// Starts timing each layer, op and map that uses this manager, forward and backward.
    ///
    /// A GPU is waited for around each, and the times only add up if one thread drives the model.
    pub fn start_profile(&self) {
        *self.0.profile.lock() = Some(Profile::default());
    }

    /// Stops timing, and returns what was recorded.
    pub fn take_profile(&self) -> Profile {
        self.0.profile.lock().take().unwrap_or_default()
    }

    /// Runs `work`, which computes on `device`, and enters it under `name` if a profile is being recorded.
    pub fn timed<R>(
        &self,
        name: impl FnOnce() -> String,
        device: &Device,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let Some(before) = self.0.profile.lock().as_ref().map(Profile::total) else { return work() };
        device.synchronize()?;
        let (start, result) = (Instant::now(), work()?);
        device.synchronize()?;
        let (elapsed, name) = (start.elapsed(), name());
        if let Some(profile) = &mut *self.0.profile.lock() {
            profile.record(name, elapsed.saturating_sub(profile.total().saturating_sub(before)));
        }
        Ok(result)
    }

    pub(crate) fn check_key(&self, op: &str, key: &CoordinateMapKey) -> Result<()> {
        if !Arc::ptr_eq(&key.family.manager, &self.0.identity) {
            bail!("{op}: the manager does not have the key {key:?}; tensors that meet must share one manager")
        }
        Ok(())
    }

    pub(crate) fn inserted(&self) -> Vec<Arc<Family>> {
        self.0.inserted.lock().clone()
    }

    pub(crate) fn family(
        &self,
        name: Option<String>,
        set: CoordinateSet,
        parent: Option<&CoordinateMapKey>,
        spatial_shape: Option<Vec<usize>>,
    ) -> Arc<Family> {
        let (serial, root) = (self.0.families.fetch_add(1, Ordering::Relaxed), CoordinateMap::new(set));
        Arc::new(Family {
            name: name.unwrap_or_else(|| format!("#{serial}")),
            manager: self.0.identity.clone(),
            serial,
            parent: parent.cloned(),
            spatial_shape,
            maps: Mutex::new(vec![root.clone()]),
            root,
            kernel_maps: Mutex::default(),
            expansions: Mutex::default(),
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
        let inserted: Vec<_> = self.inserted().iter().map(Family::root_key).collect();
        f.debug_struct("CoordinateMapManager")
            .field("dimension", &self.dimension())
            .field("inserted", &inserted)
            .finish()
    }
}
