//! Open3D's spatial hash table.

use std::fmt;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::hash_table::HashTable;
use candle_minkowski_kernels::points::{lists, values};
use candle_minkowski_kernels::{check, rows};

use super::search::probe;
use super::{NeighborList, Neighbors, Points, SearchConfig};

/// How many buckets a [`SpatialHashTable`] gives each batch item.
#[derive(Clone, Copy, Debug)]
pub struct HashTableConfig {
    size_factor: f64,
    max_size: usize,
}

impl Default for HashTableConfig {
    fn default() -> Self {
        Self { size_factor: 1.0 / 64.0, max_size: 1 << 25 }
    }
}

impl HashTableConfig {
    /// Sets the buckets per point; 1/64 by default. An item has at least one.
    pub fn size_factor(self, size_factor: f64) -> Self {
        Self { size_factor, ..self }
    }

    /// Sets the most buckets of an item; 2^25 by default.
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }
}

/// Points in buckets by the hash of their cell, two radii wide, laid out as Open3D does.
///
/// Its search finds exactly what [`fixed_radius_search`](super::fixed_radius_search) finds in the k-d tree.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let points = Points::new(&Tensor::new(&[[0.1f32, 0., 0.], [0.2, 0., 0.]], &Device::Cpu)?)?;
/// let table = SpatialHashTable::new(&points, 0.5, &HashTableConfig::default().size_factor(1.0))?;
/// assert_eq!(table.buckets().to_rows()?, [vec![0, 1], vec![]]);
/// let found = table.fixed_radius_search(&points, &points, 0.5, &SearchConfig::default())?;
/// assert_eq!(found.list.to_rows()?, [[0, 1], [0, 1]]);
/// assert!(table.fixed_radius_search(&points, &points, 0.25, &SearchConfig::default()).is_err());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct SpatialHashTable {
    table: Arc<HashTable>,
    points: Points,
    radius: f64,
    buckets: NeighborList,
    bucket_splits: Vec<usize>,
}

impl SpatialHashTable {
    /// The table of `points` for searches with `radius`.
    #[doc(alias = "build_spatial_hash_table")]
    pub fn new(points: &Points, radius: f64, config: &HashTableConfig) -> Result<Self> {
        const OP: &str = "build_spatial_hash_table";
        let HashTableConfig { size_factor, max_size } = *config;
        if !(size_factor > 0.0 && size_factor.is_finite() && max_size > 0) {
            bail!("{OP}: the size factor {size_factor} and the maximum size {max_size} must be positive and finite")
        }
        let size = |item: &[usize]| ((size_factor * (item[1] - item[0]) as f64) as usize).clamp(1, max_size);
        Self::with_sizes(OP, points, radius, &points.row_splits().windows(2).map(size).collect::<Vec<_>>())
    }

    /// The table that Open3D's `hash_table_index`, `hash_table_cell_splits` and `hash_table_splits` describe.
    ///
    /// They are integer vectors on any device, and a bucket's points may be in any order. It is an error unless every
    /// point is in its own bucket for `radius`, once, and in no other.
    pub fn from_tensors(
        points: &Points,
        radius: f64,
        index: &Tensor,
        cell_splits: &Tensor,
        splits: &Tensor,
    ) -> Result<Self> {
        const OP: &str = "SpatialHashTable";
        let on_host = |tensor| rows::transfer(tensor, &Device::Cpu);
        check::shape(OP, "hash_table_index", index, &[points.len()])?;
        check::shape(OP, "hash_table_splits", splits, &[points.batch_size() + 1])?;
        let index = values::indices(OP, "hash_table_index", &on_host(index)?, points.len())?;
        let cell_splits = values::row_splits(OP, "hash_table_cell_splits", &on_host(cell_splits)?, points.len())?;
        let given = RowLists::new(&cell_splits, &index, points.len())?;
        let splits = values::row_splits(OP, "hash_table_splits", &on_host(splits)?, given.lists())?.to_vec1::<u32>()?;
        let sizes: Vec<_> = splits.windows(2).map(|item| (item[1] - item[0]) as usize).collect();
        let table = Self::with_sizes(OP, points, radius, &sizes)?;

        let right = lists::invert(table.buckets.lists(), false)?.0.index().to_vec1::<u32>()?;
        let mut seen = vec![false; points.len()];
        for (point, bucket) in index.to_vec1::<u32>()?.into_iter().zip(given.owners()?.to_vec1::<u32>()?) {
            if std::mem::replace(&mut seen[point as usize], true) {
                bail!("{OP}: hash_table_index has point {point} twice")
            }
            if bucket != right[point as usize] {
                bail!(
                    "{OP}: point {point} is in bucket {bucket}, not {}, so the table was built for other points or \
                     another radius than {radius}",
                    right[point as usize]
                )
            }
        }
        Ok(table)
    }

    fn with_sizes(op: &str, points: &Points, radius: f64, sizes: &[usize]) -> Result<Self> {
        let (table, buckets) = HashTable::new(op, &points.cloud, radius, sizes)?;
        let mut bucket_splits = vec![0];
        sizes.iter().enumerate().for_each(|(item, size)| bucket_splits.push(bucket_splits[item] + size));
        let (table, buckets) = (Arc::new(table), NeighborList::trusted(buckets));
        Ok(Self { table, points: points.clone(), radius, buckets, bucket_splits })
    }

    /// The points of each bucket, ascending: Open3D's `hash_table_index` and `hash_table_cell_splits`.
    pub fn buckets(&self) -> &NeighborList {
        &self.buckets
    }

    /// Where each batch item's buckets start, and where the last one's end: Open3D's `hash_table_splits`.
    pub fn bucket_splits(&self) -> &[usize] {
        &self.bucket_splits
    }

    /// The radius that the table was built for.
    pub fn radius(&self) -> f64 {
        self.radius
    }

    /// [`fixed_radius_search`](super::fixed_radius_search) by probing the buckets around each query.
    ///
    /// It is an error if the table was built for other points or another radius.
    pub fn fixed_radius_search(
        &self,
        points: &Points,
        queries: &Points,
        radius: f64,
        config: &SearchConfig,
    ) -> Result<Neighbors> {
        const OP: &str = "fixed_radius_search";
        if !self.points.same_as(points)? {
            bail!("{OP}: the table was built for other points, {:?}, than these, {points:?}", self.points)
        }
        if values::rounded(radius, points.dtype()) != values::rounded(self.radius, points.dtype()) {
            bail!("{OP}: the table was built for the radius {}, not {radius}", self.radius)
        }
        probe(OP, &self.table, &self.points, queries, radius, config)
    }
}

impl fmt::Debug for SpatialHashTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SpatialHashTable({:?}, radius {}, {} buckets)", self.points, self.radius, self.buckets.num_rows())
    }
}
