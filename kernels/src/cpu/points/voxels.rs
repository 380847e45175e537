//! Points in the cells of a grid.

use candle_core::{Result, Tensor, WithDType};
use rayon::prelude::*;

use super::scalar::Scalar;
use crate::MISSING;
use crate::cpu::memory::{fill_elements, fill_rows, read, tensor};
use crate::cpu::rows::vector;
use crate::types::coordinates::{OUT_OF_RANGE, SKIPPED};
use crate::types::points::search::Metric;
use crate::types::points::voxels::{Axis, Corners};

pub(crate) fn cells(positions: &Tensor, items: &[u32], axes: &[Axis]) -> Result<Tensor> {
    with_real!(positions.dtype(), R => cells_as::<R>(positions, items, axes))
}

fn cells_as<R: Scalar>(positions: &Tensor, items: &[u32], axes: &[Axis]) -> Result<Tensor> {
    let (rows, positions) = (positions.dim(0)?, &*read::<R>(positions)?);
    let cells = fill_rows(
        rows,
        1 + axes.len(),
        #[inline(always)]
        |row, out: &mut [i32]| {
            let (mut kept, mut fits) = (true, true);
            for ((out, &value), axis) in out[1..].iter_mut().zip(&positions[row * axes.len()..]).zip(axes) {
                let cell = ((value - R::of(axis.origin)) * R::of(axis.per_unit)).floor().to_f64();
                kept &=
                    (axis.low..=axis.high).contains(&value.to_f64()) && (cell < axis.cells || axis.cells.is_infinite());
                *out = cell as i32;
                fits &= f64::from(*out) == cell;
            }
            out[0] = match (kept, fits) {
                (false, _) => SKIPPED,
                (true, false) => OUT_OF_RANGE,
                (true, true) => items[1..].partition_point(|&end| end as usize <= row) as i32,
            };
        },
    )?;
    tensor(cells, (rows, 1 + axes.len()))
}

/// The rows of an `i32` matrix in ascending order of `columns`, the first of which counts most.
pub(crate) fn sort_rows(matrix: &Tensor, columns: &[usize]) -> Result<Tensor> {
    let ((rows, width), matrix) = (matrix.dims2()?, &*read::<i32>(matrix)?);
    let mut order: Vec<_> = (0..rows as u32).collect();
    // Three columns and a row's present place make one integer, and the place makes each pass stable.
    for columns in columns.rchunks(3) {
        let mut keys = fill_elements(rows, |places, out: &mut [u128]| {
            for (place, out) in places.zip(out) {
                let values = columns.iter().map(|column| matrix[order[place] as usize * width + column]);
                *out = values.fold(0, |key, value| (key | u128::from(value.abs_diff(i32::MIN))) << 32) | place as u128;
            }
        })?;
        keys.par_sort_unstable();
        order = keys.iter().map(|&key| order[key as u32 as usize]).collect();
    }
    vector(order)
}

/// `table[index]`, or `MISSING` beyond the table.
pub(crate) fn look_up(table: &Tensor, index: &Tensor) -> Result<Tensor> {
    let (table, index) = (&*read::<u32>(table)?, &*read::<u32>(index)?);
    vector(fill_elements(index.len(), |range, out| {
        out.iter_mut().zip(&index[range]).for_each(|(out, &at)| *out = *table.get(at as usize).unwrap_or(&MISSING));
    })?)
}

pub(crate) fn centres(positions: &Tensor, cells: &Tensor, size: f64) -> Result<(Tensor, Tensor)> {
    let (rows, cells) = (cells.dim(0)?, &*read::<i32>(cells)?);
    with_real!(positions.dtype(), R => {
        let (positions, size) = (&*read::<R>(positions)?, R::of(size));
        let centres = fill_rows(rows, 3, |row, out: &mut [R]| {
            out.iter_mut().zip(&cells[row * 4 + 1..]).for_each(|(out, &cell)| *out = cell as R * size + size / 2.0);
        })?;
        let closeness = fill_rows(rows, 1, |row, out: &mut [R]| {
            out[0] = -Metric::L2.measure([0, 1, 2].map(|axis| positions[row * 3 + axis] - centres[row * 3 + axis]));
        })?;
        Ok((tensor(centres, (rows, 3))?, tensor(closeness, (rows, 1))?))
    })
}

pub(crate) fn corners(coordinates: &Tensor, resolution: usize) -> Result<Corners> {
    with_real!(coordinates.dtype(), R => corners_as::<R>(coordinates, resolution))
}

fn corners_as<R: Scalar>(coordinates: &Tensor, resolution: usize) -> Result<Corners> {
    let ((items, _, samples), coordinates) = (coordinates.dims3()?, &*read::<R>(coordinates)?);
    let corners = fill_rows(items * samples, 8, |row, out: &mut [(usize, R)]| {
        let axes = [0, 1, 2].map(|axis| coordinates[(row / samples * 3 + axis) * samples + row % samples]);
        for (corner, out) in out.iter_mut().enumerate() {
            *out = axes.iter().zip([4, 2, 1]).fold((0, R::one()), |(place, weight), (&value, bit)| {
                let (low, fraction) = (place * resolution + value.to_index() as usize, value - value.floor());
                match corner & bit {
                    0 => (low, weight * (R::one() - fraction)),
                    _ => (low + usize::from(fraction > R::zero()), weight * fraction),
                }
            });
        }
    })?;
    fn field<T: WithDType + Default>(shape: [usize; 3], value: impl Fn(usize) -> T + Sync) -> Result<Tensor> {
        tensor(fill_rows(shape.iter().product(), 1, |at, out| out[0] = value(at))?, &shape)
    }
    let shape = [items, samples, 8];
    Ok(Corners {
        places: field(shape, |at| corners[at].0 as i32)?,
        rows: field(shape, |at| (at / (8 * samples) * resolution.pow(3) + corners[at].0) as u32)?,
        weights: field(shape, |at| corners[at].1)?,
    })
}
