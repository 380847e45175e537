//! Convolutions over neighbour lists: the patches of as many rows as memory allows, through the engine's products.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use crate::View;
use crate::cuda::elementwise::combine;
use crate::cuda::launch::Grid;
use crate::cuda::plan::Plan;
use crate::cuda::ptx::point_patches::{self, EdgeParameters};
use crate::cuda::rows::concat_columns;
use crate::cuda::{conv, memory, pack};
use crate::types::conv::{Matrices, Orientation, Precision};
use crate::types::elementwise::Operator;
use crate::types::norm::Epilogue;
use crate::types::points::conv::{Edges, Products, Slots};

/// The outer products are summed over blocks of rows, in order. A block follows from the sizes alone and is the least
/// that is worked on at a time, so the limit on memory cannot change a bit.
const BLOCK_BYTES: usize = 16 << 20;
const BLOCK_ROWS: usize = 4096;

pub(crate) fn apply(edges: &Edges, x: &Tensor, products: Products) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let (rows, slots, channels, device) = (edges.lists.lists(), edges.slots.count(), x.dim(1)?, x.device());
    let (width, zeros) = (slots * channels, |rows, columns| memory::zeros((rows, columns), x.dtype(), device));
    let row_bytes = (width * x.dtype().size_in_bytes()).max(1);
    let block_rows = (BLOCK_BYTES / row_bytes).clamp(1, BLOCK_ROWS);
    let chunk_rows = (products.memory / row_bytes / block_rows).max(1) * block_rows;

    let columns = products.filters.map_or(Ok(0), |filters| filters.dim(2))?;
    let pack = |filters: &Tensor| {
        let values = filters.reshape((1, width, columns))?.into();
        pack::pack(&Matrices { values, orientation: Orientation::default() }, x.dtype())
    };
    let filters = products.filters.map(pack).transpose()?;
    let mut outer = products.partner.map(|partner| zeros(width, partner.dim(1)?)).transpose()?;
    let mut chunks = Vec::<View>::new();
    for first in (0..if width == 0 { 0 } else { rows }).step_by(chunk_rows) {
        let len = chunk_rows.min(rows - first);
        let patches = patches(edges, x, first..first + len)?;
        if let Some(filters) = &filters {
            let chunk = conv::convolve(
                &Plan::identity(len),
                &(&patches).into(),
                filters,
                false,
                Precision::Native,
                &Epilogue::default(),
            )?;
            chunks.push(chunk.reshape((1, len * columns))?.into());
        }
        let Some((partner, outer)) = products.partner.zip(outer.as_mut()) else { continue };
        for start in (0..len).step_by(block_rows) {
            let len = block_rows.min(len - start);
            let (left, right) = (patches.narrow(0, start, len)?, partner.narrow(0, first + start, len)?);
            let part = conv::weight_gradient(&Plan::identity(len), &left.into(), &right.into(), Precision::Native)?;
            *outer = combine(&(&*outer).into(), Operator::Add, &part.squeeze(0)?.into(), None, width)?;
        }
    }

    let out = filters.map(|_| match &chunks[..] {
        [] => zeros(rows, columns),
        [only] => only.to_tensor()?.reshape((rows, columns)),
        _ => concat_columns(&chunks, 1, rows * columns)?.reshape((rows, columns)),
    });
    Ok((out.transpose()?, outer.map(|outer| outer.reshape((slots, channels, outer.dim(1)?))).transpose()?))
}

/// `[rows, slots * channels]`.
fn patches(edges: &Edges, x: &Tensor, rows: Range<usize>) -> Result<Tensor> {
    let ((sources, channels), slots, lists) = (x.dims2()?, edges.slots.count(), &edges.lists);
    assert!(rows.end <= lists.lists());
    let patches = memory::zeros((rows.len(), slots * channels), x.dtype(), x.device())?;
    let edge = EdgeParameters {
        splits: &lists.splits,
        index: &lists.index,
        entries: lists.index.elem_count(),
        x,
        sources,
        channels,
        rows_are_centres: edges.rows_are_centres.into(),
        edge_importance: &edges.edge_importance,
        point_importance: &edges.point_importance,
        divisors: &edges.divisors,
        first_row: rows.start,
        rows: rows.len(),
        slots,
        patches: &patches,
    };
    let on = Grid::over(rows.len() * channels).on(x);
    // SAFETY: `Edges::checked` has sized every tensor. The kernels check each source, and keep each slot in the filter.
    unsafe {
        match &edges.slots {
            Slots::Named(named, _) => point_patches::named_patches(on, edge, named)?,
            Slots::Spatial(geometry) => {
                let (centre_stride, axis_stride) = geometry.extent_strides()?;
                let is_f64 = geometry.centres.dtype() == DType::F64;
                point_patches::spatial_patches(
                    on,
                    edge,
                    &geometry.centres,
                    &geometry.neighbours,
                    is_f64.into(),
                    &geometry.extents,
                    centre_stride,
                    axis_stride,
                    &geometry.size,
                    &geometry.scale,
                    &geometry.shift,
                    geometry.mapping as usize,
                    geometry.interpolation as usize,
                )?
            }
        }
    }
    Ok(patches)
}
