//! Between coordinates and the numbered cells of a dense grid.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_kernels::{check, rows};

/// The coordinate of a grid's first cell and the width of its cells, for the batch column and each axis.
pub(super) struct Placement {
    origin: Vec<i64>,
    steps: Vec<i64>,
}

impl Placement {
    pub(super) fn new(op: &str, origin: Option<&[i32]>, steps: &[usize]) -> Result<Self> {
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
    pub(super) fn cells(&self, coordinates: &Tensor, given: Vec<Option<usize>>) -> Result<(Tensor, Vec<usize>)> {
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
    pub(super) fn coordinates(&self, cells: &Tensor, extent: &[usize]) -> Result<Tensor> {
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
