//! Sets of integer coordinates: hashing them, finding rows in them, and deriving new ones.
//!
//! Coordinates are `i32 [rows, 1 + dimension]` with the batch index first. The functions that derive coordinates mark
//! a row that has none by a negative batch index, which [`CoordinateSet::from_derived`] understands.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::rows::{self, packed};
use crate::{MAX_DIMENSION, check, cpu};

/// The batch index of a derived row that is to be left out.
pub(crate) const SKIPPED: i32 = -1;
/// The batch index of a derived row that `i32` cannot hold.
pub(crate) const OUT_OF_RANGE: i32 = -2;

/// Distinct coordinates with a hash table over them.
pub struct CoordinateSet {
    pub(crate) coordinates: Tensor,
    pub(crate) stride: Vec<i32>,
    pub(crate) table: Table,
}

pub(crate) enum Table {
    Cpu(Box<cpu::coordinates::Table>),
    #[cfg(feature = "cuda")]
    Cuda(Tensor),
}

/// How the rows that a set was built from relate to its own. Both are `u32` vectors.
#[derive(Clone, Debug)]
pub struct Merged {
    /// For each row of the set, the first given row with its coordinate.
    pub first: Tensor,
    /// For each given row, its row in the set.
    pub inverse: Tensor,
}

/// A set, or the first given row that cannot be in one.
pub(crate) type Built = std::result::Result<(CoordinateSet, Merged), usize>;

impl CoordinateSet {
    /// The distinct rows of `coordinates`, in order of first occurrence. A stride of 0 allows only 0.
    pub fn new(op: &str, coordinates: &Tensor, stride: &[i32]) -> Result<(Self, Merged)> {
        Self::build(op, coordinates, stride, false)?.or_else(|row| {
            let values = packed(coordinates)?.get(row)?.to_vec1::<i32>()?;
            if values[0] < 0 {
                bail!("{op}: row {row} is {values:?}, but a batch index must not be negative")
            }
            bail!("{op}: row {row} is {values:?}, which is not a multiple of the tensor stride {stride:?}")
        })
    }

    /// Like [`new`](Self::new), for the result of a function of this module.
    pub fn from_derived(op: &str, coordinates: &Tensor, stride: &[i32]) -> Result<(Self, Merged)> {
        Self::build(op, coordinates, stride, true)?.or_else(|_| bail!("{op}: a coordinate leaves the range of i32"))
    }

    fn build(op: &str, coordinates: &Tensor, stride: &[i32], may_skip: bool) -> Result<Built> {
        let coordinates = checked(op, coordinates, stride)?;
        on_device!(coordinates.device(), coordinates::build(&coordinates, stride, may_skip))
    }

    /// The coordinates, one per row.
    pub fn coordinates(&self) -> &Tensor {
        &self.coordinates
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.coordinates.dims()[0]
    }

    /// The number that every coordinate is a multiple of, per axis.
    pub fn stride(&self) -> &[i32] {
        &self.stride
    }

    /// The device that holds the set.
    pub fn device(&self) -> &Device {
        self.coordinates.device()
    }

    /// The row of each query, or [`MISSING`](crate::MISSING).
    pub fn find(&self, queries: &Tensor) -> Result<Tensor> {
        check::device("find", "the queries", queries, self.device())?;
        let queries = checked("find", queries, &self.stride)?;
        match &self.table {
            Table::Cpu(table) => table.find(&queries),
            #[cfg(feature = "cuda")]
            Table::Cuda(table) => crate::cuda::coordinates::find(self, table, &queries),
        }
    }
}

fn checked(op: &str, coordinates: &Tensor, stride: &[i32]) -> Result<Tensor> {
    check::dtype(op, "the coordinates", coordinates, DType::I32)?;
    checked_rows(op, "the coordinates", coordinates, stride)
}

fn checked_rows(op: &str, name: &str, tensor: &Tensor, stride: &[i32]) -> Result<Tensor> {
    let (rows, columns) = check::matrix(op, name, tensor)?;
    let dimension = stride.len();
    if !(1..=MAX_DIMENSION).contains(&dimension) || stride.iter().any(|&step| step < 0) {
        bail!("{op}: the tensor stride {stride:?} must have 1 to {MAX_DIMENSION} axes and not be negative")
    }
    if columns != 1 + dimension {
        bail!("{op}: {name} need a batch index and {dimension} axes, but have {columns} columns")
    }
    check::count(op, "rows", &[rows])?;
    packed(tensor)
}

/// Rounds each coordinate down to a multiple of `stride`, or to 0 where that is 0.
pub fn round_down(coordinates: &Tensor, stride: &[i32]) -> Result<Tensor> {
    on_device!(coordinates.device(), coordinates::round_down(&checked("stride", coordinates, stride)?, stride))
}

/// Each coordinate plus each offset, the offset varying fastest.
///
/// Only multiples of `stride` are kept, and with an `end` only those from 0 up to but without it.
pub fn displace(coordinates: &Tensor, offsets: &[i32], stride: &[i32], end: Option<&[i64]>) -> Result<Tensor> {
    let coordinates = checked("expand", coordinates, stride)?;
    if stride.contains(&0) || end.is_some_and(|end| end.len() != stride.len()) {
        bail!("expand: the tensor stride {stride:?} must be positive and match the bounds {end:?}")
    }
    check::count("expand", "candidate rows", &[coordinates.dim(0)?, offsets.len() / stride.len()])?;
    on_device!(coordinates.device(), coordinates::displace(&coordinates, offsets, stride, end))
}

/// The batch index of each row as `u32`; the mark of a row without coordinates is above `i32::MAX`.
pub fn batch_indices(coordinates: &Tensor) -> Result<Tensor> {
    rows::cast(&coordinates.narrow(1, 0, 1)?, DType::I64)
        .and_then(|column| on_device!(column.device(), rows::truncate(&column.flatten_all()?)))
}

/// The first derived row that has no coordinates.
pub fn first_marked(coordinates: &Tensor) -> Result<Option<usize>> {
    let marked = rows::positions_of(&batch_indices(coordinates)?, |batch| batch.gt(i32::MAX as u32))?;
    if marked.elem_count() == 0 { Ok(None) } else { Ok(Some(marked.get(0)?.to_scalar::<u32>()? as usize)) }
}

/// `floor(position / size) * stride` per axis, dividing in the positions' type. The batch index comes first.
pub fn cells(op: &str, positions: &Tensor, size: &[f64], stride: &[i32]) -> Result<Tensor> {
    let positions = checked_positions(op, positions, stride)?;
    if size.len() != stride.len() {
        bail!("{op}: there are {} voxel sizes for {} axes", size.len(), stride.len())
    }
    let cells = on_device!(positions.device(), coordinates::cells(&positions, size, stride))?;
    if let Some(row) = first_marked(&cells)? {
        let values = positions.get(row)?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        bail!(
            "{op}: row {row} is {values:?}; the batch index must be a whole number from 0, \
             and the voxel finite and within the range of i32"
        )
    }
    Ok(cells)
}

/// The `2^dimension` multiples of `stride` around each position, the first axis varying fastest, and their
/// multilinear weights as `f64`.
pub fn corners(op: &str, positions: &Tensor, stride: &[i32]) -> Result<(Tensor, Tensor)> {
    let size: Vec<_> = stride.iter().map(|&step| f64::from(step)).collect();
    let lowest = cells(op, positions, &size, stride)?;
    check::count(op, "corners", &[lowest.dim(0)?, 1 << stride.len()])?;
    let corner = |bits: usize| stride.iter().enumerate().map(move |(axis, &step)| step * (bits >> axis & 1) as i32);
    let offsets: Vec<_> = (0..1 << stride.len()).flat_map(corner).collect();
    let positions = rows::cast(positions, DType::F64)?;
    let weights = on_device!(positions.device(), coordinates::corner_weights(&positions, &lowest, stride))?;
    Ok((displace(&lowest, &offsets, stride, None)?, weights))
}

fn checked_positions(op: &str, positions: &Tensor, stride: &[i32]) -> Result<Tensor> {
    if !matches!(positions.dtype(), DType::F32 | DType::F64) {
        bail!("{op}: positions must be f32 or f64, not {}", positions.dtype().as_str())
    }
    if stride.contains(&0) {
        bail!("{op}: a globally pooled tensor has no voxels")
    }
    checked_rows(op, "the positions", positions, stride)
}
