use candle_core::{DType, Result, Tensor, Var};
use candle_minkowski::SparseTensor;
use candle_minkowski::nn::Parameters;
use candle_minkowski::points::nn::*;
use candle_minkowski::points::*;

use crate::common::{assert_error, on_each_device, random};
use crate::{positions, random_points};

const NOT_LENGTHS: [f64; 5] = [0.0, -1.0, f64::NAN, f64::INFINITY, 1e-60];

#[test]
fn lists_are_checked_when_they_are_made() -> Result<()> {
    on_each_device(|device| {
        let list = |index: &[i64], splits: &[i64]| {
            NeighborList::new(&Tensor::new(index, device)?, &Tensor::new(splits, device)?, 4)
        };
        assert_error(list(&[0, 4], &[0, 2]), &["NeighborList", "0..4", "[1] is 4"]);
        assert_error(list(&[-1, 0], &[0, 2]), &["[0] is -1"]);
        assert_error(list(&[1 << 32], &[0, 1]), &["4294967296"]);
        assert_error(list(&[0, 1], &[1, 2]), &["start with 0, not 1"]);
        assert_error(list(&[0, 1], &[0, 1]), &["end with 2, not 1"]);
        assert_error(list(&[0, 1], &[0, 2, 1, 2]), &["never decrease", "[2] is 1"]);
        assert_error(list(&[], &[]), &["empty"]);
        let floats = Tensor::new(&[0f32, 1.], device)?;
        assert_error(NeighborList::new(&floats, &floats, 4), &["not f32"]);
        assert_error(
            reduce_subarrays_sum(&floats, &Tensor::new(&[0, 3], device)?),
            &["reduce_subarrays_sum", "end with 2, not 3"],
        );
        assert_error(list(&[0], &[0, 1])?.invert_attributes(&floats), &["1 edges", "[2]"]);
        assert_error(list(&[0], &[0, 1])?.invert_attribute_slice(&[1i8, 2, 3], 2), &["3 values"]);
        Ok(())
    })
}

#[test]
fn positions_are_checked_when_they_become_points() -> Result<()> {
    on_each_device(|device| {
        for bad in [f64::NAN, f64::NEG_INFINITY] {
            let positions = positions(&[[0.; 3], [0., 0., bad]], DType::F32, device)?;
            assert_error(Points::new(&positions), &["finite", "[1, 2]"]);
            let grid = VoxelizeConfig::new(&[1.0; 3], &vec![0.0..=1.0; 3]);
            assert_error(voxelize(&positions, &[0, 2], &grid), &["voxelize", "finite"]);
        }
        let good = random(&[4, 3], 1, DType::F32, device)?;
        for splits in [&[][..], &[1, 4], &[0, 3], &[0, 3, 2, 4], &[0, 5]] {
            assert_error(Points::batched(&good, splits), &["row splits", &format!("{splits:?}")]);
        }
        assert_error(Points::new(&good.t()?), &["[3, 4]"]);
        assert_error(Points::new(&good.to_dtype(DType::F16)?), &["not f16"]);
        assert_error(Points::new(Var::from_tensor(&good)?.as_tensor()), &["no gradient", "detach"]);
        Ok(())
    })
}

#[test]
fn searches_and_tables_check_their_arguments() -> Result<()> {
    on_each_device(|device| {
        let (points, config) = (&random_points(4, 1, DType::F32, device)?, &SearchConfig::default());
        for bad in NOT_LENGTHS {
            assert_error(
                fixed_radius_search(points, points, bad, config),
                &["fixed_radius_search", "radius", &format!("{bad:?}")],
            );
            assert_error(SpatialHashTable::new(points, bad, &HashTableConfig::default()), &["radius"]);
            assert_error(
                radius_search(points, points, &Tensor::new(&[1., 1., bad as f32, 1.], device)?, config),
                &["radii", "[2]"],
            );
        }
        assert_error(radius_search(points, points, &Tensor::new(&[1f32], device)?, config), &["[4]", "[1]"]);
        assert_error(knn_search(points, points, 0, config), &["knn_search", "at least 1"]);
        assert_error(knn_search(points, points, 1, &config.distances(Distances::Normalized)), &["no radius"]);
        assert_error(knn_search(points, &random_points(4, 1, DType::F64, device)?, 1, config), &["f32", "f64"]);
        let two_items = &Points::batched(points.positions(), &[0, 1, 4])?;
        assert_error(knn_search(points, two_items, 1, config), &["1 batch items", "have 2"]);

        assert_error(SpatialHashTable::new(points, 1.0, &HashTableConfig::default().size_factor(-1.0)), &["-1"]);
        let table = SpatialHashTable::new(points, 0.5, &HashTableConfig::default())?;
        assert_error(table.fixed_radius_search(points, points, 0.4, config), &["radius 0.5, not 0.4"]);
        assert_error(
            table.fixed_radius_search(&points.translated([0., 0., 0.1])?, points, 0.5, config),
            &["other points"],
        );
        assert_error(table.fixed_radius_search(two_items, two_items, 0.5, config), &["other points"]);
        let equal = table.fixed_radius_search(&Points::new(points.positions())?, points, 0.5, config)?;
        assert_eq!(equal.list.to_rows()?, fixed_radius_search(points, points, 0.5, config)?.list.to_rows()?);
        Ok(())
    })
}

#[test]
fn voxel_ops_check_their_arguments() -> Result<()> {
    on_each_device(|device| {
        let (points, x) = (&random_points(4, 1, DType::F32, device)?, &random(&[4, 2], 2, DType::F32, device)?);
        let (config, grid) =
            (&VoxelPoolingConfig::default(), |size, range| VoxelizeConfig::new(&[size; 2], &[0.0..=1.0, range]));
        for bad in NOT_LENGTHS {
            assert_error(voxel_pooling(x, points, bad, config), &["voxel_pooling", "voxel size"]);
            assert_error(voxelize(x, &[0, 4], &grid(bad, 0.0..=1.0)), &["voxelize", "voxel size"]);
        }
        assert_error(voxel_pooling(x, points, 1e-20, config), &["point 0", "range of i32"]);
        assert_error(voxel_pooling(&x.t()?, points, 1.0, config), &["[2, 4]"]);
        assert_error(voxel_pooling(&x.unsqueeze(2)?, points, 1.0, config), &["2-D"]);
        assert_error(voxel_pooling(&Tensor::zeros((4, 2), DType::U8, device)?, points, 1.0, config), &["not u8"]);
        assert_error(voxelize(x, &[0, 4], &grid(1.0, 2.0..=1.0)), &["2..=1"]);
        assert_error(voxelize(x, &[0, 4], &grid(1.0, 0.0..=1e12)), &["2^31"]);
        assert_error(voxelize(points.positions(), &[0, 4], &grid(1.0, 0.0..=1.0)), &["[4, 2]", "[4, 3]"]);

        let volume = &random(&[1, 1, 2, 2, 2], 3, DType::F32, device)?;
        for bad in [-0.5, 1.5, f32::NAN] {
            assert_error(
                trilinear_devoxelize(volume, &Tensor::new(&[[[0.], [bad], [1.]]], device)?),
                &["from 0 to 1", "[0, 1, 0]"],
            );
        }
        assert_error(
            trilinear_devoxelize(volume, &Tensor::zeros((2, 3, 1), DType::F32, device)?),
            &["[1, 3, 1]", "[2, 3, 1]"],
        );

        let flat = SparseTensor::new(x.narrow(0, 0, 1)?, &Tensor::new(&[[0, 1, 2]], device)?)?;
        assert_error(flat.to_points(&ToPointsConfig::new(1.0)), &["to_points", "3-D"]);
        let late = SparseTensor::new(x.narrow(0, 0, 1)?, &Tensor::new(&[[3, 1, 2, 3]], device)?)?;
        assert_error(late.to_points(&ToPointsConfig::new(1.0).batch_size(3)), &["from 4", "not 3"]);
        Ok(())
    })
}

#[test]
fn convolutions_check_their_arguments() -> Result<()> {
    on_each_device(|device| {
        let noise = |shape: &[usize]| random(shape, 1, DType::F32, device);
        let (x, filters, options) = (&noise(&[3, 2])?, &noise(&[1, 1, 2, 2, 5])?, &ConvOptions::default());
        let (inputs, outputs) = (&Points::new(&noise(&[3, 3])?)?, &Points::new(&noise(&[2, 3])?)?);
        let edges =
            || Ok::<_, candle_core::Error>(Neighborhood::new(&NeighborList::from_rows(&[[0, 1], [2, 2]], 3, device)?));
        let sparse = |x: &Tensor, edges: Neighborhood, slots: &[u8]| {
            sparse_conv(x, filters, &edges, &Tensor::new(slots, device)?, options)
        };
        assert_error(sparse(x, edges()?, &[0, 1, 2, 0]), &["sparse_conv", "kernel index", "0..2", "[2] is 2"]);
        assert_error(sparse(x, edges()?, &[0; 3]), &["kernel index", "[4]", "[3]"]);
        assert_error(sparse(&noise(&[2, 2])?, edges()?, &[0; 4]), &["features", "[3, 2]", "[2, 2]"]);
        assert_error(sparse(&x.to_dtype(DType::F64)?, edges()?, &[0; 4]), &["f64 features", "f32 filters"]);
        assert_error(sparse(x, edges()?.neighbor_importance(&noise(&[3])?), &[0; 4]), &["neighbour importance", "[4]"]);
        assert_error(sparse(x, edges()?.point_importance(&noise(&[2])?), &[0; 4]), &["point importance", "[3]"]);
        let learned = Var::from_tensor(&noise(&[3])?)?;
        assert_error(sparse(x, edges()?.point_importance(&learned), &[0; 4]), &["no gradient"]);

        let continuous = |filters: &Tensor, placement| continuous_conv(x, filters, &edges()?, &placement, options);
        for bad in NOT_LENGTHS {
            assert_error(
                continuous(filters, Placement::new(inputs, outputs, bad)),
                &["continuous_conv", "extents", "positive"],
            );
        }
        assert_error(
            continuous(filters, Placement::new(inputs, outputs, &noise(&[3])?.exp()?)),
            &["[1 or 2, 1 or 3]", "[3, 1]"],
        );
        assert_error(continuous(filters, Placement::new(outputs, inputs, 1.0)), &["input positions"]);
        assert_error(continuous(&noise(&[2, 2, 5])?, Placement::new(inputs, outputs, 1.0)), &["[z, y, x, in, out]"]);
        assert_error(continuous(&noise(&[1, 0, 2, 2, 5])?, Placement::new(inputs, outputs, 1.0)), &["slots, not 0"]);
        let adrift = FilterSampling::default().offset([0.0, f64::NAN, 0.0]);
        assert_error(continuous(filters, Placement::new(inputs, outputs, 1.0).sampling(adrift)), &["offset"]);

        let vb = Parameters::new(0).builder(DType::F32, device);
        assert_error(SparseConv::new(2, 2, 0, &SparseConvConfig::default(), vb.clone()), &["SparseConv", "[0, 0, 0]"]);
        let layer =
            ContinuousConv::new(2, 2, [2; 3], &ContinuousConvConfig::default().use_dense_layer_for_center(true), vb)?;
        assert_error(layer.forward(x, inputs, outputs, 1.0), &["an output per input", "2 for 3"]);
        assert_error(layer.forward(x, inputs, inputs, -1.0), &["ContinuousConv", "extent"]);
        Ok(())
    })
}
