//! The three neighbour searches.

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::points::hash_table::HashTable;
use candle_minkowski_kernels::points::search::{Reach, Search};
use candle_minkowski_kernels::points::values;
use candle_minkowski_kernels::{check, rows};

use super::{Metric, NeighborList, Points};

/// The options of a search. By default: [`Metric::L2`], every point counts, and no distances.
#[derive(Clone, Copy, Debug, Default)]
pub struct SearchConfig {
    metric: Metric,
    ignore_query_point: bool,
    distances: Distances,
}

/// Which distances a search returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distances {
    /// None.
    #[default]
    None,
    /// As the metric gives them: squared for [`Metric::L2`].
    Plain,
    /// Divided by the distance of a point on the radius, so from 0 to 1.
    Normalized,
}

impl SearchConfig {
    /// Sets the measure of distance.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// Sets whether to leave out every point whose position equals the query's.
    pub fn ignore_query_point(self, ignore_query_point: bool) -> Self {
        Self { ignore_query_point, ..self }
    }

    /// Sets which distances to return.
    pub fn distances(self, distances: Distances) -> Self {
        Self { distances, ..self }
    }
}

/// What a search found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Neighbors {
    /// A row per query. Indices count from the first point of the whole batch.
    pub list: NeighborList,
    /// One per edge, in the type of the positions, if they were asked for.
    pub distances: Option<Tensor>,
}

/// For each query, the points of its batch item within `radius`, **inclusive**, by ascending index.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let points = Points::new(&Tensor::new(&[[0f32, 0., 0.], [2., 0., 0.], [3., 0., 0.]], &Device::Cpu)?)?;
/// let found = fixed_radius_search(&points, &points, 2.0, &SearchConfig::default())?;
/// assert_eq!(found.list.to_rows()?, [vec![0, 1], vec![0, 1, 2], vec![1, 2]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn fixed_radius_search(points: &Points, queries: &Points, radius: f64, config: &SearchConfig) -> Result<Neighbors> {
    const OP: &str = "fixed_radius_search";
    values::length(OP, "the radius", radius, points.dtype())?;
    search(OP, points, queries, Reach::Ball { radii: &one_radius(radius, points)?, inclusive: true }, config)
}

/// For each query, the points of its batch item within its own radius, **exclusive**, by ascending index.
///
/// `radii` has one value per query, in the type of the positions.
pub fn radius_search(points: &Points, queries: &Points, radii: &Tensor, config: &SearchConfig) -> Result<Neighbors> {
    const OP: &str = "radius_search";
    check::shape(OP, "the radii", radii, &[queries.len()])?;
    values::constant(OP, "the radii", radii)?;
    values::positive(OP, "the radii", radii)?;
    search(OP, points, queries, Reach::Ball { radii, inclusive: false }, config)
}

/// For each query, the `k` nearest points of its batch item, or all of them, by ascending distance and then index.
///
/// `ignore_query_point` applies after that choice, so a query that lies on a point gets fewer than `k`.
///
/// ```
/// # use candle_core::{Device, Tensor};
/// # use candle_minkowski_coordinate_map::points::*;
/// let points = Points::new(&Tensor::new(&[[0f32, 0., 0.], [2., 0., 0.], [3., 0., 0.]], &Device::Cpu)?)?;
/// let found = knn_search(&points, &points, 2, &SearchConfig::default().distances(Distances::Plain))?;
/// assert_eq!(found.list.to_rows()?, [[0, 1], [1, 2], [2, 1]]);
/// assert_eq!(found.distances.unwrap().to_vec1::<f32>()?, [0., 4., 0., 1., 0., 1.]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn knn_search(points: &Points, queries: &Points, k: usize, config: &SearchConfig) -> Result<Neighbors> {
    search("knn_search", points, queries, Reach::Nearest(k), config)
}

fn search(op: &str, points: &Points, queries: &Points, reach: Reach, config: &SearchConfig) -> Result<Neighbors> {
    let SearchConfig { metric, ignore_query_point, distances } = *config;
    let units = match (distances, reach) {
        (Distances::Normalized, Reach::Ball { radii, .. }) => Some(radii),
        (Distances::Normalized, Reach::Nearest(_)) => bail!("{op}: there is no radius to normalize the distances by"),
        _ => None,
    };
    let lists = points.cloud.search(op, &queries.cloud, Search { reach, metric, ignore_query_point })?;
    neighbors(points, queries, lists, units, config)
}

/// [`fixed_radius_search`] in the `table` that was built for these points and this radius.
pub(super) fn probe(
    op: &str,
    table: &HashTable,
    points: &Points,
    queries: &Points,
    radius: f64,
    config: &SearchConfig,
) -> Result<Neighbors> {
    let units = (config.distances == Distances::Normalized).then(|| one_radius(radius, points)).transpose()?;
    let lists = table.search(op, &queries.cloud, config.metric, config.ignore_query_point)?;
    neighbors(points, queries, lists, units.as_ref(), config)
}

fn one_radius(radius: f64, points: &Points) -> Result<Tensor> {
    rows::cast(&Tensor::new(&[radius], points.device())?, points.dtype())
}

/// `lists` with the distances that `config` asks for, which the radii in `units` normalize.
fn neighbors(
    points: &Points,
    queries: &Points,
    lists: RowLists,
    units: Option<&Tensor>,
    config: &SearchConfig,
) -> Result<Neighbors> {
    let measure = || points.cloud.distances(&queries.cloud, &lists, config.metric, units);
    let distances = (config.distances != Distances::None).then(measure).transpose()?;
    Ok(Neighbors { distances, list: NeighborList::trusted(lists) })
}
