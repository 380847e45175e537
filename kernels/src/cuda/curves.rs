//! Positions along curves, and rotary positions.

use std::f64::consts::PI;

use candle_core::{DType, Result, Tensor};

use super::launch::Grid;
use super::memory::{output, output_like};
use super::ptx;
use super::rows::gather_vector;
use super::sort::sort;
use crate::View;
use crate::types::curves::Curve;

/// Each row's position, and the rows in order.
pub(crate) fn order(cells: &Tensor, curve: Curve, depth: u32, has_items: bool) -> Result<(Tensor, Tensor)> {
    let (rows, device) = (cells.dim(0)?, cells.device());
    let (positions, keys) = (output(rows, DType::I64, device)?, output((3, rows), DType::U32, device)?);
    let (on, is_transposed, is_hilbert) = (Grid::over(rows).on(cells), curve.is_transposed(), curve.is_hilbert());
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::curves::positions(
            on,
            cells,
            rows,
            is_transposed.into(),
            is_hilbert.into(),
            depth as usize,
            &positions,
            &keys,
        )?
    };
    let last = (1u64 << (3 * depth)) - 1;
    let mut order = sort(&keys.get(0)?, last as u32)?.1;
    for (part, largest) in [(1, (last >> 32) as u32), (2, if has_items { i32::MAX as u32 } else { 0 })] {
        if largest > 0 {
            order = gather_vector(&order, &sort(&gather_vector(&keys.get(part)?, &order)?, largest)?.1)?;
        }
    }
    Ok((positions, order))
}

pub(crate) fn rotate(x: &View, cells: &Tensor, rates: &[f64], turned: usize) -> Result<Tensor> {
    let ((rows, width), pairs, out) = (x.dims2()?, rates.len(), output_like(x)?);
    let half_turns = Tensor::from_iter(rates.iter().map(|rate| rate / PI), x.device())?;
    let (on, heads) = (Grid::over(rows * 3 * pairs).on(x), width / (6 * pairs));
    // SAFETY: there is a cell per row, whose channels are whole heads.
    unsafe { ptx::rotation::rotate(on, x, cells, rows, heads, turned, &half_turns, pairs, &out)? };
    Ok(out)
}
