//! Open3D's spatial hash table.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::check;
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::{values, voxels};

use super::{NeighborList, Neighbors, Points, SearchConfig, fixed_radius_search};

/// How many buckets a [`SpatialHashTable`] gives each batch item.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HashTableConfig {
    /// The buckets per point; 1/64 by default. An item has at least one.
    pub size_factor: f64,
    /// The most buckets of an item; 2^25 by default.
    pub max_size: usize,
}

impl Default for HashTableConfig {
    fn default() -> Self {
        Self { size_factor: 1.0 / 64.0, max_size: 1 << 25 }
    }
}

impl HashTableConfig {
    /// Sets the buckets per point.
    pub fn size_factor(self, size_factor: f64) -> Self {
        Self { size_factor, ..self }
    }

    /// Sets the most buckets of an item.
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }
}

/// Points in buckets by the hash of their cell, two radii wide, laid out as Open3D does.
///
/// The table is for code that reads that layout. No search needs one: they all use the k-d tree of their [`Points`].
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let points = Points::new(&Tensor::new(&[[0.1f32, 0., 0.], [0.2, 0., 0.]], &Device::Cpu)?)?;
/// let table = SpatialHashTable::new(&points, 0.5, &HashTableConfig::default().size_factor(1.0))?;
/// assert_eq!(table.buckets().to_rows()?, [vec![0, 1], vec![]]);
/// assert!(table.fixed_radius_search(&points, &points, 0.25, &SearchConfig::default()).is_err());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpatialHashTable {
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
        values::length(OP, "the radius", radius, points.dtype())?;
        if !(size_factor > 0.0 && size_factor.is_finite() && max_size > 0) {
            bail!("{OP}: the size factor {size_factor} and the maximum size {max_size} must be positive and finite")
        }
        let (mut bucket_splits, mut total) = (vec![0], 0usize);
        for item in points.row_splits().windows(2) {
            let size = ((size_factor * (item[1] - item[0]) as f64) as usize).clamp(1, max_size);
            total = check::count(OP, "buckets", &[total.saturating_add(size)])?;
            bucket_splits.push(total);
        }
        let axis = voxels::Axis::endless(OP, 2.0 * radius, points.dtype())?;
        let cells = voxels::cells(OP, points.positions(), points.row_splits(), &[axis; 3])?;
        let splits = Tensor::from_iter(bucket_splits.iter().map(|&split| split as u32), points.device())?;
        let buckets = NeighborList::trusted(RowLists::group(&voxels::buckets(&cells, &splits)?, total)?);
        Ok(Self { points: points.clone(), radius, buckets, bucket_splits })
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

    /// [`fixed_radius_search`], or an error if the table was built for other points or another radius.
    pub fn fixed_radius_search(
        &self,
        points: &Points,
        queries: &Points,
        radius: f64,
        config: &SearchConfig,
    ) -> Result<Neighbors> {
        if !self.points.same_as(points)? {
            bail!(
                "fixed_radius_search: the table was built for other points, {:?}, than these, {points:?}",
                self.points
            )
        }
        if values::rounded(radius, points.dtype()) != values::rounded(self.radius, points.dtype()) {
            bail!("fixed_radius_search: the table was built for the radius {}, not {radius}", self.radius)
        }
        fixed_radius_search(&self.points, queries, radius, config)
    }
}
