//! Sets of coordinates on the device. Building one reads back once, for its number of rows.

use candle_core::{DType, Result, Tensor};

use super::launch::{Grid, Module, Numbers, output, output_like, read_last, typed};
use super::sort::scan_into;
use crate::check;
use crate::types::coordinates::{Built, Distinct, Merged, Span};

const COORDINATES: Module = module!("coordinates");

/// A hash table over distinct coordinates: `Table` in `coordinates.cu`.
pub(crate) struct Table {
    slots: Tensor,
    coordinates: Tensor,
    steps: Numbers,
}

pub(crate) fn build(given: &Tensor, stride: &[i32], may_skip: bool) -> Result<Built<Table>> {
    let ((rows, width), device, steps) = (given.dims2()?, given.device(), Numbers::new(stride)?);
    let mask = (2 * rows).next_power_of_two() - 1;
    let slots = Tensor::zeros(mask + 1, DType::U32, device)?;
    let (inverse, flags) = (output(rows, DType::U32, device)?, output(rows, DType::U32, device)?);
    // The scan of the flags, its total, and the first invalid row, so that one copy fetches both.
    let before = Tensor::zeros(rows + 2, DType::U32, device)?;
    let invalid = before.narrow(0, rows + 1, 1)?;
    // SAFETY: the sizes are those of the tensors, and the table has a free slot to end every probe.
    unsafe {
        COORDINATES.launch(
            "insert",
            device,
            Grid::over(rows),
            &[given, &rows, &width, &steps, &may_skip, &slots, &mask, &invalid],
        )?;
        COORDINATES.launch(
            "find",
            device,
            Grid::over(rows),
            &[&slots, &mask, given, &width, given, &rows, &inverse, &flags],
        )?;
    }
    scan_into(&flags, &before)?;
    let status = read_last::<u32>(&before, 2)?;
    if status[1] != 0 {
        return Ok(Err(!status[1] as usize));
    }
    let count = status[0] as usize;
    let (first, coordinates) = (output(count, DType::U32, device)?, output((count, width), DType::I32, device)?);
    // SAFETY: the scan numbers the first rows below `count`.
    unsafe {
        COORDINATES.launch(
            "compact",
            device,
            Grid::over(mask + 1),
            &[given, &rows, &width, &before, &slots, &mask, &inverse, &first, &coordinates],
        )?;
    }
    let table = Table { slots, coordinates: coordinates.clone(), steps };
    Ok(Ok(Distinct { coordinates, table, merged: Merged { first, inverse } }))
}

impl Table {
    pub(crate) fn find(&self, queries: &Tensor) -> Result<Tensor> {
        let (Self { slots, coordinates, .. }, (count, width)) = (self, queries.dims2()?);
        let (found, mask) = (output(count, DType::U32, slots.device())?, slots.elem_count() - 1);
        // SAFETY: the slots name rows of the set, which has the queries' width.
        unsafe {
            COORDINATES.launch(
                "find",
                slots.device(),
                Grid::over(count),
                &[slots, &mask, coordinates, &width, queries, &count, &found, &None::<Tensor>],
            )?;
        }
        Ok(found)
    }

    /// The `[outputs, offsets]` table of the row at each offset from each row of `to`.
    pub(crate) fn neighbours(&self, to: &Self, offsets: &[i32]) -> Result<Tensor> {
        let (Self { slots, coordinates, steps }, (rows, width)) = (self, to.coordinates.dims2()?);
        let (device, mask, count) = (slots.device(), slots.elem_count() - 1, offsets.len() / (width - 1));
        let (offsets, table) = (Tensor::new(offsets, device)?, output((rows, count), DType::U32, device)?);
        // SAFETY: the slots name rows of this set, and both sets and the offsets have one dimension.
        unsafe {
            COORDINATES.launch(
                "neighbours",
                device,
                Grid::over(rows * count),
                &[slots, &mask, coordinates, &width, steps, &to.coordinates, &rows, &offsets, &count, &table],
            )?;
        }
        Ok(table)
    }
}

pub(crate) fn round_down(given: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let ((rows, width), out) = (given.dims2()?, output_like(given)?);
    // SAFETY: the two tensors are alike.
    unsafe {
        COORDINATES.launch(
            "round_down",
            given.device(),
            Grid::over(rows),
            &[given, &rows, &width, &Numbers::new(stride)?, &out],
        )?
    };
    Ok(out)
}

pub(crate) fn displace(given: &Tensor, offsets: &[i32], stride: &[i32], end: Option<&[i64]>) -> Result<Tensor> {
    let ((rows, width), device, count) = (given.dims2()?, given.device(), offsets.len() / stride.len());
    let (offsets, out) = (Tensor::new(offsets, device)?, output((rows * count, width), DType::I32, device)?);
    let (steps, ends) = (Numbers::new(stride)?, Numbers::new(end.unwrap_or_default())?);
    // SAFETY: `out` has a row per given row and offset.
    unsafe {
        COORDINATES.launch(
            "displace",
            device,
            Grid::over(rows * count),
            &[given, &rows, &width, &offsets, &count, &steps, &end.is_some(), &ends, &out],
        )?;
    }
    Ok(out)
}

/// `size` is the number of candidates per coordinate.
pub(crate) fn covering(
    given: &Tensor,
    offsets: &[Span],
    size: usize,
    stride: &[i32],
    end: Option<&[i64]>,
) -> Result<(Tensor, Tensor)> {
    let ((rows, width), device) = (given.dims2()?, given.device());
    let (out, numbers) = (output((rows * size, width), DType::I32, device)?, output(rows * size, DType::U32, device)?);
    let field = |field: fn(&Span) -> i64| Numbers::new(offsets.iter().map(field));
    let (firsts, steps, sizes) = (field(|span| span.first)?, field(|span| span.step)?, field(|span| span.size)?);
    let (stride, ends) = (Numbers::new(stride)?, Numbers::new(end.unwrap_or_default())?);
    // SAFETY: both results have `size` rows per given row.
    unsafe {
        COORDINATES.launch(
            "covering",
            device,
            Grid::over(rows * size),
            &[given, &rows, &width, &firsts, &steps, &sizes, &size, &stride, &end.is_some(), &ends, &out, &numbers],
        )?;
    }
    Ok((out, numbers))
}

pub(crate) fn cells(positions: &Tensor, size: &[f64], stride: &[i32]) -> Result<Tensor> {
    let ((rows, width), device, name) = (positions.dims2()?, positions.device(), typed("cells", positions.dtype()));
    let out = output((rows, width), DType::I32, device)?;
    // SAFETY: the two tensors have one shape.
    unsafe {
        COORDINATES.launch(
            &name,
            device,
            Grid::over(rows),
            &[positions, &rows, &width, &Numbers::new(size)?, &Numbers::new(stride)?, &out],
        )?
    };
    Ok(out)
}

pub(crate) fn corner_weights(positions: &Tensor, lowest: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let ((rows, width), device) = (positions.dims2()?, positions.device());
    let len = check::count("interpolate", "corners", &[rows, 1 << stride.len()])?;
    let out = output(len, DType::F64, device)?;
    // SAFETY: `lowest` has the positions' shape, and `out` a weight per corner of each.
    unsafe {
        COORDINATES.launch(
            "corner_weights",
            device,
            Grid::over(len),
            &[positions, lowest, &rows, &width, &Numbers::new(stride)?, &out],
        )?
    };
    Ok(out)
}
