//! Coordinates computed from coordinates or positions, row by row.

use candle_core::{Result, Tensor, WithDType};

use crate::coordinates::{OUT_OF_RANGE, SKIPPED};
use crate::cpu::memory::{fill_rows, read, tensor};

/// Writes a batch index and coordinates, or the mark that they do not fit.
#[inline(always)]
fn store(out: &mut [i32], batch: i32, axes: impl Iterator<Item = i64>) {
    out[0] = batch;
    for (column, value) in (1..).zip(axes) {
        match i32::try_from(value) {
            Ok(value) => out[column] = value,
            Err(_) => out[0] = OUT_OF_RANGE,
        }
    }
}

/// How far `value` lies above a multiple of `step`. A step of 0 has the one multiple 0.
#[inline(always)]
fn remainder(value: i64, step: i32) -> i64 {
    if step.count_ones() <= 1 { value & (i64::from(step) - 1) } else { value.rem_euclid(step.into()) }
}

pub(crate) fn round_down(coordinates: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let ((rows, width), source) = (coordinates.dims2()?, &*read::<i32>(coordinates)?);
    let rounded = fill_rows(rows, width, |at, out| {
        let row = &source[at * width..][..width];
        store(
            out,
            row[0],
            row[1..].iter().zip(stride).map(|(&value, &step)| i64::from(value) - remainder(value.into(), step)),
        );
    })?;
    tensor(rounded, (rows, width))
}

pub(crate) fn displace(coordinates: &Tensor, offsets: &[i32], stride: &[i32], end: Option<&[i64]>) -> Result<Tensor> {
    let ((rows, width), source) = (coordinates.dims2()?, &*read::<i32>(coordinates)?);
    let count = offsets.len() / stride.len();
    let moved = fill_rows(rows, count * width, |at, out| {
        let row = &source[at * width..][..width];
        for (offset, out) in offsets.chunks_exact(stride.len()).zip(out.chunks_exact_mut(width)) {
            let axes = || row[1..].iter().zip(offset).map(|(&value, &by)| i64::from(value) + i64::from(by));
            let on_grid = axes().zip(stride).all(|(value, &step)| remainder(value, step) == 0);
            if on_grid && end.is_none_or(|end| axes().zip(end).all(|(value, &end)| (0..end).contains(&value))) {
                store(out, row[0], axes());
            } else {
                out[0] = SKIPPED;
            }
        }
    })?;
    tensor(moved, (rows * count, width))
}

pub(crate) fn cells(positions: &Tensor, size: &[f64], stride: &[i32]) -> Result<Tensor> {
    let (rows, width) = positions.dims2()?;
    with_types!(positions.dtype(), T => {
        let source = &*read::<T>(positions)?;
        let cells = fill_rows(rows, width, #[inline(always)] |at, out| {
            let row = &source[at * width..][..width];
            let whole = row[0] >= 0.0 && (row[0] as i32).to_f64() == row[0].to_f64();
            let axes = row[1..].iter().zip(size).zip(stride).map(|((&position, &size), &step)| {
                let cell = (position / T::from_f64(size)).floor();
                if cell.is_nan() { i64::MAX } else { (cell as i64).saturating_mul(step.into()) }
            });
            store(out, if whole { row[0] as i32 } else { OUT_OF_RANGE }, axes);
        })?;
        tensor(cells, (rows, width))
    }, F32: f32, F64: f64)
}

pub(crate) fn corner_weights(positions: &Tensor, lowest: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let ((rows, width), corners) = (positions.dims2()?, 1 << stride.len());
    let (positions, lowest) = (&*read::<f64>(positions)?, &*read::<i32>(lowest)?);
    let weights = fill_rows(rows, corners, |at, out: &mut [f64]| {
        out[0] = 1.0;
        for (axis, &step) in stride.iter().enumerate() {
            let column = at * width + 1 + axis;
            let fraction = (positions[column] - f64::from(lowest[column])) / f64::from(step);
            let (low, high) = out.split_at_mut(1 << axis);
            low.iter_mut().zip(high).for_each(|(low, high)| (*low, *high) = (*low * (1.0 - fraction), *low * fraction));
        }
    })?;
    tensor(weights, rows * corners)
}
