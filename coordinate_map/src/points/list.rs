//! Neighbour lists.

use std::collections::TryReserveError;
use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::{check, rows};

use crate::Cached;

/// For each of some rows, a list of point indices. Each entry is an *edge*.
///
/// A list is copied and checked when it is made, and keeps its inverse once that is computed. A clone shares both.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::NeighborList;
/// let index = Tensor::new(&[2u32, 0, 2], &Device::Cpu)?;
/// let list = NeighborList::new(&index, &Tensor::new(&[0u32, 2, 3], &Device::Cpu)?, 3)?;
/// assert_eq!(list.to_rows()?, [vec![2, 0], vec![2]]);
/// assert_eq!(list.inverse()?.to_rows()?, [vec![0], vec![], vec![0, 1]]);
/// assert_eq!(list.invert_attribute_slice(&[-1i8, -2, -3], 1)?, [-2, -1, -3]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct NeighborList(Arc<State>);

struct State {
    lists: RowLists,
    inverse: Cached<NeighborList>,
    /// For each edge of the inverse, its place in this list.
    origins: Cached<Tensor>,
}

impl NeighborList {
    /// Row `i` is `index[row_splits[i]..row_splits[i + 1]]`, and names points below `num_points`.
    ///
    /// Both are `u8`, `u32`, `i32` or `i64`. A row need not be sorted and may repeat a point.
    pub fn new(index: &Tensor, row_splits: &Tensor, num_points: usize) -> Result<Self> {
        const OP: &str = "NeighborList";
        check::count(OP, "points", &[num_points])?;
        check::device(OP, "the row splits", row_splits, index.device())?;
        let index = values::indices(OP, "the neighbour index", index, num_points)?;
        let row_splits = values::row_splits(OP, "the row splits", row_splits, index.elem_count())?;
        check::count(OP, "rows", &[row_splits.elem_count()])?;
        Ok(Self::trusted(RowLists::new(&row_splits, &index, num_points)?))
    }

    /// The list with these rows.
    pub fn from_rows(rows: &[impl AsRef<[u32]>], num_points: usize, device: &Device) -> Result<Self> {
        let edges = rows.iter().fold(0usize, |edges, row| edges.saturating_add(row.as_ref().len()));
        let mut index = reserve::<u32>("NeighborList", check::count("NeighborList", "edges", &[edges])?)?;
        let mut row_splits = reserve("NeighborList", rows.len().saturating_add(1))?;
        row_splits.push(0);
        for row in rows {
            index.extend(row.as_ref());
            row_splits.push(index.len() as i64);
        }
        Self::new(
            &Tensor::from_vec(index, edges, device)?,
            &Tensor::from_vec(row_splits, rows.len() + 1, device)?,
            num_points,
        )
    }

    /// Wraps lists that a kernel made.
    pub(super) fn trusted(lists: RowLists) -> Self {
        Self(Arc::new(State { lists, inverse: Cached::default(), origins: Cached::default() }))
    }

    /// The point of each edge, as `u32`. This is the list's own memory; [`to_tensors`](Self::to_tensors) copies it.
    pub fn index(&self) -> &Tensor {
        self.0.lists.index()
    }

    /// Where each row starts and where the last one ends, as `u32`.
    pub fn row_splits(&self) -> &Tensor {
        self.0.lists.splits()
    }

    /// The number of rows.
    pub fn num_rows(&self) -> usize {
        self.0.lists.lists()
    }

    /// The number of points that the rows can name.
    pub fn num_points(&self) -> usize {
        self.0.lists.sources()
    }

    /// The number of edges in all rows.
    pub fn num_edges(&self) -> usize {
        self.index().elem_count()
    }

    /// The device that holds the list.
    pub fn device(&self) -> &Device {
        self.0.lists.device()
    }

    /// Copies of the index as `index_dtype` (`i32`, `u32` or `i64`) and the row splits as `i64`, as Open3D has them.
    pub fn to_tensors(&self, index_dtype: DType) -> Result<(Tensor, Tensor)> {
        match index_dtype {
            DType::I32 if self.num_points() <= 1 << 31 => {}
            DType::U32 | DType::I64 => {}
            other => bail!("NeighborList: {} cannot index {} points", other.as_str(), self.num_points()),
        }
        Ok((values::copy_as(self.index(), index_dtype)?, rows::cast(self.row_splits(), DType::I64)?))
    }

    /// The rows, on the host.
    pub fn to_rows(&self) -> Result<Vec<Vec<u32>>> {
        const OP: &str = "to_rows";
        // Anyone can write to the splits that `row_splits` shows.
        let splits = values::row_splits(OP, "the row splits", self.row_splits(), self.num_edges())?;
        let mut rows = reserve(OP, self.num_rows())?;
        let mut copy_rows = |splits: &[u32], index: &[u32]| {
            splits.windows(2).try_for_each(|ends| {
                let (entries, mut row) = (&index[ends[0] as usize..ends[1] as usize], Vec::new());
                row.try_reserve_exact(entries.len())?;
                row.extend_from_slice(entries);
                rows.push(row);
                Ok::<_, TryReserveError>(())
            })
        };
        if lists::on_host(&splits, |splits| lists::on_host(self.index(), |index| copy_rows(splits, index)))??.is_err() {
            // The message needs memory too.
            drop(rows);
            bail!("{OP}: out of memory for {} edges", self.num_edges())
        }
        Ok(rows)
    }

    /// For each point, the rows that name it, ascending. Repeated edges stay repeated, in their order.
    #[doc(alias = "invert_neighbors_list")]
    pub fn inverse(&self) -> Result<&Self> {
        self.0.inverse.get(|| Ok(Self::trusted(lists::invert(&self.0.lists, false)?.0)))
    }

    /// `[edges, ...]` attributes of any type, in the order of the edges of the [`inverse`](Self::inverse).
    pub fn invert_attributes(&self, attributes: &Tensor) -> Result<Tensor> {
        const OP: &str = "invert_neighbors_list";
        values::constant(OP, "the attributes", attributes)?;
        check::device(OP, "the attributes", attributes, self.device())?;
        if attributes.dims().first() != Some(&self.num_edges()) {
            bail!(
                "{OP}: there are {} edges, but the attributes have the shape {:?}",
                self.num_edges(),
                attributes.dims()
            )
        }
        rows::gather(attributes, self.origins()?)
    }

    /// [`invert_attributes`](Self::invert_attributes) for `width` values per edge of a type that candle lacks.
    pub fn invert_attribute_slice<T: Clone>(&self, attributes: &[T], width: usize) -> Result<Vec<T>> {
        if self.num_edges().checked_mul(width) != Some(attributes.len()) {
            let (edges, len) = (self.num_edges(), attributes.len());
            bail!("invert_neighbors_list: there are {edges} edges with {width} attributes each, but {len} values")
        }
        let mut inverted = reserve("invert_neighbors_list", attributes.len())?;
        lists::on_host(self.origins()?, |origins| {
            origins.iter().for_each(|&edge| inverted.extend_from_slice(&attributes[edge as usize * width..][..width]));
        })?;
        Ok(inverted)
    }

    #[doc(hidden)]
    pub fn lists(&self) -> &RowLists {
        &self.0.lists
    }

    /// One pass gives the inverse too, so ask for this first if both are needed.
    #[doc(hidden)]
    pub fn origins(&self) -> Result<&Tensor> {
        self.0.origins.get(|| {
            let (inverse, origins) = lists::invert(&self.0.lists, true)?;
            self.0.inverse.get(|| Ok(Self::trusted(inverse)))?;
            origins.ok_or_else(|| candle_core::Error::msg("invert_neighbors_list: the kernel gave no origins"))
        })
    }
}

/// An empty vector with room for `len` elements.
fn reserve<T>(op: &str, len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    match elements.try_reserve_exact(len) {
        Ok(()) => Ok(elements),
        Err(_) => bail!("{op}: out of memory for {} MiB in one piece", len.saturating_mul(size_of::<T>()) >> 20),
    }
}

impl fmt::Debug for NeighborList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NeighborList({} edges, {} rows, {} points)", self.num_edges(), self.num_rows(), self.num_points())
    }
}
