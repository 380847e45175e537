//! Convolution on the device: an implicit GEMM over a table of input rows, with tiles chosen by a fixed rule.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::launch::{Argument, Grid, Module, THREADS, output, typed};
use super::norm::{epilogue_arguments, sum_partials};
use super::rows::{padded, sequence};
use super::sort::sort;
use crate::View;
use crate::check::wide;
use crate::types::conv::{Matrices, Orientation};
use crate::types::norm::Epilogue;

const PLAN: Module = module!("plan");
const PACK: Module = module!("pack");
const EXACT: Module = module!("conv_exact");
const TENSOR_CORES: Module = module!("conv_mma");

/// The rows that share a mask, and the threads of a convolution's block.
const GROUP_ROWS: usize = 32;
const CONV_THREADS: usize = 128;
/// The most bits of a sort key: three passes, and enough for a 3x3x3 kernel.
const KEY_BITS: usize = 27;
/// Enough blocks to fill a large GPU. It is a constant, so that the order of the sums is the same on every GPU.
const ENOUGH_BLOCKS: usize = 256;

/// A kernel map with its rows sorted by which offsets they have: `Plan` in `plan.cuh`.
pub(crate) struct SortedTable {
    rows: usize,
    offsets: usize,
    /// The `[offsets, rows]` inputs, the output row of each slot, and the masks. The identity has none.
    tables: [Option<Tensor>; 3],
}

pub(crate) fn from_table(table: &Tensor, inputs: usize) -> Result<SortedTable> {
    let ((rows, offsets), device) = (table.dims2()?, table.device());
    let (bits, words) = (offsets.min(KEY_BITS), offsets.div_ceil(32));
    let (keys, sorted) = (output(rows, DType::U32, device)?, output((offsets, rows), DType::U32, device)?);
    let masks = output((rows.div_ceil(GROUP_ROWS), words), DType::U32, device)?;
    let grid = Grid { blocks: [rows.div_ceil(THREADS), words, 1], threads: [THREADS, 1, 1] };
    // SAFETY: the sizes are those of the tensors, and the order is a permutation of the rows.
    unsafe {
        PLAN.launch("row_keys", device, Grid::over(rows), &[table, &rows, &offsets, &inputs, &bits, &keys])?;
        let (_, order) = sort(&keys, (1 << bits) - 1)?;
        PLAN.launch("arrange", device, grid, &[table, &rows, &offsets, &inputs, &order, &sorted, &masks])?;
        Ok(SortedTable { rows, offsets, tables: [sorted, order, masks].map(Some) })
    }
}

impl SortedTable {
    pub(crate) fn identity(rows: usize) -> Self {
        Self { rows, offsets: 1, tables: Default::default() }
    }

    pub(crate) fn unsorted(&self, device: &Device) -> Result<Tensor> {
        let Self { rows, offsets, tables: [sorted @ Some(_), order, _] } = self else {
            return sequence(self.rows, 1, device)?.reshape((self.rows, 1));
        };
        let table = output((*rows, *offsets), DType::U32, device)?;
        // SAFETY: the order is a permutation of the rows.
        unsafe { PLAN.launch("unsort", device, Grid::over(rows * offsets), &[sorted, order, rows, offsets, &table])? };
        Ok(table)
    }

    /// What `PLAN_PARAMETERS` in `plan.cuh` declares.
    fn arguments(&self) -> [&dyn Argument; 5] {
        [&self.tables[0], &self.tables[1], &self.tables[2], &self.rows, &self.offsets]
    }
}

fn on_tensor_cores(dtype: DType, tf32: bool) -> bool {
    matches!(dtype, DType::F16 | DType::BF16) || (dtype == DType::F32 && tf32)
}

/// The height and width of a tensor-core tile.
fn tile(rows: usize, columns: usize) -> (usize, usize) {
    match columns {
        ..=32 => (128, 32),
        _ if rows.div_ceil(128) * columns.div_ceil(64) < ENOUGH_BLOCKS => (64, 64),
        _ if columns.next_multiple_of(96) <= columns.next_multiple_of(64) => (128, 96),
        _ => (128, 64),
    }
}

pub(crate) fn convolve(plan: &SortedTable, x: &View, weights: &Packed, epilogue: &Epilogue) -> Result<Tensor> {
    let (&Packed { values: ref packed, columns, format }, x) = (weights, x.to_tensor()?);
    let (dtype, device) = (format.dtype, packed.device());
    assert!(x.dtype() == dtype);
    let (module, name, (height, width), x) = if format.tensor_cores {
        let (height, width) = tile(plan.rows, columns);
        (TENSOR_CORES, format!("conv_{height}x{width}"), (height, width), padded(&x)?)
    } else {
        (EXACT, "conv".into(), (64, 32), x)
    };
    let ((_, channels, weight_columns), out) = (packed.dims3()?, output((plan.rows, columns), dtype, device)?);
    let grid = Grid { blocks: [plan.rows.div_ceil(height), columns.div_ceil(width), 1], threads: [CONV_THREADS, 1, 1] };
    let operands: [&dyn Argument; 6] = [&x, &channels, packed, &weight_columns, &columns, &out];
    let arguments = [&plan.arguments()[..], &operands, &epilogue_arguments(epilogue)].concat();
    // SAFETY: the plan names only rows of `x`, which is padded like the weights, and the epilogue fits the output.
    unsafe { module.launch(&typed(&name, dtype), device, grid, &arguments)? };
    Ok(out)
}

/// Which kernels take the features.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format {
    dtype: DType,
    tensor_cores: bool,
}

impl Format {
    pub(crate) fn new(dtype: DType, tf32: bool) -> Self {
        Self { dtype, tensor_cores: on_tensor_cores(dtype, tf32) }
    }
}

/// `[offsets, in, out]` weights in the features' type. For tensor cores, both channel counts and the address are
/// multiples of 16 bytes.
pub(crate) struct Packed {
    values: Tensor,
    /// The output channels, without padding.
    columns: usize,
    format: Format,
}

pub(crate) fn pack(weights: &Matrices, format: Format) -> Result<Packed> {
    let (Orientation { transposed, mirrored }, (offsets, channels, columns)) = (weights.orientation, weights.dims()?);
    if channels.max(columns) > i32::MAX as usize {
        bail!("conv: {channels} to {columns} channels are more than a GPU kernel takes")
    }
    let (tensor, dtype) = (&weights.values.to_tensor()?, format.dtype);
    let (is_wide, chunk) = (tensor.dtype() != dtype, if format.tensor_cores { 16 / dtype.size_in_bytes() } else { 1 });
    if !(is_wide || transposed || mirrored) && (channels | columns | tensor.layout().start_offset()) % chunk == 0 {
        return Ok(Packed { values: tensor.clone(), columns, format });
    }
    let [height, width] = [channels, columns].map(|count| count.next_multiple_of(chunk));
    let out = output((offsets, height, width), dtype, tensor.device())?;
    // SAFETY: the sizes are those of the tensors, and the weights are in `dtype` or its wide type.
    unsafe {
        PACK.launch(
            &typed("pack", dtype),
            out.device(),
            Grid::over(out.elem_count()),
            &[tensor, &is_wide, &transposed, &mirrored, &offsets, &channels, &columns, &height, &width, &out],
        )?;
    }
    Ok(Packed { values: out, columns, format })
}

pub(crate) fn weight_gradient(plan: &SortedTable, x: &View, upstream: &View, tf32: bool) -> Result<Tensor> {
    let (x, upstream) = (&x.to_tensor()?, &upstream.to_tensor()?);
    let (channels, columns, dtype, device) = (x.dim(1)?, upstream.dim(1)?, x.dtype(), x.device());
    let (module, name, width, x, upstream) = if on_tensor_cores(dtype, tf32) {
        (TENSOR_CORES, "weight_gradient_mma", 64, padded(x)?, padded(upstream)?)
    } else {
        (EXACT, "weight_gradient", 32, x.clone(), upstream.clone())
    };
    let tiles = channels.div_ceil(64) * columns.div_ceil(width);
    let splits = (4 * ENOUGH_BLOCKS / (tiles * plan.offsets).max(1)).min(plan.rows / (8 * GROUP_ROWS)).clamp(1, 256);
    let partials = output((splits, plan.offsets, channels, columns), wide(dtype), device)?;
    let grid = Grid { blocks: [tiles, plan.offsets, splits], threads: [CONV_THREADS, 1, 1] };
    let operands: [&dyn Argument; 7] = [&x, &x.dim(1)?, &upstream, &upstream.dim(1)?, &channels, &columns, &partials];
    // SAFETY: the plan names only rows of `x` and `upstream`, and there is a partial sum per split.
    unsafe { module.launch(&typed(name, dtype), device, grid, &[&plan.arguments()[..], &operands].concat())? };
    sum_partials(&partials)
}
