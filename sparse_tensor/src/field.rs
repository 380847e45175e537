//! Features on points, and their way to voxels and back.

use std::fmt;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_coordinate_map::row_map::{Assignment, RowMap};
use candle_minkowski_coordinate_map::{CoordinateMapKey, CoordinateMapManager, Insertion, MapConfig, PerAxis};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, coordinates, rows as raw};
use parking_lot::Mutex;

use crate::features::check_features;
use crate::features::sealed::{Parts, Sealed};
use crate::ops::rows;
use crate::{Features, MissingCorners, Pooling, Reduction, SparseTensor};

/// Features on points. Positions are `f32` or `f64 [rows, 1 + dimension]`, in voxels, with the batch index first.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_sparse_tensor::{Features, Reduction, TensorField};
/// let positions = Tensor::new(&[[0f32, 0.2], [0., 5.5], [0., 0.9]], &Device::Cpu)?;
/// let points = TensorField::new(Tensor::new(&[[1f32], [7.], [3.]], &Device::Cpu)?, &positions)?;
/// let voxels = points.voxelize(Reduction::Average)?;
/// assert_eq!(voxels.coordinates()?.to_vec2::<i32>()?, [[0, 0], [0, 5]]);
/// assert_eq!(points.slice(&voxels)?.features().to_vec2::<f32>()?, [[2.], [7.], [2.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorField {
    parts: Parts,
    points: Arc<Points>,
}

struct Points {
    positions: Tensor,
    /// Each point's voxel at tensor stride 1.
    cells: Tensor,
    /// The maps that were made of these points, one per tensor stride and spatial shape.
    voxels: Mutex<Vec<Voxels>>,
}

#[derive(Clone)]
struct Voxels {
    key: CoordinateMapKey,
    unique: Tensor,
    of_point: Arc<Assignment>,
}

impl TensorField {
    /// A field with a manager of its own. Positions must be finite, and must not ask for a gradient. It keeps
    /// a copy of them.
    pub fn new(features: Tensor, positions: &Tensor) -> Result<Self> {
        let (_, columns) = check::matrix("TensorField", "the positions", positions)?;
        Self::with_manager(features, positions, &CoordinateMapManager::new(columns.saturating_sub(1))?)
    }

    /// A field whose voxels go into `manager`.
    pub fn with_manager(features: Tensor, positions: &Tensor, manager: &CoordinateMapManager) -> Result<Self> {
        check_features("TensorField", &features, check::matrix("TensorField", "the positions", positions)?.0)?;
        check::device("TensorField", "the positions", positions, features.device())?;
        values::constant("TensorField", "the positions", positions)?;
        let dimension = manager.dimension();
        let positions = raw::copy(positions)?;
        let cells = coordinates::cells("TensorField", &positions, &vec![1.0; dimension], &vec![1; dimension])?;
        let points = Arc::new(Points { positions, cells, voxels: Mutex::default() });
        Ok(Self { parts: Parts::new(features, manager), points })
    }

    /// The positions, row for row with the features.
    pub fn positions(&self) -> &Tensor {
        &self.points.positions
    }

    /// The field on another device, with the same manager.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Self::with_manager(
            rows::transfer(self.features(), device)?,
            &raw::transfer(self.positions(), device)?,
            self.manager(),
        )
    }

    /// One row per occupied voxel `floor(position)`, in order of first occurrence.
    pub fn voxelize(&self, reduction: Reduction) -> Result<SparseTensor> {
        self.voxelize_at(1, reduction)
    }

    /// Like [`voxelize`](Self::voxelize), with voxels as wide as the tensor stride.
    pub fn voxelize_at(&self, tensor_stride: impl Into<PerAxis>, reduction: Reduction) -> Result<SparseTensor> {
        let stride = tensor_stride.into().resolve("tensor stride", self.manager().dimension(), 1)?;
        self.voxelize_on(stride, None, reduction)
    }

    /// Like [`voxelize`](Self::voxelize), in a grid with this [spatial shape](MapConfig::spatial_shape), as spconv's
    /// layers need. A point outside it is an error.
    pub fn voxelize_within(&self, shape: impl Into<PerAxis>, reduction: Reduction) -> Result<SparseTensor> {
        let dimension = self.manager().dimension();
        self.voxelize_on(vec![1; dimension], Some(shape.into().resolve("spatial shape", dimension, 1)?), reduction)
    }

    fn voxelize_on(&self, stride: Vec<usize>, shape: Option<Vec<usize>>, reduction: Reduction) -> Result<SparseTensor> {
        let known = self.known(|key| key.tensor_stride() == stride && key.spatial_shape() == shape);
        let Voxels { key, unique, of_point } = match known {
            Some(known) => known,
            None => {
                let (cells, config) = (self.cells(&stride)?, MapConfig::default().tensor_stride(stride));
                let config = shape.into_iter().fold(config, MapConfig::spatial_shape);
                let Insertion { key, unique, inverse, .. } = self.manager().insert(&cells, &config)?;
                let voxels = Voxels { key, of_point: Assignment::new(inverse, unique.elem_count()), unique };
                self.points.voxels.lock().push(voxels.clone());
                voxels
            }
        };
        SparseTensor::on_map(reduction.apply(self.features(), &unique, &of_point)?, &key, self.manager())
    }

    /// Gives each point the features of its voxel, at any tensor stride, or zeros if `voxels` lacks it.
    /// They are matched by coordinate, so `voxels` may belong to any manager.
    pub fn slice(&self, voxels: &SparseTensor) -> Result<Self> {
        self.with_features(rows::spread(voxels.features(), &self.voxels_in(voxels)?)?)
    }

    /// Each point's row in `voxels`, at any tensor stride, as `u32`; `u32::MAX` where it has none.
    pub fn voxel_rows(&self, voxels: &SparseTensor) -> Result<Tensor> {
        raw::copy(self.voxels_in(voxels)?.group_of())
    }

    /// Pools the points of each row of `voxels`, on its map. At tensor stride 0, that is a global pooling.
    pub fn pool_onto(&self, voxels: &SparseTensor, pooling: Pooling) -> Result<SparseTensor> {
        voxels.with_features(rows::reduce(self.features(), self.voxels_in(voxels)?.members()?, pooling)?)
    }

    fn voxels_in(&self, voxels: &SparseTensor) -> Result<Arc<Assignment>> {
        check::device("slice", "the voxels", voxels.features(), self.features().device())?;
        Ok(match self.known(|key| key == voxels.key()) {
            Some(known) => known.of_point,
            None if voxels.dimension() != self.manager().dimension() => {
                bail!(
                    "slice: the voxels have {} axes, but the points have {}",
                    voxels.dimension(),
                    self.manager().dimension()
                )
            }
            None => Assignment::new(voxels.map()?.set().find(&self.cells(voxels.tensor_stride())?)?, voxels.rows()),
        })
    }

    /// Like [`slice`](Self::slice), followed by the point's own channels.
    pub fn cat_slice(&self, voxels: &SparseTensor) -> Result<Self> {
        self.with_features(rows::concat_columns(&[self.slice(voxels)?.features(), self.features()])?)
    }

    /// Gives each point the [interpolation](SparseTensor::interpolate) of `voxels` at its position.
    pub fn interpolate(&self, voxels: &SparseTensor, missing: MissingCorners) -> Result<Self> {
        self.with_features(voxels.interpolate(self.positions(), missing)?)
    }

    /// Adds each point's features to the `2^dimension` corners around it, with multilinear weights.
    ///
    /// Corners of weight 0 get a row too. Rows are in order of first occurrence, the first axis varying fastest.
    pub fn splat(&self) -> Result<SparseTensor> {
        let dimension = self.manager().dimension();
        let (corners, weights) = coordinates::corners("splat", self.positions(), &vec![1; dimension])?;
        if let Some(corner) = coordinates::first_marked(&corners)? {
            bail!("splat: a corner of row {} leaves the range of i32", corner >> dimension)
        }
        let Insertion { key, unique, inverse, .. } = self.manager().insert(&corners, &MapConfig::default())?;
        let of_point = RowLists::from_table(&inverse.reshape((self.rows(), 1 << dimension))?, unique.elem_count())?;
        let of_voxel = RowMap::new(of_point.with_weights(&weights)?.transposed()?);
        SparseTensor::on_map(rows::reduce(self.features(), &of_voxel, Pooling::Sum)?, &key, self.manager())
    }

    fn known(&self, wanted: impl Fn(&CoordinateMapKey) -> bool) -> Option<Voxels> {
        self.points.voxels.lock().iter().find(|voxels| wanted(&voxels.key)).cloned()
    }

    /// Each point's voxel at a tensor stride.
    fn cells(&self, stride: &[usize]) -> Result<Tensor> {
        if stride.iter().all(|&step| step == 1) {
            return Ok(self.points.cells.clone());
        }
        let cells =
            coordinates::round_down(&self.points.cells, &stride.iter().map(|&step| step as i32).collect::<Vec<_>>())?;
        match coordinates::first_marked(&cells)? {
            Some(row) => bail!("voxelize: at tensor stride {stride:?}, the voxel of row {row} leaves the range of i32"),
            None => Ok(cells),
        }
    }
}

impl Sealed for TensorField {
    fn replace(&self, parts: Parts) -> Self {
        Self { parts, points: self.points.clone() }
    }
}

impl Features for TensorField {
    fn features(&self) -> &Tensor {
        &self.parts.features
    }

    fn manager(&self) -> &CoordinateMapManager {
        &self.parts.manager
    }
}

impl fmt::Debug for TensorField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorField({:?}, {})", self.features().dims(), self.features().dtype().as_str())
    }
}
