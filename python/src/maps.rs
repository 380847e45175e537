//! Coordinates, and what is asked about them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski_coordinate_map::{CoordinateMapKey, CoordinateMapManager, MapConfig, Window};
use candle_minkowski_sparse_tensor::foreign::Dlpack;
use candle_minkowski_sparse_tensor::{Features, Mode, SparseTensor, TensorField, sparse_quantize};
use pyo3::prelude::*;

use crate::call::{Capsule, query, raised, run, tensors};

#[pyclass(frozen)]
pub struct Manager(pub CoordinateMapManager);

/// A coordinate map.
#[pyclass(frozen, eq, hash, from_py_object)]
#[derive(Clone)]
pub struct Map {
    pub manager: CoordinateMapManager,
    pub key: CoordinateMapKey,
    #[pyo3(get)]
    rows: usize,
    device: Device,
}

/// The points of a field.
#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Points(pub TensorField);

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Region(pub Window);

fn no_features(rows: usize, device: &Device) -> Result<Tensor> {
    Tensor::zeros((rows, 0), DType::F32, device)
}

#[pymethods]
impl Manager {
    #[new]
    fn new(dimension: usize) -> PyResult<Self> {
        // With one mode, all its ops share their scratch memory.
        Ok(Self(CoordinateMapManager::new(dimension).map_err(raised)?.held_by(Arc::new(Mode::default()))))
    }

    /// Each row's first coordinate, each coordinate's row, and the map.
    fn insert(&self, py: Python, coordinates: Capsule, stride: Vec<usize>) -> PyResult<(Vec<Dlpack>, Map)> {
        query(py, vec![coordinates], |given| {
            let inserted = self.0.insert(&given[0], &MapConfig::default().tensor_stride(stride))?;
            Ok((vec![inserted.unique, inserted.inverse], Map::new(&self.0, inserted.key, given[0].device())?))
        })
    }

    fn points(&self, py: Python, positions: Capsule) -> PyResult<Points> {
        let field = |at: &Tensor| TensorField::with_manager(no_features(at.dim(0)?, at.device())?, at, &self.0);
        Ok(query(py, vec![positions], |given| Ok((Vec::new(), Points(field(&given[0])?))))?.1)
    }
}

impl Map {
    fn new(manager: &CoordinateMapManager, key: CoordinateMapKey, device: &Device) -> Result<Self> {
        Ok(Self {
            rows: manager.map(&key, device)?.set().rows(),
            manager: manager.clone(),
            key,
            device: device.clone(),
        })
    }

    pub fn of(x: &SparseTensor) -> Self {
        Self { manager: x.manager().clone(), key: x.key().clone(), rows: x.rows(), device: x.device().clone() }
    }

    pub fn with(&self, features: &Tensor) -> Result<SparseTensor> {
        SparseTensor::on_map(features.clone(), &self.key, &self.manager)
    }

    pub fn bare(&self) -> Result<SparseTensor> {
        self.with(&no_features(self.rows, &self.device)?)
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Hash for Map {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

#[pymethods]
impl Map {
    #[getter]
    fn tensor_stride(&self) -> Vec<usize> {
        self.key.tensor_stride().into()
    }

    fn strided(&self, py: Python, stride: Vec<usize>) -> PyResult<Self> {
        run(py, || Self::new(&self.manager, self.manager.stride(&self.key, stride)?, &self.device))
    }

    fn origin(&self, py: Python) -> PyResult<Self> {
        run(py, || Self::new(&self.manager, self.manager.origin(&self.key)?, &self.device))
    }

    fn coordinates(&self, py: Python) -> PyResult<Vec<Dlpack>> {
        tensors(py, Vec::new(), |_| Ok(vec![self.manager.coordinates(&self.key)?]))
    }

    fn parents(&self, py: Python, coarse: Self) -> PyResult<Vec<Dlpack>> {
        tensors(py, Vec::new(), |_| Ok(vec![self.manager.parents(&self.key, &coarse.key)?]))
    }

    /// The row of this map that each row of `output` reads through each offset.
    fn table(&self, py: Python, output: Self, region: Region, is_pooling: bool) -> PyResult<Vec<Dlpack>> {
        tensors(py, Vec::new(), |_| {
            let window = if is_pooling { region.0.for_pooling()? } else { region.0 };
            Ok(vec![self.manager.kernel_map(&self.key, &output.key, &window)?.table()?.clone()])
        })
    }

    fn corners(&self, py: Python, positions: Capsule) -> PyResult<Vec<Dlpack>> {
        tensors(py, vec![positions], |given| self.bare()?.corners(&given[0]).map(|(rows, weights)| vec![rows, weights]))
    }
}

#[pymethods]
impl Points {
    fn voxel_rows(&self, py: Python, voxels: Map) -> PyResult<Vec<Dlpack>> {
        tensors(py, Vec::new(), |_| Ok(vec![self.0.voxel_rows(&voxels.bare()?)?]))
    }
}

#[pymethods]
impl Region {
    /// A cube or a cross of these sizes, unless `offsets` are given.
    #[new]
    fn new(
        sizes: Vec<usize>,
        stride: Vec<usize>,
        dilation: Vec<usize>,
        is_cross: bool,
        offsets: Option<Vec<Vec<i32>>>,
    ) -> Self {
        let window =
            offsets.map_or_else(|| if is_cross { Window::cross(sizes) } else { Window::cube(sizes) }, Window::custom);
        Self(window.stride(stride).dilation(dilation))
    }

    #[getter]
    fn volume(&self) -> PyResult<usize> {
        self.0.volume().map_err(raised)
    }

    #[getter]
    fn is_pointwise(&self) -> PyResult<bool> {
        self.0.is_pointwise().map_err(raised)
    }

    fn offsets(&self, tensor_stride: Vec<usize>) -> PyResult<Vec<Vec<i32>>> {
        self.0.offsets(tensor_stride).map_err(raised)
    }
}

/// The voxels of the first tensor, each one's first point and each point's voxel. A second tensor has labels, and adds
/// the voxels' own.
#[pyfunction]
pub fn quantize(py: Python, given: Vec<Capsule>, size: Vec<f64>, on_conflict: i64) -> PyResult<Vec<Dlpack>> {
    tensors(py, given, |given| {
        let voxels = sparse_quantize(&given[0], &size)?;
        let labels = given.get(1).map(|labels| voxels.labels(labels, on_conflict)).transpose()?;
        Ok([voxels.coordinates, voxels.unique, voxels.inverse].into_iter().chain(labels).collect())
    })
}
