//! Attention within patches.

use candle_core::{Result, Tensor, bail};

use super::launch::Grid;
use super::memory::{output, output_like, zeros};
use super::norm::gradient_sums;
use super::ptx::attention::{forward_16, forward_32, forward_64};
use super::ptx::attention_backward::{backward_16, backward_32, backward_64};
use super::ptx::{BackwardParameters, ForwardParameters, HeadsParameters};
use crate::View;
use crate::check::wide;
use crate::types::curves::{Attended, Heads};
use crate::types::norm::Upstream;

/// As in `attention.cuh`.
const THREADS: usize = 128;
const OWN_ROWS: usize = 64;
const WIDTHS: [usize; 3] = [16, 32, 64];

/// The patches on the device, and the blocks for each.
struct Blocks {
    patches: Tensor,
    tiles: usize,
    grid: Grid,
    /// Which of the [`WIDTHS`] holds a head.
    kernel: usize,
}

impl Blocks {
    fn new(heads: &Heads) -> Result<Self> {
        let (list, width) = (&heads.patches.list, heads.width);
        let Some(kernel) = WIDTHS.iter().position(|&most| width <= most) else {
            bail!("attention: on a GPU a head has at most {} channels, not {width}", WIDTHS[2])
        };
        let bounds = list.iter().flat_map(|patch| [patch.keys.start, patch.queries.start, patch.queries.end]);
        let patches = Tensor::from_iter(bounds.map(|place| place as u32), heads.qkv.device())?;
        let tiles = list.iter().map(|patch| patch.queries.len().div_ceil(OWN_ROWS)).max().unwrap_or(0);
        Ok(Self { patches, tiles, grid: Grid::blocks(list.len() * tiles, THREADS).times(heads.count), kernel })
    }

    fn parameters<'a>(&'a self, heads: &'a Heads) -> HeadsParameters<'a> {
        let (Heads { qkv, table, .. }, along) = (heads, &heads.patches.along);
        HeadsParameters {
            qkv,
            order: &along.order,
            cells: &along.cells,
            rows: along.order.elem_count(),
            patches: &self.patches,
            patch_count: heads.patches.list.len(),
            tiles: self.tiles,
            width: heads.width,
            table,
            reach: heads.reach,
        }
    }
}

pub(crate) fn forward(heads: &Heads) -> Result<Attended> {
    let (blocks, qkv, rows) = (Blocks::new(heads)?, &heads.qkv, heads.qkv.dim(0)?);
    let out = output((rows, heads.count * heads.width), qkv.dtype(), qkv.device())?;
    let divisors = output((heads.count, rows), wide(qkv.dtype()), qkv.device())?;
    let parameters = ForwardParameters { heads: blocks.parameters(heads), out: &out, divisors: &divisors };
    // SAFETY: the patches name only places of the order, and that only rows of the operands.
    unsafe { [forward_16, forward_32, forward_64][blocks.kernel](blocks.grid.on(qkv), parameters)? };
    Ok(Attended { output: out, divisors })
}

pub(crate) fn backward(heads: &Heads, attended: &Attended, gradient: &View) -> Result<(Tensor, Option<Tensor>)> {
    let (blocks, qkv, Attended { output, divisors }) = (Blocks::new(heads)?, &heads.qkv, attended);
    let (out, means) = (output_like(qkv)?, &output_like(divisors)?);
    let per_row = |table: &View| zeros((qkv.dim(0)?, table.elem_count()), table.dtype(), qkv.device()).map(View::from);
    let shares = &heads.table.as_ref().map(per_row).transpose()?;
    for of_keys in [0, 1] {
        let heads = blocks.parameters(heads);
        let parameters = BackwardParameters { heads, of_keys, output, gradient, divisors, means, shares, out: &out };
        // SAFETY: as in `forward`; each row has a share of the table, and the queries leave the means for the keys.
        unsafe { [backward_16, backward_32, backward_64][blocks.kernel](blocks.grid.on(qkv), parameters)? };
    }
    let summed = |shares: &View| gradient_sums(&Upstream::plain(shares.clone()), shares, None)?.get(0);
    Ok((out, shares.as_ref().map(summed).transpose()?))
}
