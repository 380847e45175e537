//! The ops on float positions.

use candle_core::{DType, Result, Tensor};
use candle_minkowski::points::*;

use super::trial::values;
use super::{Check, Trial, exact, plain};

/// About 20 neighbours at the density of [`Trial::positions`].
const RADIUS: f64 = 2.5;

pub(super) const CHECKS: &[Check] = &[
    exact("fixed_radius_search", |t| search(t, |_, p, config| fixed_radius_search(p, p, RADIUS, config))),
    exact("radius_search", |t| {
        search(t, |t, p, config| {
            let radii = (t.constant(&[p.len()], DType::F32)? + RADIUS)?;
            radius_search(p, p, &radii, &config.metric(Metric::L1).ignore_query_point(true))
        })
    }),
    exact("knn_search", |t| search(t, |_, p, config| knn_search(p, p, 16, config))),
    exact("farthest_point_sampling", |t| {
        let samples = farthest_point_sampling(&points(t)?, 12)?;
        listed(t, &samples)
    }),
    exact("feature_knn_search", |t| {
        let splits = [0, t.voxels.min(3), t.voxels.min(200)];
        let features = t.constant(&[splits[2], 7], t.dtype)?;
        listed(t, &feature_knn_search(&features, &splits, &features, &splits, 5)?)
    }),
    exact("build_spatial_hash_table", |t| {
        let table = SpatialHashTable::new(&points(t)?, 0.5, &HashTableConfig::default().size_factor(0.3))?;
        listed(t, table.buckets())
    }),
    exact("fixed_radius_search in a table", |t| {
        search(t, |_, p, config| {
            let table = SpatialHashTable::new(p, RADIUS, &HashTableConfig::default().size_factor(1.0))?;
            table.fixed_radius_search(p, p, RADIUS, config)
        })
    }),
    exact("invert_neighbors_list", |t| {
        let (_, list) = neighbours(t)?;
        listed(t, list.inverse()?)?;
        list.invert_attributes(&t.constant(&[list.num_edges(), 3], t.dtype)?)
    }),
    exact("voxelize", |t| {
        let config = VoxelizeConfig::new(&[2.0; 3], &[-4.0..=9.0, -3.0..=3.0, 0.0..=5.0]).max_points_per_voxel(2);
        let points = points(t)?;
        let voxels = voxelize(points.positions(), points.row_splits(), &config.max_voxels(30))?;
        listed(t, &voxels.points)?;
        Ok(voxels.coordinates)
    }),
    plain("reduce_subarrays_sum", |t| {
        let (_, list) = neighbours(t)?;
        reduce_subarrays_sum(&t.variable(&[list.num_edges()], t.dtype)?, list.row_splits())
    }),
    plain("voxel_pooling average", |t| pooling(t, PositionMode::Center, FeatureMode::Average)),
    plain("voxel_pooling nearest", |t| pooling(t, PositionMode::NearestNeighbor, FeatureMode::NearestNeighbor)),
    plain("voxel_pooling max", |t| pooling(t, PositionMode::Center, FeatureMode::Max)),
    plain("trilinear_devoxelize", |t| {
        let coordinates = t.constant(&[2, 3, t.voxels], DType::F32)?.affine(2.0, 2.0)?;
        trilinear_devoxelize(&t.variable(&[2, 5, 5, 5, 5], t.dtype)?, &coordinates)
    }),
    plain("continuous_conv", |t| continuous(t, false, FilterSampling::default().align_corners(true))),
    plain("continuous_conv_transpose", |t| {
        let sampling = FilterSampling::default().coordinate_mapping(CoordinateMapping::BallToCubeVolumePreserving);
        continuous(t, true, sampling.interpolation(Interpolation::LinearBorder).offset([0.25, 0.0, -0.5]))
    }),
    plain("sparse_conv", |t| sparse(t, false)),
    plain("sparse_conv_transpose", |t| sparse(t, true)),
];

/// Three batch items. The positions are `f32` in every format, so that all find the same neighbours.
fn points(t: &mut Trial) -> Result<Points> {
    Points::batched(&t.positions()?.narrow(1, 1, 3)?, &[0, t.voxels / 4, t.voxels / 2, t.voxels])
}

fn neighbours(t: &mut Trial) -> Result<(Points, NeighborList)> {
    let points = points(t)?;
    let list = fixed_radius_search(&points, &points, RADIUS, &SearchConfig::default())?.list;
    Ok((points, list))
}

/// Records a list among the results, and returns its row splits.
fn listed(t: &mut Trial, list: &NeighborList) -> Result<Tensor> {
    t.extras.push(values(list.index())?);
    t.extras.push(values(list.row_splits())?);
    Ok(list.row_splits().clone())
}

fn search(t: &mut Trial, op: fn(&mut Trial, &Points, &SearchConfig) -> Result<Neighbors>) -> Result<Tensor> {
    let points = points(t)?;
    let found = op(t, &points, &SearchConfig::default().distances(Distances::Plain))?;
    t.extras.extend(found.distances.as_ref().map(values).transpose()?);
    listed(t, &found.list)
}

fn pooling(t: &mut Trial, position: PositionMode, feature: FeatureMode) -> Result<Tensor> {
    let config = VoxelPoolingConfig::default().position_fn(position).feature_fn(feature);
    let pooled = voxel_pooling(&t.variable(&[t.voxels, 33], t.dtype)?, &points(t)?, RADIUS, &config)?;
    t.extras.push(values(pooled.points.positions())?);
    Ok(pooled.features)
}

/// The points, their neighbours with both kinds of importance, the features and the filters.
fn operands(t: &mut Trial) -> Result<(Points, Neighborhood, Tensor, Tensor)> {
    let (points, list) = neighbours(t)?;
    let neighborhood = Neighborhood::new(&list)
        .neighbor_importance(&t.constant(&[list.num_edges()], DType::F32)?.abs()?)
        .point_importance(&t.constant(&[t.voxels], DType::F32)?);
    Ok((points, neighborhood, t.variable(&[t.voxels, 9], t.dtype)?, t.variable(&[2, 3, 4, 9, 17], t.dtype)?))
}

fn continuous(t: &mut Trial, transposed: bool, sampling: FilterSampling) -> Result<Tensor> {
    let (points, neighborhood, x, filters) = operands(t)?;
    let placement = Placement::new(&points, &points, 2.0 * RADIUS).sampling(sampling);
    let op = if transposed { continuous_conv_transpose } else { continuous_conv };
    op(&x, &filters, &neighborhood, &placement, &ConvOptions::default().normalize(true))
}

fn sparse(t: &mut Trial, transposed: bool) -> Result<Tensor> {
    let (_, neighborhood, x, filters) = operands(t)?;
    let slots = Tensor::from_iter((0..neighborhood.list().num_edges()).map(|edge| (edge * 7 % 24) as u8), t.device)?;
    let op = if transposed { sparse_conv_transpose } else { sparse_conv };
    op(&x, &filters, &neighborhood, &slots, &ConvOptions::default().normalize(true))
}
