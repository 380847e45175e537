//! Dense convolutions, as sparse ones on grids whose every cell is a row.

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapKey, CoordinateMapManager, MapConfig, Target, Window};
use candle_minkowski_kernels::{check, rows};

use super::dense::{FromDense, ToDense};
use super::grid::Placement;
use crate::autograd::apply;
use crate::{Features, Filter, SparseTensor};

const OP: &str = "dense conv";

/// The maps of a convolution on dense grids of one shape.
#[derive(Clone, Debug)]
pub struct GridConvolution {
    manager: CoordinateMapManager,
    window: Window,
    transposed: bool,
    input: FullGrid,
    output: FullGrid,
}

#[derive(Clone, Debug)]
struct FullGrid {
    key: CoordinateMapKey,
    batch: usize,
    shape: Vec<usize>,
    cells: Tensor,
}

impl FullGrid {
    fn new(
        manager: &CoordinateMapManager,
        batch: usize,
        shape: &[usize],
        stride: &[usize],
        device: &Device,
    ) -> Result<Self> {
        let extent = [&[batch], shape].concat();
        let cells = rows::sequence(check::count(OP, "cells", &extent)?, 1, device)?;
        let coordinates = Placement::new(OP, None, stride)?.coordinates(&cells, &extent)?;
        let key = manager.insert(&coordinates, &MapConfig::default().tensor_stride(stride))?.key;
        Ok(Self { key, batch, shape: shape.to_vec(), cells })
    }

    fn flat(&self, channels: usize) -> (usize, usize, usize) {
        (self.batch, channels, self.shape.iter().product())
    }
}

impl GridConvolution {
    /// For grids like `grid`. A transposed convolution is given the cells that it adds at the end of each axis.
    pub fn new(grid: &Tensor, window: &Window, output_padding: Option<usize>) -> Result<Self> {
        let (dimension, device) = (window.dimension(), grid.device());
        if grid.rank() != dimension + 2 || grid.elem_count() == 0 {
            bail!(
                "{OP}: the input must be [batch, channels] and {dimension} more axes, none of them empty, not {:?}",
                grid.dims()
            )
        }
        let (batch, shape, manager) = (grid.dims()[0], &grid.dims()[2..], CoordinateMapManager::new(dimension)?);
        let (fine, coarse) = (vec![1; dimension], window.strides()?);
        let (strides, output) = match output_padding {
            None => ([fine, coarse], window.output_shape(shape)?),
            Some(extra) if coarse.iter().any(|&stride| extra >= stride) => {
                bail!("{OP}: the output padding {extra} must be less than the stride {coarse:?}")
            }
            Some(extra) => ([coarse, fine], window.transposed_shape(shape)?.iter().map(|len| len + extra).collect()),
        };
        let input = FullGrid::new(&manager, batch, shape, &strides[0], device)?;
        let output = match strides[0] == strides[1] && output == shape {
            true => input.clone(),
            false => FullGrid::new(&manager, batch, &output, &strides[1], device)?,
        };
        Ok(Self { manager, window: window.clone(), transposed: output_padding.is_some(), input, output })
    }

    /// Whether it was made for grids like this one.
    pub fn suits(&self, grid: &Tensor) -> bool {
        let FullGrid { batch, shape, cells, .. } = &self.input;
        grid.dims().first() == Some(batch)
            && grid.dims().get(2..) == Some(shape)
            && grid.device().same_device(cells.device())
    }

    /// Convolves a `[batch, channels, ...]` grid that it suits.
    pub fn forward(&self, grid: &Tensor, filter: &Filter) -> Result<Tensor> {
        let Self { manager, window, input, output, .. } = self;
        check::float(OP, "the input", grid)?;
        let rows =
            apply(FromDense { cells: input.cells.clone(), flat: input.flat(grid.dim(1)?) }, &[&grid.contiguous()?])?;
        let convolve = if self.transposed { SparseTensor::conv_transpose } else { SparseTensor::conv };
        let y = convolve(
            &SparseTensor::on_map(rows, &input.key, manager)?,
            filter,
            window,
            &Target::Map(output.key.clone()),
        )?;
        let shape = [&[output.batch, y.channels()], &output.shape[..]].concat();
        apply(ToDense { cells: output.cells.clone(), flat: output.flat(y.channels()), shape }, &[y.features()])
    }
}
