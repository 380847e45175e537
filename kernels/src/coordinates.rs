//! Sets of integer coordinates: hashing them, finding rows in them, and deriving new ones.
//!
//! Coordinates are `i32 [rows, 1 + dimension]` with the batch index first. The functions that derive coordinates mark
//! a row that has none by a negative batch index, which [`CoordinateSet::from_derived`] understands.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::points::values::first_fault;
use crate::rows::{self, packed};
use crate::types::coordinates::{Built, Distinct};
pub use crate::types::coordinates::{Merged, Span};
use crate::{MAX_DIMENSION, MISSING, check, cpu};

/// Distinct coordinates with a hash table over them.
pub struct CoordinateSet {
    pub(crate) coordinates: Tensor,
    pub(crate) stride: Vec<i32>,
    pub(crate) table: Table,
}

pub(crate) enum Table {
    Cpu(Box<cpu::coordinates::Table>),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::coordinates::Table),
}

impl CoordinateSet {
    /// The distinct rows of `coordinates`, in order of first occurrence. A stride of 0 allows only 0.
    ///
    /// The set keeps a copy, so the caller may refill its buffer.
    pub fn new(op: &str, coordinates: &Tensor, stride: &[i32]) -> Result<(Self, Merged)> {
        let coordinates = &narrowed(op, coordinates)?;
        Self::build(op, coordinates, stride, false)?.map(Self::assemble(stride)).or_else(|row| {
            let values = packed(coordinates)?.get(row)?.to_vec1::<i32>()?;
            if values[0] < 0 {
                bail!("{op}: row {row} is {values:?}, but a batch index must not be negative")
            }
            bail!("{op}: row {row} is {values:?}, which is not a multiple of the tensor stride {stride:?}")
        })
    }

    /// Like [`new`](Self::new), for a tensor that nothing else will change, such as a result of this module.
    pub fn from_derived(op: &str, coordinates: &Tensor, stride: &[i32]) -> Result<(Self, Merged)> {
        Self::build(op, coordinates, stride, true)?
            .map(Self::assemble(stride))
            .or_else(|_| bail!("{op}: a coordinate leaves the range of i32"))
    }

    fn build(op: &str, coordinates: &Tensor, stride: &[i32], derived: bool) -> Result<Built<Table>> {
        fn wrap<T>(built: Built<T>, wrap: impl FnOnce(T) -> Table) -> Built<Table> {
            built.map(|Distinct { coordinates, table, merged }| Distinct { coordinates, table: wrap(table), merged })
        }
        let coordinates = checked(op, coordinates, stride)?;
        match coordinates.device() {
            Device::Cpu => Ok(wrap(cpu::coordinates::build(&coordinates, stride, derived)?, Table::Cpu)),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Ok(wrap(crate::cuda::coordinates::build(&coordinates, stride, derived)?, Table::Cuda)),
            other => Err(check::unsupported_device(other)),
        }
    }

    fn assemble(stride: &[i32]) -> impl FnOnce(Distinct<Table>) -> (Self, Merged) {
        |Distinct { coordinates, table, merged }| (Self { coordinates, stride: stride.to_vec(), table }, merged)
    }

    /// The sets of the rows rounded down to each of the positive `strides`, or `None` on a device that had better build
    /// each from the one before. A GPU reads all their sizes back at once.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn coarsened_together(&self, strides: &[Vec<i32>]) -> Result<Option<Vec<Self>>> {
        #[cfg(feature = "cuda")]
        if self.device().is_cuda() {
            use crate::cuda::coordinates::{STRIDE_AXES, coarsened};
            strides.iter().try_for_each(|stride| checked("stride", &self.coordinates, stride).map(drop))?;
            let (at_once, mut sets) =
                ((STRIDE_AXES / self.stride.len()).min(crate::MAX_ROWS / self.rows().max(1)), Vec::new());
            for strides in strides.chunks(at_once) {
                let Ok(built) = coarsened(&self.coordinates, &Vec::from_iter(strides.iter().map(Vec::as_slice)))?
                else {
                    bail!("stride: a coordinate leaves the range of i32")
                };
                sets.extend(built.into_iter().zip(strides).map(|(Distinct { coordinates, table, .. }, stride)| Self {
                    coordinates,
                    stride: stride.clone(),
                    table: Table::Cuda(table),
                }));
            }
            return Ok(Some(sets));
        }
        Ok(None)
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

    /// The row of each query, or [`MISSING`].
    pub fn find(&self, queries: &Tensor) -> Result<Tensor> {
        check::device("find", "the queries", queries, self.device())?;
        let queries = checked("find", &narrowed("find", queries)?, &self.stride)?;
        match &self.table {
            Table::Cpu(table) => table.find(&queries),
            #[cfg(feature = "cuda")]
            Table::Cuda(table) => table.find(&queries),
        }
    }

    /// Whether every one of `coordinates` is in the set.
    pub fn contains_all(&self, coordinates: &Tensor) -> Result<bool> {
        Ok(rows::positions_of(&self.find(coordinates)?, |rows| rows.eq(MISSING))?.elem_count() == 0)
    }

    /// Whether the other set has the same coordinates in the same order.
    pub fn same_rows(&self, other: &Self) -> Result<bool> {
        if self.rows() != other.rows() {
            return Ok(false);
        }
        let in_order = rows::sequence(self.rows(), 1, self.device())?;
        Ok(rows::positions_of(&self.find(&other.coordinates)?, |rows| rows.ne(&in_order))?.elem_count() == 0)
    }
}

/// A user's coordinates may be `i64`, which is what candle can compute with on a GPU.
fn narrowed(op: &str, coordinates: &Tensor) -> Result<Tensor> {
    if coordinates.dtype() != DType::I64 {
        return Ok(coordinates.clone());
    }
    match first_fault(coordinates, i32::MIN.into()..=i32::MAX.into(), false)? {
        Some((at, value)) => bail!("{op}: the coordinates must be in the range of i32, but element {at:?} is {value}"),
        None => rows::cast(coordinates, DType::I32),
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

/// How many rows [`covering`] gives per coordinate, or `None` if a step of the box does not divide its stride.
pub fn cover_size(offsets: &[Span], stride: &[i32]) -> Option<usize> {
    let reach = |(span, &stride): (&Span, &i32)| {
        let fits = span.size > 0 && span.step > 0 && stride > 0 && i64::from(stride) % span.step == 0;
        fits.then(|| span.reach(stride) as usize)
    };
    offsets.iter().zip(stride).try_fold(1usize, |size, axis| size.checked_mul(reach(axis)?))
}

/// For each coordinate, the multiples of `stride` that reach it through a box of offsets, and the number of each one's
/// offset as `u32`, ascending, the first axis varying fastest.
///
/// It is what [`displace`] keeps of the negated offsets, without a row for each offset that misses the grid.
pub fn covering(
    coordinates: &Tensor,
    offsets: &[Span],
    stride: &[i32],
    end: Option<&[i64]>,
) -> Result<(Tensor, Tensor)> {
    let coordinates = checked("expand", coordinates, stride)?;
    let matches = offsets.len() == stride.len() && end.is_none_or(|end| end.len() == stride.len());
    let Some(size) = cover_size(offsets, stride).filter(|_| matches) else {
        bail!("expand: the tensor stride {stride:?} does not suit the offsets {offsets:?} or the bounds {end:?}")
    };
    check::count("expand", "candidate rows", &[coordinates.dim(0)?, size])?;
    on_device!(coordinates.device(), coordinates::covering(&coordinates, offsets, size, stride, end))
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
