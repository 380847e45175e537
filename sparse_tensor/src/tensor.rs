//! The sparse tensor.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski_coordinate_map::row_map::Assignment;
use candle_minkowski_coordinate_map::{
    CoordinateMap, CoordinateMapKey, CoordinateMapManager, Insertion, MapConfig, derive,
};
use candle_minkowski_kernels::check;
use candle_minkowski_kernels::rows::{cast, copy};

use crate::features::check_features;
use crate::features::sealed::{Parts, Sealed};
use crate::ops::rows;
use crate::{Features, Pooling};

/// Features on the rows of a coordinate map. A clone shares both.
///
/// Coordinates are `i32 [rows, 1 + dimension]` with the batch index first, and multiples of the tensor stride.
/// [`Features`] has the methods that look at the features alone.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::{Target, Window};
/// # use candle_minkowski_sparse_tensor::{Features, Filter, SparseTensor};
/// let coordinates = Tensor::new(&[[0, 7], [0, 8], [0, 20]], &Device::Cpu)?;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [2.], [3.]], &Device::Cpu)?, &coordinates)?;
///
/// // 100 times the left neighbour, 10 times the voxel itself, and the right neighbour.
/// let filter = Filter::new(Tensor::new(&[[[100f32]], [[10.]], [[1.]]], &Device::Cpu)?, None)?;
/// let y = x.conv(&filter, &Window::cube([3]), &Target::Natural)?;
/// assert_eq!(y.features().to_vec2::<f32>()?, [[12.], [120.], [30.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct SparseTensor {
    parts: Parts,
    key: CoordinateMapKey,
}

/// How the rows that fall into one voxel become its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The first of them.
    First,
    /// Their mean.
    Average,
    /// Their sum.
    Sum,
    /// Their maximum, per channel.
    Max,
}

impl Reduction {
    pub(crate) fn apply(self, features: &Tensor, unique: &Tensor, voxels: &Arc<Assignment>) -> Result<Tensor> {
        let pooling = match self {
            _ if voxels.groups() == features.dim(0)? => return Ok(features.clone()),
            Self::First => return rows::select(features, unique),
            Self::Average => Pooling::Average,
            Self::Sum => Pooling::Sum,
            Self::Max => Pooling::Max,
        };
        rows::reduce(features, voxels.members()?, pooling)
    }
}

impl SparseTensor {
    /// A tensor at tensor stride 1 with a manager of its own. Rows keep their order; of equal coordinates, the first stays.
    pub fn new(features: Tensor, coordinates: &Tensor) -> Result<Self> {
        let (_, columns) = check::matrix("SparseTensor", "the coordinates", coordinates)?;
        let manager = CoordinateMapManager::new(columns.saturating_sub(1))?;
        Self::insert(features, coordinates, &manager, &MapConfig::default(), Reduction::First)
    }

    /// A tensor on a new map of `manager`, with equal coordinates merged by `duplicates`.
    pub fn insert(
        features: Tensor,
        coordinates: &Tensor,
        manager: &CoordinateMapManager,
        config: &MapConfig,
        duplicates: Reduction,
    ) -> Result<Self> {
        check_features("SparseTensor", &features, check::matrix("SparseTensor", "the coordinates", coordinates)?.0)?;
        check::device("SparseTensor", "the coordinates", coordinates, features.device())?;
        let Insertion { key, unique, inverse, .. } = manager.insert(coordinates, config)?;
        let features = duplicates.apply(&features, &unique, &Assignment::new(inverse, unique.elem_count()))?;
        Ok(Self { parts: Parts::new(features, manager), key })
    }

    /// A tensor on a map that `manager` already has, with one row of `features` per row of the map.
    pub fn on_map(features: Tensor, key: &CoordinateMapKey, manager: &CoordinateMapManager) -> Result<Self> {
        check_features("SparseTensor", &features, manager.map(key, features.device())?.set().rows())?;
        Ok(Self { parts: Parts::new(features, manager), key: key.clone() })
    }

    /// The key of the coordinate map.
    pub fn key(&self) -> &CoordinateMapKey {
        &self.key
    }

    /// A copy of the coordinates, row for row with the features and on their device.
    pub fn coordinates(&self) -> Result<Tensor> {
        copy(self.map()?.set().coordinates())
    }

    /// The [`coordinates`](Self::coordinates) as `i64`, for candle's own ops, few of which take `i32` on a GPU.
    /// Coordinates can be given in this type too, if they fit `i32`.
    pub fn coordinates_i64(&self) -> Result<Tensor> {
        cast(self.map()?.set().coordinates(), DType::I64)
    }

    /// Announces that a network will stride this tensor by these factors, such as `[2, 4, 8, 16]`. No result changes.
    ///
    /// A GPU then builds those maps now and waits once for their sizes, instead of once per map between the layers.
    pub fn prepare_strides(&self, factors: &[usize]) -> Result<()> {
        self.manager().prepare_strides(&self.key, factors, self.device())
    }

    /// The number that every coordinate is a multiple of, per axis; 0 after global pooling.
    pub fn tensor_stride(&self) -> &[usize] {
        self.key.tensor_stride()
    }

    /// The number of spatial axes.
    pub fn dimension(&self) -> usize {
        self.manager().dimension()
    }

    /// The device of the features.
    pub fn device(&self) -> &Device {
        self.features().device()
    }

    /// The tensor on another device, with the same key and manager. Its maps are rebuilt there as ops need them.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Ok(self.replace(Parts::new(rows::transfer(self.features(), device)?, self.manager())))
    }

    pub(crate) fn map(&self) -> Result<Arc<CoordinateMap>> {
        self.manager().map(&self.key, self.device())
    }

    /// Whether `other` has the same coordinates in the same order, on one manager.
    #[doc(hidden)]
    pub fn has_rows_of(&self, other: &Self) -> Result<bool> {
        derive::same_rows(self.manager(), [&self.key, &other.key], self.device())
    }

    /// Each row's batch item.
    pub(crate) fn items(&self) -> Result<Arc<Assignment>> {
        derive::items(self.manager(), &self.key, self.device())
    }

    /// The result of an op, with the features that `compute` gives, entered in the profile as `op`.
    pub(crate) fn derived(
        &self,
        op: &str,
        key: CoordinateMapKey,
        compute: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Self> {
        let features = self.mode().timed(|| op.into(), self.device(), compute)?;
        Ok(Self { parts: Parts::new(features, self.manager()), key })
    }
}

impl Sealed for SparseTensor {
    fn replace(&self, parts: Parts) -> Self {
        Self { parts, key: self.key.clone() }
    }
}

impl Features for SparseTensor {
    fn features(&self) -> &Tensor {
        &self.parts.features
    }

    fn manager(&self) -> &CoordinateMapManager {
        &self.parts.manager
    }
}

impl fmt::Debug for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SparseTensor({:?}, {}, {:?})", self.features().dims(), self.features().dtype().as_str(), self.key)
    }
}
