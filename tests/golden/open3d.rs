//! Each op of the Open3D cases, through the public API. Our documented orders are the stored ones, so nothing is sorted.

use std::path::Path;

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_minkowski::nn::Activation;
use candle_minkowski::points::nn::*;
use candle_minkowski::points::*;
use candle_nn::VarBuilder;
use serde_json::Value;

use crate::common::values;
use crate::open3d_case::{Case, compare, widened};

const NEIGHBORS: [&str; 2] = ["neighbors_index", "neighbors_row_splits"];
const METRICS: [(&str, Metric); 3] = [("L1", Metric::L1), ("L2", Metric::L2), ("Linf", Metric::Linf)];

pub fn run(description: &Value, folder: &Path, device: &Device) -> Option<Result<()>> {
    let op = description["op"].as_str()?;
    let compute: fn(&mut Case, &str) -> Result<()> = match op {
        "reduce_subarrays_sum" => sums,
        "invert_neighbors_list" => invert,
        "build_spatial_hash_table" => hash_table,
        "fixed_radius_search" | "radius_search" | "knn_search" => search,
        "voxel_pooling" => pooling,
        "voxelize" => voxels,
        "trilinear_devoxelize" => devoxelize,
        "continuous_conv" | "continuous_conv_transpose" | "sparse_conv" | "sparse_conv_transpose" => convolution,
        "layer_ContinuousConv" => continuous_layer,
        "layer_SparseConv" | "layer_SparseConvTranspose" => lattice_layer,
        _ => return None,
    };
    Some(
        Case::open(description, folder, device)
            .and_then(|mut case| compute(&mut case, op).and_then(|()| case.verify())),
    )
}

fn sums(case: &mut Case, _: &str) -> Result<()> {
    case.put("sums", reduce_subarrays_sum(case.input("values"), case.input("row_splits"))?);
    Ok(())
}

fn invert(case: &mut Case, _: &str) -> Result<()> {
    let list = case.list("inp_neighbors", case.number("num_points") as usize)?;
    case.put_list(NEIGHBORS, list.inverse()?, DType::I32)?;
    let Some(attributes) = case.optional("inp_neighbors_attributes") else { return Ok(()) };
    let inverted = match case.signed_bytes.get("in.inp_neighbors_attributes") {
        Some(bytes) => {
            widened(&list.invert_attribute_slice(bytes, attributes.dims()[1..].iter().product())?, attributes.dims())?
        }
        None => list.invert_attributes(attributes)?,
    };
    case.put("neighbors_attributes", inverted);
    Ok(())
}

/// The table of a case, and its three `i32` tensors by name.
fn table(case: &Case, points: &Points) -> Result<(SpatialHashTable, [(&'static str, Tensor); 3])> {
    let mut config = HashTableConfig::default().size_factor(case.number("hash_table_size_factor"));
    if let Some(size) = case.attribute("max_hash_table_size").as_u64() {
        config = config.max_size(size as usize);
    }
    let table = SpatialHashTable::new(points, case.number("radius"), &config)?;
    let (index, cell_splits) = table.buckets().to_tensors(DType::I32)?;
    let cell_splits = cell_splits.to_device(&Device::Cpu)?.to_dtype(DType::I32)?;
    let splits = Tensor::from_iter(table.bucket_splits().iter().map(|&split| split as i32), &Device::Cpu)?;
    Ok((table, [("hash_table_index", index), ("hash_table_cell_splits", cell_splits), ("hash_table_splits", splits)]))
}

fn hash_table(case: &mut Case, _: &str) -> Result<()> {
    table(case, &case.points("points")?)?.1.into_iter().for_each(|(name, tensor)| case.put(name, tensor));
    Ok(())
}

fn search(case: &mut Case, op: &str) -> Result<()> {
    let (points, queries) = (case.points("points")?, case.points("queries")?);
    let distances = match (case.flag("return_distances"), case.flag("normalize_distances")) {
        (false, _) => Distances::None,
        (true, false) => Distances::Plain,
        (true, true) => Distances::Normalized,
    };
    let config = SearchConfig::default()
        .metric(case.choice("metric", &METRICS).unwrap())
        .ignore_query_point(case.flag("ignore_query_point"))
        .distances(distances);
    let found = match op {
        "radius_search" => radius_search(&points, &queries, case.input("radii"), &config)?,
        "knn_search" => knn_search(&points, &queries, case.number("k") as usize, &config)?,
        _ => {
            let (table, tensors) = table(case, &points)?;
            tensors.iter().try_for_each(|(name, tensor)| compare(name, Some(tensor), case.input(name)))?;
            let (radius, [index, cell_splits, splits]) = (table.radius(), tensors.map(|(name, _)| case.input(name)));
            let given = SpatialHashTable::from_tensors(&points, radius, index, cell_splits, splits)?;
            let probed = given.fixed_radius_search(&points, &queries, radius, &config)?;
            let walked = fixed_radius_search(&points, &queries, radius, &config)?;
            if walked.list.to_rows()? != probed.list.to_rows()? {
                bail!("the tree and the table find other neighbours")
            }
            probed
        }
    };
    found.distances.into_iter().for_each(|distances| case.put("neighbors_distance", distances));
    case.put_list(
        NEIGHBORS,
        &found.list,
        case.choice("index_dtype", &[("int32", DType::I32), ("int64", DType::I64)]).unwrap(),
    )
}

fn pooling(case: &mut Case, _: &str) -> Result<()> {
    let positions = [
        ("average", PositionMode::Average),
        ("nearest_neighbor", PositionMode::NearestNeighbor),
        ("center", PositionMode::Center),
    ];
    let features = [
        ("average", FeatureMode::Average),
        ("nearest_neighbor", FeatureMode::NearestNeighbor),
        ("max", FeatureMode::Max),
    ];
    let layer = VoxelPooling::new(
        case.choice("position_fn", &positions).unwrap(),
        case.choice("feature_fn", &features).unwrap(),
    );
    let pooled = layer.forward(case.input("features"), &case.points("positions")?, case.number("voxel_size"))?;
    case.put("pooled_positions", pooled.points.positions().clone());
    case.put("pooled_features", pooled.features);
    Ok(())
}

fn voxels(case: &mut Case, _: &str) -> Result<()> {
    let (low, high) = (values(case.input("points_range_min"))?, values(case.input("points_range_max"))?);
    let range: Vec<_> = low.into_iter().zip(high).map(|(low, high)| low..=high).collect();
    let config = VoxelizeConfig::new(&values(case.input("voxel_size"))?, &range)
        .max_points_per_voxel(case.number("max_points_per_voxel") as usize)
        .max_voxels(case.number("max_voxels") as usize);
    let voxels = voxelize(case.input("points"), &case.splits("row_splits")?, &config)?;
    case.put("voxel_coords", voxels.coordinates);
    case.put(
        "voxel_batch_splits",
        Tensor::from_iter(voxels.batch_splits.iter().map(|&split| split as i64), &Device::Cpu)?,
    );
    case.put_list(["voxel_point_indices", "voxel_point_row_splits"], &voxels.points, DType::I64)
}

fn devoxelize(case: &mut Case, _: &str) -> Result<()> {
    case.put("outputs", trilinear_devoxelize(case.input("features"), case.input("coords"))?);
    let corners = trilinear_corners(case.input("coords"), case.number("resolution") as usize)?;
    case.put("indices", corners.indices);
    case.put("weights", corners.weights);
    Ok(())
}

fn offset(case: &Case) -> Result<Option<[f64; 3]>> {
    Ok(case.optional("offset").map(values).transpose()?.map(|offset| offset.try_into().unwrap()))
}

fn sampling(case: &Case) -> Result<FilterSampling> {
    let mappings = [
        ("ball_to_cube_radial", CoordinateMapping::BallToCubeRadial),
        ("ball_to_cube_volume_preserving", CoordinateMapping::BallToCubeVolumePreserving),
        ("identity", CoordinateMapping::Identity),
    ];
    let interpolations = [
        ("linear", Interpolation::Linear),
        ("linear_border", Interpolation::LinearBorder),
        ("nearest_neighbor", Interpolation::NearestNeighbor),
    ];
    Ok(FilterSampling::default()
        .coordinate_mapping(case.choice("coordinate_mapping", &mappings).unwrap())
        .interpolation(case.choice("interpolation", &interpolations).unwrap())
        .align_corners(case.flag("align_corners"))
        .offset(offset(case)?.unwrap_or_default()))
}

fn with_importances(case: &Case, neighborhood: Neighborhood) -> Neighborhood {
    let points = case.optional("inp_importance").or(case.optional("out_importance"));
    let neighborhood = points.into_iter().fold(neighborhood, Neighborhood::point_importance);
    case.optional("neighbors_importance").into_iter().fold(neighborhood, Neighborhood::neighbor_importance)
}

fn convolution(case: &mut Case, op: &str) -> Result<()> {
    let (x, filters, transposed) = (case.input("inp_features"), case.input("filters"), op.ends_with("transpose"));
    let neighborhood = with_importances(case, Neighborhood::new(&case.list("neighbors", x.dim(0)?)?));
    let options = ConvOptions::default().normalize(case.flag("normalize"));
    let out = if op.starts_with("sparse") {
        let convolve = if transposed { sparse_conv_transpose } else { sparse_conv };
        convolve(x, filters, &neighborhood, case.input("neighbors_kernel_index"), &options)?
    } else {
        let convolve = if transposed { continuous_conv_transpose } else { continuous_conv };
        let placement =
            Placement::new(&case.points("inp_positions")?, &case.points("out_positions")?, case.input("extents"));
        convolve(x, filters, &neighborhood, &placement.sampling(sampling(case)?), &options)?
    };
    case.put("out_features", out);
    Ok(())
}

/// What all layers are made from: the kernel's shape, the activation, and the parameters under their own names.
fn layer_parts(case: &Case) -> Result<([usize; 5], Activation, VarBuilder<'static>)> {
    let named = |name: &str| Some((name.to_string(), case.optional(&name.replace('.', "_"))?.clone()));
    let parameters = ["kernel", "bias", "dense.weight"].into_iter().filter_map(named).collect();
    let activation = case.choice("activation", &[("relu", Activation::Relu)]).unwrap_or(Activation::Identity);
    Ok((
        case.input("kernel").dims5()?.into(),
        activation,
        VarBuilder::from_tensors(parameters, DType::F32, case.device),
    ))
}

fn continuous_layer(case: &mut Case, _: &str) -> Result<()> {
    let ([z, y, x, from, to], activation, vb) = layer_parts(case)?;
    let config = ContinuousConvConfig::default()
        .use_bias(case.flag("use_bias"))
        .activation(activation)
        .sampling(sampling(case)?)
        .normalize(case.flag("normalize"))
        .radius_search_metric(case.choice("radius_search_metric", &METRICS).unwrap())
        .radius_search_ignore_query_points(case.flag("radius_search_ignore_query_points"))
        .use_dense_layer_for_center(case.flag("use_dense_layer_for_center"));
    let window = case.choice("window_function", &[("poly6", WindowFunction::Poly6), ("ramp", WindowFunction::Ramp)]);
    let config = window.into_iter().fold(config, ContinuousConvConfig::window_function);
    let layer = ContinuousConv::new(from, to, [z, y, x], &config, vb)?;
    let (inputs, outputs) = (case.points("inp_positions")?, case.points("out_positions")?);
    let extents = case.optional("extents").map_or_else(|| case.number("extents").into(), Extents::from);
    let neighborhood = with_importances(case, layer.neighborhood(&inputs, &outputs, extents.clone())?);
    case.put(
        "out_features",
        layer.forward_with(case.input("inp_features"), &inputs, &outputs, extents, &neighborhood)?,
    );
    Ok(())
}

fn lattice_layer(case: &mut Case, op: &str) -> Result<()> {
    let ([side, _, _, from, to], activation, vb) = layer_parts(case)?;
    let config = SparseConvConfig::default()
        .use_bias(case.flag("use_bias"))
        .activation(activation)
        .normalize(case.flag("normalize"));
    let config = offset(case)?.into_iter().fold(config, SparseConvConfig::offset);
    let (inputs, outputs) = (&case.points("inp_positions")?, &case.points("out_positions")?);
    let (x, size) = (case.input("inp_features"), case.number("voxel_size"));
    let out = if op == "layer_SparseConv" {
        let layer = SparseConv::new(from, to, side, &config, vb)?;
        layer.forward_with(
            x,
            inputs,
            outputs,
            size,
            &with_importances(case, layer.neighborhood(inputs, outputs, size)?),
        )?
    } else {
        let layer = SparseConvTranspose::new(from, to, side, &config, vb)?;
        layer.forward_with(
            x,
            inputs,
            outputs,
            size,
            &with_importances(case, layer.neighborhood(inputs, outputs, size)?),
        )?
    };
    case.put("out_features", out);
    Ok(())
}
