//! Sets of coordinates on the device. Building some reads back once, for their numbers of rows.

use candle_core::{DType, Result, Tensor};

use super::launch::Grid;
use super::memory::{output, read_last, zeros};
use super::plan::{KEY_BITS, Plan};
use super::ptx::coordinates as kernels;
use super::sort::scan;
use crate::check;
use crate::types::coordinates::{Built, Distinct, Merged, Span};

/// Several sets, or the first given row that cannot be in one.
type AllBuilt = std::result::Result<Vec<Distinct<Table>>, usize>;

/// The axes of all strides in one launch of `round_down`.
pub(crate) const STRIDE_AXES: usize = 48;

/// A hash table over distinct coordinates: `Table` in `coordinates.cu`.
pub(crate) struct Table {
    slots: Tensor,
    coordinates: Tensor,
    steps: Vec<i64>,
}

fn widened(values: &[i32]) -> Vec<i64> {
    values.iter().copied().map(i64::from).collect()
}

pub(crate) fn build(given: &Tensor, stride: &[i32], may_skip: bool) -> Result<Built<Table>> {
    Ok(build_all(&given.unsqueeze(0)?, &[stride], stride, may_skip)?.map(|mut sets| sets.remove(0)))
}

/// The sets of the rows rounded down to each of the `strides`, or a row that leaves the range of `i32`.
pub(crate) fn coarsened(given: &Tensor, strides: &[&[i32]]) -> Result<AllBuilt> {
    build_all(&round_down_to_all(given, strides)?, strides, &vec![1; given.dim(1)? - 1], true)
}

/// A set for each matrix of `given`, whose coordinates must all be multiples of `checked_stride`.
fn build_all(given: &Tensor, strides: &[&[i32]], checked_stride: &[i32], may_skip: bool) -> Result<AllBuilt> {
    let ((sets, rows, width), device) = (given.dims3()?, given.device());
    let size = (2 * rows).next_power_of_two().max(2);
    // The slots are followed by the size of each set and the first invalid row, so that one copy fetches those.
    let (slots, mask) = (zeros(sets * size + sets + 1, DType::I64, device)?, size - 1);
    let (counts, invalid) = (slots.narrow(0, sets * size, sets)?, slots.narrow(0, sets * size + sets, 1)?);
    let (inverse, flags) = (output((sets, rows), DType::U32, device)?, output(sets * rows, DType::U32, device)?);
    let on = Grid::over(rows).times(sets).on(given);
    // SAFETY: the sizes are those of the tensors, and each table has a free slot to end every probe.
    unsafe {
        kernels::insert(on, given, rows, width, &widened(checked_stride), may_skip.into(), &slots, mask, &invalid)?;
        kernels::find_leaders(on, given, rows, width, &slots, mask, &inverse, &flags, &counts)?;
    }
    let (before, mut counts) = (scan(&flags)?, read_last::<i64>(&slots, sets + 1)?);
    if let Some(invalid) = counts.pop().filter(|&invalid| invalid != 0) {
        return Ok(Err(!invalid as usize));
    }
    let total = counts.iter().sum::<i64>() as usize;
    let (first, distinct) = (output(total, DType::U32, device)?, output((total, width), DType::I32, device)?);
    // SAFETY: the scan numbers the first rows below `total`.
    unsafe {
        kernels::compact(
            Grid::over(size).times(sets).on(given),
            given,
            rows,
            width,
            &before,
            &slots,
            mask,
            &inverse,
            &first,
            &distinct,
        )?
    };
    let mut end = 0;
    let set = |(set, (stride, count)): (usize, (&&[i32], i64))| {
        let (start, count) = (end, count as usize);
        end += count;
        let (coordinates, merged) = (
            distinct.narrow(0, start, count)?,
            Merged { first: first.narrow(0, start, count)?, inverse: inverse.get(set)? },
        );
        let table = Table {
            slots: slots.narrow(0, set * size, size)?,
            coordinates: coordinates.clone(),
            steps: widened(stride),
        };
        Ok(Distinct { coordinates, table, merged })
    };
    strides.iter().zip(counts).enumerate().map(set).collect::<Result<_>>().map(Ok)
}

impl Table {
    pub(crate) fn find(&self, queries: &Tensor) -> Result<Tensor> {
        let (Self { slots, coordinates, .. }, (count, width)) = (self, queries.dims2()?);
        let (found, mask) = (output(count, DType::U32, slots.device())?, slots.elem_count() - 1);
        // SAFETY: the slots name rows of the set, which has the queries' width.
        unsafe { kernels::find(Grid::over(count).on(slots), slots, mask, coordinates, width, queries, count, &found)? };
        Ok(found)
    }

    /// The row at each of the row-major `offsets` from each row of `to`.
    pub(crate) fn neighbours(&self, to: &Self, offsets: &[i32]) -> Result<Plan> {
        let (Self { slots, coordinates, steps }, (rows, width)) = (self, to.coordinates.dims2()?);
        let (device, mask, count) = (slots.device(), slots.elem_count() - 1, offsets.len() / (width - 1));
        let by_axis = (0..width - 1).flat_map(|axis| offsets[axis..].iter().copied().step_by(width - 1));
        let (offsets, table) = (Tensor::from_iter(by_axis, device)?, output((rows, count), DType::U32, device)?);
        let keys = (count <= KEY_BITS).then(|| output(rows, DType::U32, device)).transpose()?;
        let pitch = if keys.is_some() { count.next_power_of_two() } else { count };
        let on = Grid::over(rows * pitch).on(slots);
        // SAFETY: the slots name rows of this set, and both sets and the offsets have one dimension.
        unsafe {
            kernels::neighbours(
                on,
                slots,
                mask,
                coordinates,
                width,
                steps,
                &to.coordinates,
                rows,
                &offsets,
                count,
                pitch,
                &table,
                &keys,
            )?
        };
        Plan::new(table, keys)
    }
}

pub(crate) fn round_down(given: &Tensor, stride: &[i32]) -> Result<Tensor> {
    round_down_to_all(given, &[stride])?.reshape(given.shape())
}

fn round_down_to_all(given: &Tensor, strides: &[&[i32]]) -> Result<Tensor> {
    let (rows, width) = given.dims2()?;
    let (on, out) = (
        Grid::over(rows).times(strides.len()).on(given),
        output((strides.len(), rows, width), DType::I32, given.device())?,
    );
    // SAFETY: `out` has a matrix like `given` for each stride.
    unsafe { kernels::round_down(on, given, rows, width, &widened(&strides.concat()), &out)? };
    Ok(out)
}

pub(crate) fn displace(given: &Tensor, offsets: &[i32], stride: &[i32], end: Option<&[i64]>) -> Result<Tensor> {
    let ((rows, width), device, count) = (given.dims2()?, given.device(), offsets.len() / stride.len());
    let (offsets, out) = (Tensor::new(offsets, device)?, output((rows * count, width), DType::I32, device)?);
    let (on, bounded, ends) = (Grid::over(rows * count).on(given), end.is_some().into(), end.unwrap_or_default());
    // SAFETY: `out` has a row per given row and offset.
    unsafe { kernels::displace(on, given, rows, width, &offsets, count, &widened(stride), bounded, ends, &out)? };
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
    let field = |field: fn(&Span) -> i64| Vec::from_iter(offsets.iter().map(field));
    let (firsts, steps, sizes) = (field(|span| span.first), field(|span| span.step), field(|span| span.size));
    let (on, bounded, ends) = (Grid::over(rows * size).on(given), end.is_some().into(), end.unwrap_or_default());
    // SAFETY: both results have `size` rows per given row.
    unsafe {
        kernels::covering(
            on,
            given,
            rows,
            width,
            &firsts,
            &steps,
            &sizes,
            size,
            &widened(stride),
            bounded,
            ends,
            &out,
            &numbers,
        )?
    };
    Ok((out, numbers))
}

pub(crate) fn cells(positions: &Tensor, size: &[f64], stride: &[i32]) -> Result<Tensor> {
    let (rows, width) = positions.dims2()?;
    let out = output((rows, width), DType::I32, positions.device())?;
    let kernel = if positions.dtype() == DType::F32 { kernels::cells_f32 } else { kernels::cells_f64 };
    // SAFETY: the two tensors have one shape.
    unsafe { kernel(Grid::over(rows).on(positions), positions, rows, width, size, &widened(stride), &out)? };
    Ok(out)
}

pub(crate) fn corner_weights(positions: &Tensor, lowest: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let (rows, width) = positions.dims2()?;
    let len = check::count("interpolate", "corners", &[rows, 1 << stride.len()])?;
    let out = output(len, DType::F64, positions.device())?;
    // SAFETY: `lowest` has the positions' shape, and `out` a weight per corner of each.
    unsafe {
        kernels::corner_weights(Grid::over(len).on(positions), positions, lowest, rows, width, &widened(stride), &out)?
    };
    Ok(out)
}
