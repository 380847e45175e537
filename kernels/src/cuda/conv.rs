//! Convolution on the device: an implicit GEMM over a table of input rows.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Launch, THREADS};
use super::memory::output;
use super::norm::{epilogue_parameters, finish, sum_partials};
use super::pack::Packed;
use super::plan::{GROUP_ROWS, Plan};
use super::ptx::{self, ConvParameters, GradientParameters, conv_exact as exact, conv_mma as mma};
use super::rows::padded;
use super::tiling::{ENOUGH_BLOCKS, MOST_SPLITS, MULTIPROCESSORS, Product, Tile};
use super::timing;
use crate::View;
use crate::check::wide;
use crate::types::conv::Precision;
use crate::types::norm::Epilogue;

const CONV_THREADS: usize = 128;
/// Up to this many input channels, most of a tile would be padding: `NARROW` in `conv_narrow.cu`.
const NARROW: usize = 4;

fn is_exact(dtype: DType, precision: Precision) -> bool {
    dtype == DType::F64 || (dtype == DType::F32 && precision != Precision::Tf32)
}

fn kernel_for(tile: Tile, is_exact: bool) -> unsafe fn(Launch, ConvParameters) -> Result<()> {
    match (tile, is_exact) {
        (Tile::Rows128Columns32, false) => mma::conv_128x32,
        (Tile::Rows128Columns64, false) => mma::conv_128x64,
        (Tile::Rows128Columns96, false) => mma::conv_128x96,
        (Tile::Rows64Columns64, false) => mma::conv_64x64,
        (Tile::Rows32Columns64, false) => mma::conv_32x64,
        (Tile::Rows128Columns32, true) => exact::conv_exact_128x32,
        (Tile::Rows128Columns64, true) => ptx::conv_exact_large::conv_exact_128x64,
        (Tile::Rows128Columns96, true) => ptx::conv_exact_large::conv_exact_128x96,
        (Tile::Rows64Columns64, true) => exact::conv_exact_64x64,
        (Tile::Rows32Columns64, true) => exact::conv_exact_32x64,
    }
}

/// With `is_mirrored`, the weights' offsets run from last to first.
pub(crate) fn convolve(
    plan: &Plan,
    x: &View,
    Packed { values: weights, columns }: &Packed,
    is_mirrored: bool,
    precision: Precision,
    whole_epilogue: &Epilogue,
) -> Result<Tensor> {
    let product @ Product { rows, offsets, columns, .. } =
        Product { rows: plan.rows, offsets: plan.offsets, channels: x.dim(1)?, columns: *columns };
    let ((_, channels, weight_columns), dtype, device) = (weights.dims3()?, x.dtype(), x.device());
    let (out, epilogue, mirrored) =
        (output((rows, columns), dtype, device)?, epilogue_parameters(whole_epilogue), is_mirrored.into());
    if let Some(table) = plan.table.as_ref().filter(|_| product.channels <= NARROW) {
        let (on, width) = (Grid::tiles(rows, columns).on(x), product.channels);
        // SAFETY: the table names only rows of `x`, and the weights and the epilogue fit it and the output.
        unsafe {
            ptx::conv_narrow::conv_narrow(
                on,
                table,
                rows,
                offsets,
                x,
                width,
                weights,
                channels,
                weight_columns,
                mirrored,
                columns,
                &out,
                epilogue,
            )?
        };
        return finish(out, whole_epilogue);
    }
    let (x, plan, bytes) = (&padded(&x.to_tensor()?)?, plan.sorted()?, dtype.size_in_bytes());
    let tiling = timing::tiling_for(product, product.tiling(bytes));
    let ([down, across], [channel_parts, offset_parts]) = (tiling.tile.counts(product), product.parts(tiling, bytes));
    let (splits, [height, width]) = (channel_parts * offset_parts, tiling.tile.size());
    let partials =
        &(splits > 1).then(|| output(down * across * splits * height * width, wide(dtype), device)).transpose()?;
    let grid = Grid { blocks: [down, across, splits], threads: [CONV_THREADS, 1, 1] };
    let parameters = ConvParameters {
        plan,
        x,
        channels,
        weights,
        weight_columns,
        mirrored,
        columns,
        offset_parts,
        partials,
        out: &out,
        epilogue,
    };
    // SAFETY: the plan names only rows of `x`, which is padded like the weights. The epilogue fits the output, and
    // there is a partial tile for each block of a split.
    unsafe { kernel_for(tiling.tile, is_exact(dtype, precision))(grid.on(x), parameters)? };
    finish(out, whole_epilogue)
}

pub(crate) fn weight_gradient(plan: &Plan, x: &View, upstream: &View, precision: Precision) -> Result<Tensor> {
    let (&Plan { rows, offsets, .. }, dtype, device) = (plan, x.dtype(), x.device());
    let (channels, columns) = (x.dim(1)?, upstream.dim(1)?);
    let planes = |count: usize| output((count, offsets, channels, columns), wide(dtype), device);
    if let Some(table) = plan.table.as_ref().filter(|_| channels <= NARROW) {
        let [down, across] = [offsets.div_ceil(THREADS / 32), columns.div_ceil(32)];
        let splits = splits_of_rows(rows, down * across, 4 * ENOUGH_BLOCKS);
        let (grid, out) = (Grid { blocks: [down, across, splits], threads: [32, THREADS / 32, 1] }, planes(splits)?);
        // SAFETY: the table names only rows of `x`, and there is a plane per split.
        unsafe {
            ptx::conv_narrow::weight_gradient_narrow(
                grid.on(x),
                table,
                rows,
                offsets,
                x,
                channels,
                upstream,
                columns,
                &out,
            )?
        };
        return sum_partials(&out);
    }
    let (x, upstream) = (&padded(&x.to_tensor()?)?, &padded(&upstream.to_tensor()?)?);
    let is_small = columns <= 32
        || channels.div_ceil(64) * columns.div_ceil(64) * offsets * rows.div_ceil(GROUP_ROWS) < MULTIPROCESSORS;
    let (kernel, [height, width]): (unsafe fn(Launch, GradientParameters) -> Result<()>, _) =
        match is_exact(dtype, precision) {
            true => (exact::weight_gradient_exact, [64, if dtype == DType::F64 { 32 } else { 64 }]),
            false if is_small => (mma::weight_gradient_64x32, [64, 32]),
            false => (mma::weight_gradient_64x64, [64, 64]),
        };
    let tiles = channels.div_ceil(height) * columns.div_ceil(width);
    let mut splits = splits_of_rows(rows, tiles * offsets, 2 * ENOUGH_BLOCKS);
    if tiles * offsets * MOST_SPLITS >= ENOUGH_BLOCKS {
        splits = splits.min(MOST_SPLITS);
    }
    // A few parts are added up by the last block of each tile, and many by a kernel of their own.
    let is_joined = (2..=MOST_SPLITS).contains(&splits);
    let partials =
        &is_joined.then(|| output(tiles * offsets * splits * height * width, wide(dtype), device)).transpose()?;
    let (plan, out) = (plan.sorted()?, &planes(if is_joined { 1 } else { splits })?);
    let (x_width, upstream_width) = (x.dim(1)?, upstream.dim(1)?);
    let gradient = GradientParameters { plan, x, x_width, upstream, upstream_width, channels, columns, partials, out };
    let grid = Grid { blocks: [tiles, offsets, splits], threads: [CONV_THREADS, 1, 1] };
    // SAFETY: the plan names only rows of `x` and `upstream`, and each split has its partial tiles or its plane. A
    // joined launch has fewer tiles than tickets, or it would not have been split.
    unsafe { kernel(grid.on(x), gradient)? };
    sum_partials(out)
}

/// Towards the `wanted` blocks, with eight groups of rows each, or with fewer where multiprocessors would be idle.
fn splits_of_rows(rows: usize, tiles: usize, wanted: usize) -> usize {
    let (groups, tiles) = (rows.div_ceil(GROUP_ROWS), tiles.max(1));
    (wanted / tiles).min(groups / 8).max(MULTIPROCESSORS.div_ceil(tiles).min(groups)).clamp(1, 256)
}
