//! Coordinates computed from coordinates or positions, row by row.

use candle_core::{Result, Tensor, WithDType};

use crate::MISSING;
use crate::cpu::memory::{fill_rows, read, tensor};
use crate::types::coordinates::{OUT_OF_RANGE, SKIPPED, Span};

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

/// `size` is the number of candidates per coordinate.
pub(crate) fn covering(
    coordinates: &Tensor,
    offsets: &[Span],
    size: usize,
    stride: &[i32],
    end: Option<&[i64]>,
) -> Result<(Tensor, Tensor)> {
    let ((rows, width), source) = (coordinates.dims2()?, &*read::<i32>(coordinates)?);
    // Each candidate's coordinates, then its offset. Axis by axis, the candidates so far are repeated per position.
    let both = fill_rows(rows, size * (width + 1), |at, out: &mut [i32]| {
        let (mut known, mut below) = (1, 1);
        out[0] = source[at * width];
        for (axis, (&span, &step)) in offsets.iter().zip(stride).enumerate() {
            let highest = i64::from(source[at * width + 1 + axis]) - span.first;
            let (past, reach) = (remainder(highest, step), span.reach(step) as usize);
            for nth in (0..reach).rev() {
                let distance = past + nth as i64 * i64::from(step);
                let (value, position) = (highest - distance, distance / span.step);
                let kept = position * span.step == distance
                    && position < span.size
                    && end.is_none_or(|end| (0..end[axis]).contains(&value));
                out.copy_within(..known * (width + 1), nth * known * (width + 1));
                for candidate in out.chunks_exact_mut(width + 1).skip(nth * known).take(known) {
                    candidate[1 + axis] = value as i32;
                    if !kept {
                        candidate[0] = SKIPPED;
                    } else if candidate[0] != SKIPPED {
                        candidate[width] += (position * below) as i32;
                        candidate[0] = if i32::try_from(value).is_ok() { candidate[0] } else { OUT_OF_RANGE };
                    }
                }
            }
            (known, below) = (known * reach, below * span.size);
        }
    })?;
    let candidate = |at: usize| &both[at * (width + 1)..][..width + 1];
    let moved = fill_rows(rows * size, width, |at, out| out.copy_from_slice(&candidate(at)[..width]))?;
    let numbers = fill_rows(rows * size, 1, |at, out| {
        out[0] = if candidate(at)[0] == SKIPPED { MISSING } else { candidate(at)[width] as u32 };
    })?;
    Ok((tensor(moved, (rows * size, width))?, tensor(numbers, rows * size)?))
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
