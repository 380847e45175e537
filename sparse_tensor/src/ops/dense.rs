//! To and from dense tensors.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapManager, MapConfig, PerAxis};
use candle_minkowski_kernels::{View, check, dense, rows};

use super::grid::Placement;
use crate::autograd::apply;
use crate::op::{Gradients, Inputs, Op, Output};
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
        let (cells, extent) = placement.cells(self.map()?.set().coordinates(), given.collect())?;

        let flat = (extent[0], self.channels(), check::count("to_dense", "cells", &extent[1..])?);
        let shape = [&[flat.0, flat.1], &extent[1..]].concat();
        apply(ToDense { cells, flat, shape }, &[self.features()])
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
        let (grid, flat) = (grid.contiguous()?, (outer, channels, inner));
        let cells = match config.keep_zeros {
            true => rows::sequence(outer * inner, 1, grid.device())?,
            false => rows::nonzero(&dense::occupied(&View::from(&grid).reshape(flat)?)?)?,
        };
        let coordinates = placement.coordinates(&cells, &extent)?;
        let features = apply(FromDense { cells, flat }, &[&grid])?;
        let manager = config.manager.clone().map_or_else(|| CoordinateMapManager::new(rank - 2), Ok)?;
        Self::insert(features, &coordinates, &manager, &MapConfig::default().tensor_stride(stride), Reduction::First)
    }
}

/// The batch items, channels and sites of a grid.
type Flat = (usize, usize, usize);

pub(super) struct ToDense {
    pub(super) cells: Tensor,
    pub(super) flat: Flat,
    pub(super) shape: Vec<usize>,
}

impl Op for ToDense {
    const NAME: &'static str = "to_dense";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((dense::scatter(&inputs[0], &self.cells, self.flat.0, self.flat.2)?.reshape(&self.shape[..])?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(dense::gather(&output.gradient.reshape(self.flat)?, &self.cells)?)])
    }
}

pub(super) struct FromDense {
    pub(super) cells: Tensor,
    pub(super) flat: Flat,
}

impl Op for FromDense {
    const NAME: &'static str = "from_dense";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        Ok((dense::gather(&inputs[0].reshape(self.flat)?, &self.cells)?, ()))
    }

    fn backward(&self, _: Inputs, (): &(), output: Output) -> Result<Gradients> {
        Ok(vec![Some(dense::scatter(output.gradient, &self.cells, self.flat.0, self.flat.2)?)])
    }
}
