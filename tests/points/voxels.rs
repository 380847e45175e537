use std::collections::BTreeMap;

use candle_core::{DType, Result, Tensor, Var};
use candle_minkowski::points::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::common::{awkward_view, check_gradients, on_each_device, random, values};
use crate::{cases, positions, random_points};

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn pooling_sorts_by_item_and_voxel_and_averages_integers_exactly(
        rows in vec(([-2.0..2.0, -2.0..2.0, -1.0..1.0], prop_oneof![any::<i64>(), -9..9i64]), 0..150),
        cut in 0..150usize,
    ) {
        let (cut, mut voxels) = (cut.min(rows.len()), BTreeMap::<_, Vec<i128>>::new());
        for (at, &(position, value)) in rows.iter().enumerate() {
            let [x, y, z] = position.map(|value: f64| value.floor() as i32);
            voxels.entry(vec![if at < cut { 0 } else { 2 }, x, y, z]).or_default().push(value.into());
        }
        let means: Vec<_> = voxels.values().map(|all| (all.iter().sum::<i128>() / all.len() as i128) as i64).collect();
        let (places, features): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        on_each_device(|device| {
            let points = Points::batched(&positions(&places, DType::F64, device)?, &[0, cut, cut, places.len()])?;
            let features = Tensor::from_slice(&features, (places.len(), 1), device)?;
            let pooled = voxel_pooling(&features, &points, 1.0, &VoxelPoolingConfig::default())?;
            assert_eq!(pooled.coordinates.to_vec2::<i32>()?, voxels.keys().cloned().collect::<Vec<_>>());
            assert_eq!(pooled.features.flatten_all()?.to_vec1::<i64>()?, means);
            let first_item = voxels.keys().filter(|voxel| voxel[0] == 0).count();
            assert_eq!(pooled.points.row_splits(), [0, first_item, first_item, voxels.len()]);
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn voxelize_agrees_with_a_sorted_map(
        (axes, flat) in (1..=8usize).prop_flat_map(|axes| (Just(axes), vec(prop_oneof![9 => -1.1..1.1, 1 => Just(1.0)], 60 * axes))),
        max_points in 0..4usize,
        max_voxels in 0..40usize,
    ) {
        let mut voxels = BTreeMap::<Vec<i32>, Vec<u32>>::new();
        for (point, position) in (0..).zip(flat.chunks(axes)).filter(|row| row.1.iter().all(|value| (-1.0..1.0).contains(value))) {
            voxels.entry(position.iter().rev().map(|value: &f64| (value + 1.0) as i32).collect()).or_default().push(point);
        }
        let kept = voxels.into_iter().take(max_voxels).map(|(cell, points)| (cell.into_iter().rev().collect(), points.into_iter().take(max_points).collect()));
        let (cells, members): (Vec<Vec<_>>, Vec<Vec<_>>) = kept.unzip();
        let config = VoxelizeConfig::new(&vec![1.0; axes], &vec![-1.0..=1.0; axes]).max_points_per_voxel(max_points).max_voxels(max_voxels);
        on_each_device(|device| {
            let got = voxelize(&awkward_view(&Tensor::from_slice(&flat, (60, axes), device)?)?, &[0, 60], &config)?;
            assert_eq!(got.coordinates.to_vec2::<i32>()?, cells);
            assert_eq!(got.points.to_rows()?, members);
            assert_eq!(got.batch_splits, [0, cells.len()]);
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn pooling_and_devoxelizing_have_the_right_gradients() -> Result<()> {
    on_each_device(|device| {
        let points = random_points(50, 1, DType::F32, device)?;
        for mode in [FeatureMode::Average, FeatureMode::NearestNeighbor, FeatureMode::Max] {
            let config = VoxelPoolingConfig::default().feature_fn(mode);
            let pool = |x: &[Tensor]| Ok(voxel_pooling(&x[0], &points, 0.9, &config)?.features);
            check_gradients(&[random(&[50, 3], 2, DType::F64, device)?], pool)?;
        }
        let coordinates = (random(&[2, 3, 11], 3, DType::F64, device)? + 1.0)?;
        let sample = |grid: &[Tensor]| trilinear_devoxelize(&grid[0].transpose(2, 4)?, &coordinates);
        check_gradients(&[random(&[2, 2, 3, 3, 3], 4, DType::F64, device)?], sample)
    })
}

/// The mean of these positions rounds into the next voxel, where Open3D then looks for their gradient.
#[test]
fn the_gradient_follows_the_points_and_not_their_mean() -> Result<()> {
    on_each_device(|device| {
        let rows = [vec![[0.3, 0.0, 0.0]; 6], vec![[0.25, 0.0, 0.0]]].concat();
        let (points, features) =
            (Points::new(&positions(&rows, DType::F32, device)?)?, Var::ones((7, 1), DType::F32, device)?);
        let pooled = voxel_pooling(&features, &points, 0.1, &VoxelPoolingConfig::default())?;
        let gradients = (pooled.features * Tensor::new(&[[5f32], [6.]], device)?)?.backward()?;
        assert_eq!(values(gradients.get(&features).unwrap())?, [1., 1., 1., 1., 1., 1., 5.]);
        Ok(())
    })
}

#[test]
fn a_far_outlier_is_one_more_voxel() -> Result<()> {
    on_each_device(|device| {
        let (low, high) = (f64::from(i32::MIN), f64::from(i32::MAX));
        let points = Points::new(&positions(
            &[[high, low, 0.], [0.5, 0., 0.], [low, high, high], [0., 0., 0.]],
            DType::F64,
            device,
        )?)?;
        let pooled =
            voxel_pooling(&Tensor::new(&[[1], [2], [3], [4]], device)?, &points, 1.0, &VoxelPoolingConfig::default())?;
        assert_eq!(pooled.features.to_vec2::<i32>()?, [[3], [3], [1]]);
        assert_eq!(pooled.voxel_of_point.to_vec1::<u32>()?, [2, 1, 0, 1]);
        Ok(())
    })
}

#[test]
fn a_range_that_is_whole_up_to_rounding_has_no_voxel_on_its_upper_end() -> Result<()> {
    on_each_device(|device| {
        // In hundredths, so that each number is the nearest to its decimal.
        let detectors = [(0, 16, 432), (-3968, 16, 496), (0, 5, 1408), (-7520, 10, 1504), (-5400, 30, 360)];
        let others = (1..if device.is_cpu() { 2000 } else { 10 }).map(|at| (at * 37 % 9000 - 6000, 1 + at % 41, at));
        for (low, size, voxels) in detectors.into_iter().chain(others) {
            let [low, high, size] = [low, low + size * voxels, size].map(|value: i32| f64::from(value) / 100.0);
            for dtype in [DType::F32, DType::F64] {
                let positions = Tensor::new(&[[high], [high - size / 2.0], [low]], device)?.to_dtype(dtype)?;
                let within = |high| voxelize(&positions, &[0, 3], &VoxelizeConfig::new(&[size], &[low..=high]));
                let (whole, longer) = (within(high)?, within(high + size / 8.0)?);
                assert_eq!(whole.points.num_edges(), 2, "{low}..={high} by {size} in {dtype:?}");
                assert_eq!(values(&whole.coordinates)?.last(), Some(&f64::from(voxels - 1)));
                assert_eq!(longer.points.num_edges(), 3, "{low}..={high} by {size} in {dtype:?}");
            }
        }
        Ok(())
    })
}

#[test]
fn first_come_order_keeps_the_voxels_of_the_first_points() -> Result<()> {
    on_each_device(|device| {
        let heights = [9.5f32, 20.0, 0.5, 9.1, 4.5, 0.2, 9.9, /* the next item */ 4.5, 3.5, 0.5, 4.1];
        let positions = Tensor::from_slice(&heights, (11, 1), device)?;
        let config = VoxelizeConfig::new(&[1.0], &[0.0..=10.0]).max_voxels(2).max_points_per_voxel(2);
        let voxels = voxelize(&positions, &[0, 7, 7, 11], &config.order(VoxelOrder::FirstCome))?;
        assert_eq!(voxels.coordinates.to_vec2::<i32>()?, [[9], [0], [4], [3]]);
        assert_eq!(voxels.points.to_rows()?, [vec![0, 3], vec![2, 5], vec![7, 10], vec![8]]);
        assert_eq!(voxels.batch_splits, [0, 2, 2, 4]);
        Ok(())
    })
}
