//! To and from dense tensors.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapManager, MapConfig, PerAxis};
use candle_minkowski_kernels::{check, dense, rows};

use crate::autograd::attach;
use crate::{Features, Reduction, SparseTensor};

/// Where the grid of [`SparseTensor::to_dense`] lies.
#[derive(Clone, Debug, Default)]
pub struct ToDenseConfig {
    origin: Option<Vec<i32>>,
    shape: Option<PerAxis>,
    batch_size: Option<usize>,
    keep_stride: bool,
}

impl ToDenseConfig {
    /// The coordinate of the grid's first cell; zeros by default.
    pub fn origin(self, origin: impl Into<Vec<i32>>) -> Self {
        Self { origin: Some(origin.into()), ..self }
    }

    /// The cells per axis; by default the map's spatial shape, or else just enough.
    pub fn shape(self, shape: impl Into<PerAxis>) -> Self {
        Self { shape: Some(shape.into()), ..self }
    }

    /// The length of the batch axis; by default one more than the largest batch index.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    /// Whether a cell is one tensor stride wide, as by default, or one unit.
    pub fn contract_stride(self, contract: bool) -> Self {
        Self { keep_stride: !contract, ..self }
    }
}

/// How [`SparseTensor::from_dense`] reads a grid.
#[derive(Clone, Debug)]
pub struct FromDenseConfig {
    origin: Option<Vec<i32>>,
    tensor_stride: PerAxis,
    channel_axis: usize,
    keep_zeros: bool,
    manager: Option<CoordinateMapManager>,
}

impl Default for FromDenseConfig {
    fn default() -> Self {
        Self { origin: None, tensor_stride: 1.into(), channel_axis: 1, keep_zeros: false, manager: None }
    }
}

impl FromDenseConfig {
    /// The coordinate of the grid's first cell; zeros by default.
    pub fn origin(self, origin: impl Into<Vec<i32>>) -> Self {
        Self { origin: Some(origin.into()), ..self }
    }

    /// The width of a cell; 1 by default.
    pub fn tensor_stride(self, stride: impl Into<PerAxis>) -> Self {
        Self { tensor_stride: stride.into(), ..self }
    }

    /// Which axis holds the channels; 1 by default. Axis 0 is the batch.
    pub fn channel_axis(self, axis: usize) -> Self {
        Self { channel_axis: axis, ..self }
    }

    /// Whether cells that are zero in every channel become rows too.
    pub fn keep_zeros(self, keep: bool) -> Self {
        Self { keep_zeros: keep, ..self }
    }

    /// The manager that gets the map; a new one by default.
    pub fn manager(self, manager: &CoordinateMapManager) -> Self {
        Self { manager: Some(manager.clone()), ..self }
    }
}

impl SparseTensor {
    /// The `[batch, channels, x0, x1, ...]` grid with each row at `(coordinate - origin) / tensor_stride`, zero elsewhere.
    ///
    /// A row outside the grid is an error.
    pub fn to_dense(&self, config: &ToDenseConfig) -> Result<Tensor> {
        let dimension = self.dimension();
        let step = |&stride: &usize| if config.keep_stride { 1 } else { stride.max(1) };
        let steps: Vec<_> = self.tensor_stride().iter().map(step).collect();
        let placement = Placement::new("to_dense", config.origin.as_deref(), &steps)?;
        let spatial_shape = match &config.shape {
            Some(shape) => Some(shape.resolve("shape", dimension, 0)?),
            None => self.key().spatial_shape().filter(|_| config.origin.is_none() && !config.keep_stride),
        };
        let given = (0..=dimension)
            .map(|axis| if axis == 0 { config.batch_size } else { Some(spatial_shape.as_ref()?[axis - 1]) });
        let (cells, extent) = placement.cells(&self.coordinates()?, given.collect())?;

        let (batch, sites) = (extent[0], check::count("to_dense", "cells", &extent[1..])?);
        let grid = dense::scatter(self.features(), &cells, batch, sites)?;
        let flat = grid.shape().clone();
        let grid = grid.reshape([&[batch, self.channels()], &extent[1..]].concat())?;
        attach("to_dense", &[self.features()], grid, move |saved| {
            Ok(vec![Some(dense::gather(&saved.gradient.reshape(&flat)?, &cells)?)])
        })
    }

    /// The cells of a grid that are not zero in every channel, ordered by batch index, then by each axis in turn.
    pub fn from_dense(grid: &Tensor, config: &FromDenseConfig) -> Result<Self> {
        let (rank, axis) = (grid.rank(), config.channel_axis);
        check::float("from_dense", "the grid", grid)?;
        if rank < 3 || !(1..rank).contains(&axis) {
            bail!(
                "from_dense: a grid of shape {:?} has no batch axis, channel axis {axis} and spatial axis",
                grid.dims()
            )
        }
        let stride = config.tensor_stride.resolve("tensor stride", rank - 2, 1)?;
        let placement = Placement::new("from_dense", config.origin.as_deref(), &stride)?;
        let mut extent = grid.dims().to_vec();
        let channels = extent.remove(axis);
        check::count("from_dense", "cells", &extent)?;
        // The axes before the channels count as the batch, which numbers the cells alike without moving any.
        let (outer, inner) = (extent[..axis].iter().product(), extent[axis..].iter().product());
        let flat = rows::packed(grid)?.reshape((outer, channels, inner))?;
        let cells = match config.keep_zeros {
            true => rows::sequence(outer * inner, 1, grid.device())?,
            false => rows::nonzero(&dense::occupied(&flat)?)?,
        };
        let coordinates = placement.coordinates(&cells, &extent)?;
        let features = attach("from_dense", &[grid], dense::gather(&flat, &cells)?, move |saved| {
            Ok(vec![Some(dense::scatter(saved.gradient, &cells, outer, inner)?)])
        })?;
        let manager = config.manager.clone().map_or_else(|| CoordinateMapManager::new(rank - 2), Ok)?;
        Self::insert(features, &coordinates, &manager, &MapConfig::default().tensor_stride(stride), Reduction::First)
    }
}

/// The coordinate of a grid's first cell and the width of its cells, for the batch column and each axis.
struct Placement {
    origin: Vec<i64>,
    steps: Vec<i64>,
}

impl Placement {
    fn new(op: &str, origin: Option<&[i32]>, steps: &[usize]) -> Result<Self> {
        let origin = origin.map_or_else(|| vec![0; steps.len()], <[_]>::to_vec);
        if origin.len() != steps.len() || origin.iter().zip(steps).any(|(&start, &step)| start % step as i32 != 0) {
            bail!("{op}: the origin {origin:?} must be a multiple of the tensor stride {steps:?}")
        }
        Ok(Self {
            origin: std::iter::once(0).chain(origin).map(i64::from).collect(),
            steps: std::iter::once(&1).chain(steps).map(|&step| step as i64).collect(),
        })
    }

    /// Each row's cell number, and the extent of the grid where it was not `given`.
    fn cells(&self, coordinates: &Tensor, given: Vec<Option<usize>>) -> Result<(Tensor, Vec<usize>)> {
        let device = coordinates.device();
        if coordinates.dim(0)? == 0 {
            return Ok((Tensor::zeros(0, DType::U32, device)?, given.iter().map(|len| len.unwrap_or(0)).collect()));
        }
        let (mut cells, mut extent) = (Tensor::zeros(coordinates.dim(0)?, DType::I64, device)?, Vec::new());
        for (column, ((&origin, &step), given)) in self.origin.iter().zip(&self.steps).zip(given).enumerate() {
            let values = rows::cast(&coordinates.narrow(1, column, 1)?, DType::I64)?.squeeze(1)?;
            let (lowest, highest) = (values.min(0)?.to_scalar::<i64>()?, values.max(0)?.to_scalar::<i64>()?);
            let len = given.unwrap_or(((highest - origin).max(0) / step + 1) as usize);
            if lowest < origin || ((highest - origin) / step) as usize >= len {
                let name = if column == 0 { "the batch index".into() } else { format!("axis {}", column - 1) };
                bail!(
                    "to_dense: {name} runs from {lowest} to {highest}, outside {len} cells of {step} from {origin}; give an origin and a shape that hold it"
                )
            }
            extent.push(len);
            check::count("to_dense", "cells", &extent)?;
            let index =
                values.broadcast_sub(&Tensor::new(origin, device)?)?.broadcast_div(&Tensor::new(step, device)?)?;
            cells = (cells.broadcast_mul(&Tensor::new(len as i64, device)?)? + index)?;
        }
        Ok((rows::cast(&cells, DType::U32)?, extent))
    }

    /// The coordinates of numbered cells.
    fn coordinates(&self, cells: &Tensor, extent: &[usize]) -> Result<Tensor> {
        let device = cells.device();
        let (mut rest, mut columns) = (rows::cast(cells, DType::I64)?.unsqueeze(1)?, Vec::new());
        for ((&origin, &step), &len) in self.origin.iter().zip(&self.steps).zip(extent).rev() {
            if origin + (len as i64 - 1) * step > i32::MAX.into() {
                bail!("from_dense: {len} cells of {step} from {origin} leave the range of i32")
            }
            let len = Tensor::new(len.max(1) as i64, device)?;
            let outer = rest.broadcast_div(&len)?;
            let index = (rest - outer.broadcast_mul(&len)?)?;
            columns
                .push(index.broadcast_mul(&Tensor::new(step, device)?)?.broadcast_add(&Tensor::new(origin, device)?)?);
            rest = outer;
        }
        rows::cast(&rows::concat_columns(&columns.iter().rev().collect::<Vec<_>>())?, DType::I32)
    }
}
