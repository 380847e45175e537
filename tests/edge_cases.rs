//! Inputs that other sparse libraries got wrong, each on every device.

mod common;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use common::*;

const CHANNELS: usize = 4;

/// One channel that counts the rows from 1.
fn counting<const W: usize>(coordinates: &[[i32; W]], device: &Device) -> Result<SparseTensor> {
    let features = Tensor::from_iter((1..=coordinates.len()).map(|row| row as f32), device)?.unsqueeze(1)?;
    SparseTensor::new(features, &Tensor::from_slice(coordinates.as_flattened(), (coordinates.len(), W), device)?)
}

fn ones_filter(offsets: usize, device: &Device) -> Result<Filter> {
    Filter::new(Tensor::ones((offsets, 1, 1), DType::F32, device)?, None)
}

fn scene(rows: usize, dtype: DType, device: &Device) -> Result<SparseTensor> {
    let coordinates = cloud(rows, 3, 1, device)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, CHANNELS], 2, dtype, device)?, &coordinates)
}

fn models(vb: candle_nn::VarBuilder) -> Result<[Box<dyn SparseModule>; 2]> {
    let unet = MinkUNetConfig::new([1; 8], [2; 8]).stem(4, 3).block(BlockConfig::new(3).kind(BlockKind::Bottleneck));
    let resnet = ResNetConfig::new([1; 4], [4; 4]).stem(4, 3).block(BlockConfig::new(3).squeeze_excite(2));
    Ok([
        Box::new(MinkUNet::new(CHANNELS, 3, &unet, vb.pp("unet"))?),
        Box::new(ResNet::new(CHANNELS, 3, &resnet, vb.pp("resnet"))?),
    ])
}

#[test]
fn every_parameter_of_a_model_gets_a_gradient_even_from_no_rows() -> Result<()> {
    on_each_device(|device| {
        for rows in [0, 60] {
            let (parameters, x) = (Parameters::new(0), scene(rows, DType::F32, device)?);
            let [unet, resnet] = models(parameters.builder(DType::F32, device))?.map(|model| model.forward_t(&x, true));
            let (unet, resnet) = (unet?, resnet?);
            assert_eq!([unet.features().dims(), resnet.features().dims()], [[x.rows(), 3], [rows.min(2), 3]]);
            let gradients = (total(unet.features())? + total(resnet.features())?)?.backward()?;
            for (name, variable) in parameters.named_trainable() {
                let gradient = values(gradients.get(&variable).expect(&name))?;
                assert!(gradient.iter().all(|&value| value.is_finite() && (rows > 0 || value == 0.0)), "{name}");
            }
            assert!(
                parameters
                    .weights()?
                    .iter()
                    .all(|(_, tensor)| values(tensor).unwrap().iter().all(|value| value.is_finite()))
            );
        }
        Ok(())
    })
}

#[test]
fn everything_pruned_then_a_target_of_four_rows() -> Result<()> {
    on_each_device(|device| {
        let x = counting(&[[0, 0], [0, 1], [0, 2], [0, 3]], device)?;
        let (none, window) = (x.prune(&Tensor::zeros(4, DType::U8, device)?)?, Window::cube([3]));
        assert_eq!(x.manager().kernel_map(none.key(), x.key(), &window)?.pair_count()?, 0);
        assert_eq!(x.manager().kernel_map(x.key(), none.key(), &window)?.pair_count()?, 0);
        let y = none.conv(&ones_filter(3, device)?, &window, &Target::Map(x.key().clone()))?;
        assert_eq!(values((y.pool(Pooling::Max, &window, &Target::Natural)? + &x)?.features())?, [1.0, 2.0, 3.0, 4.0]);
        Ok(())
    })
}

#[test]
fn batch_indices_with_gaps_keep_their_numbers_and_their_order() -> Result<()> {
    on_each_device(|device| {
        let x = counting(&[[2, 1], [0, 0], [2, 0], [0, 1]], device)?;
        assert_eq!(
            (values(&x.sample(2)?.features)?, values(&x.sample(2)?.coordinates)?),
            (vec![1.0, 3.0], vec![1.0, 0.0])
        );
        assert_eq!(x.sample(1)?.features.dims(), [0, 1]);
        let split = x.split()?.into_iter().map(|sample| Ok((sample.batch_index, values(&sample.features)?)));
        assert_eq!(split.collect::<Result<Vec<_>>>()?, [(0, vec![2.0, 4.0]), (2, vec![1.0, 3.0])]);
        let global = x.global_pool(Pooling::Sum)?;
        assert_eq!(global.coordinates()?.to_vec2::<i32>()?, [[0, 0], [2, 0]]);
        assert_eq!(values(x.broadcast(Broadcast::Copy, &global)?.features())?, [4.0, 6.0, 4.0, 6.0]);
        Ok(())
    })
}

#[test]
fn one_row_through_a_training_batch_norm() -> Result<()> {
    on_each_device(|device| {
        let norm = BatchNorm::new(
            1,
            BatchNormConfig::default().momentum(0.5),
            Parameters::new(0).builder(DType::F32, device),
        )?;
        assert_eq!(values(norm.forward_t(&counting(&[[0, 0]], device)?, true)?.features())?, [0.0]);
        assert_eq!([values(norm.running_mean())?, values(norm.running_var())?], [[0.5], [1.0]]);
        Ok(())
    })
}

#[test]
fn conflicting_labels_in_a_voxel() -> Result<()> {
    on_each_device(|device| {
        let voxels = sparse_quantize(&Tensor::new(&[[1f32], [1.], [2.], [2.]], device)?, &[1.0])?;
        assert_eq!(voxels.labels(&Tensor::new(&[11u8, 11, 20, 21], device)?, 255)?.to_vec1::<i64>()?, [11, 255]);
        let none = sparse_quantize(&Tensor::zeros((0, 3), DType::F32, device)?, &[0.1])?;
        assert_eq!(none.labels(&Tensor::zeros(0, DType::U8, device)?, 255)?.dims(), [0]);
        Ok(())
    })
}

#[test]
fn a_sum_of_tensors_that_share_one_voxel() -> Result<()> {
    on_each_device(|device| {
        let (manager, ones) = (CoordinateMapManager::new(3)?, Tensor::ones((2, 1), DType::F32, device)?);
        let at = |other: i32| {
            SparseTensor::insert(
                ones.clone(),
                &Tensor::new(&[[0, 5, 5, 5], [0, other, other, other]], device)?,
                &manager,
                &MapConfig::default(),
                Reduction::First,
            )
        };
        assert_eq!(values((at(3)? + at(4)?)?.features())?, [2.0, 1.0, 1.0]);
        Ok(())
    })
}

#[test]
fn a_batch_too_large_for_the_device_then_a_small_one() -> Result<()> {
    on_each_device(|device| {
        let rows: Vec<_> = (0..100_000).map(|x| [0, x]).collect();
        let filter = Filter::new(Tensor::ones((1, 1 << 23), DType::F32, device)?, None)?;
        assert_error(counting(&rows, device)?.linear(&filter), &["out of", "memory", "MiB"]);
        assert_eq!(values(counting(&rows[..2], device)?.linear(&ones_filter(1, device)?)?.features())?, [1.0, 2.0]);
        Ok(())
    })
}

#[test]
fn a_grid_with_empty_borders_to_sparse_and_back() -> Result<()> {
    on_each_device(|device| {
        let grid = Tensor::new(&[[[[0f32, 1., 2., 3., 0.], [0., 4., 0., 5., 0.], [0., 6., 7., 8., 0.]]]], device)?;
        let x = SparseTensor::from_dense(&grid, &FromDenseConfig::default().origin([-4, 10]).tensor_stride(2))?;
        assert_eq!((x.rows(), x.coordinates()?.to_vec2::<i32>()?[0].clone()), (8, vec![0, -4, 12]));
        assert_close(&x.to_dense(&ToDenseConfig::default().origin([-4, 10]).shape([3, 5]))?, &grid, 0.0)
    })
}

#[test]
fn negative_coordinates_to_dense() -> Result<()> {
    on_each_device(|device| {
        let x = counting(&[[0, -2], [0, 3]], device)?;
        assert_error(x.to_dense(&ToDenseConfig::default()), &["-2", "origin"]);
        assert_eq!(values(&x.to_dense(&ToDenseConfig::default().origin([-2]))?)?, [1.0, 0.0, 0.0, 0.0, 0.0, 2.0]);
        assert_eq!(x.coordinates()?.to_vec2::<i32>()?, [[0, -2], [0, 3]]);
        Ok(())
    })
}

#[test]
fn interpolation_that_touches_no_voxel() -> Result<()> {
    on_each_device(|device| {
        let features = Var::new(&[[3f32]], device)?;
        let x = counting(&[[0, 0]], device)?.with_features(features.as_tensor().clone())?;
        for missing in [MissingCorners::Zero, MissingCorners::Renormalize] {
            let y = x.interpolate(&Tensor::new(&[[0f32, 50.5], [1., 0.]], device)?, missing)?;
            assert_eq!((values(&y)?, values(y.backward()?.get(&features).unwrap())?), (vec![0.0; 2], vec![0.0]));
        }
        assert_eq!(
            values(&x.interpolate(&Tensor::new(&[[0f32, 0.75]], device)?, MissingCorners::Renormalize)?)?,
            [3.0]
        );
        Ok(())
    })
}

#[test]
fn the_far_corner_of_a_large_grid_in_many_batch_items() -> Result<()> {
    on_each_device(|device| {
        let x = counting(&(0..32).map(|batch| [batch, 65_535, 65_535]).collect::<Vec<_>>(), device)?;
        let pooled = x.pool(Pooling::Max, &Window::cube([2; 2]).stride(2), &Target::Natural)?;
        assert_eq!(
            pooled.coordinates()?.to_vec2::<i32>()?,
            (0..32).map(|batch| [batch, 65_534, 65_534]).collect::<Vec<_>>()
        );
        assert_close(pooled.features(), x.features(), 0.0)
    })
}

#[test]
fn half_features_with_f32_weights() -> Result<()> {
    on_each_device(|device| {
        let layer = Conv::new(CHANNELS, 8, Window::cube([3; 3]), Parameters::new(0).builder(DType::F32, device))?;
        let x = scene(50, DType::F16, device)?;
        let want = layer.forward(&x.to_dtype(DType::F32)?)?;
        for train in [false, true] {
            assert_close(layer.forward_t(&x, train)?.features(), want.features(), 2e-3)?;
        }
        assert_error(layer.forward(&x.to_dtype(DType::F64)?), &["f64", "f32"]);
        Ok(())
    })
}

#[test]
fn a_constant_channel_through_a_half_batch_norm_and_adam() -> Result<()> {
    on_each_device(|device| {
        for dtype in [DType::F16, DType::BF16] {
            let parameters = Parameters::new(0);
            let vb = parameters.builder(dtype, device);
            let (norm, head) = (
                BatchNorm::new(CHANNELS, BatchNormConfig::default(), vb.pp("norm"))?,
                Linear::new(CHANNELS, 2, true, vb)?,
            );
            let x = scene(50, dtype, device)?;
            let x = x.with_features((x.features().ones_like()? * 300.0)?)?;
            let normalized = norm.forward_t(&x, true)?;
            assert!(values(normalized.features())?.iter().all(|&value| value == 0.0));
            let labels = Tensor::zeros(x.rows(), DType::U32, device)?;
            let loss = cross_entropy(head.forward(&normalized)?.features(), &labels, &LossConfig::default())?;
            AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?.backward_step(&loss)?;
            assert!(
                parameters
                    .weights()?
                    .iter()
                    .all(|(_, tensor)| values(tensor).unwrap().iter().all(|value| value.is_finite()))
            );
        }
        Ok(())
    })
}

#[test]
fn a_flat_plane_at_any_height_halves_downwards() -> Result<()> {
    on_each_device(|device| {
        for (height, parent) in [(-3, -4), (-2, -2), (-1, -2), (0, 0), (7, 6)] {
            let x = counting(&[[0, -1, 0, height], [0, -2, 1, height], [0, 0, 0, height]], device)?;
            let y = x.conv(&ones_filter(8, device)?, &halving(), &Target::Natural)?;
            assert_eq!(y.coordinates()?.to_vec2::<i32>()?, [[0, -2, 0, parent], [0, 0, 0, parent]]);
            assert_eq!(values(y.features())?, [3.0, 3.0]);
        }
        Ok(())
    })
}

#[test]
fn kernel_two_on_a_block_and_on_one_voxel() -> Result<()> {
    on_each_device(|device| {
        let block: Vec<_> = (0..8).map(|at| [0, at & 1, at >> 1 & 1, at >> 2]).collect();
        let filter = ones_filter(8, device)?;
        assert_eq!(values(counting(&block, device)?.conv(&filter, &halving(), &Target::Natural)?.features())?, [36.0]);
        assert_eq!(
            values(counting(&block[..1], device)?.conv(&filter, &Window::cube([2; 3]), &Target::Natural)?.features())?,
            [1.0]
        );
        Ok(())
    })
}

#[test]
fn scattered_points_through_an_expanding_convolution() -> Result<()> {
    on_each_device(|device| {
        let scattered: Vec<_> = (0..1000).map(|at| [0, at, at * 389 % 1000, at * 613 % 1000]).collect();
        let y =
            counting(&scattered, device)?.conv(&ones_filter(27, device)?, &Window::cube([3; 3]), &Target::Expanded)?;
        assert_eq!((y.rows(), values(y.features())?.iter().sum::<f64>()), (27_000, 27.0 * 500_500.0));
        Ok(())
    })
}

#[test]
fn an_inverse_convolution_undoes_a_bounded_one_at_any_stride() -> Result<()> {
    on_each_device(|device| {
        let (manager, coordinates) = (CoordinateMapManager::new(1)?, Tensor::new(&[[0, 0], [0, 5]], device)?);
        let (ones, config) = (Tensor::ones((2, 1), DType::F32, device)?, MapConfig::default().spatial_shape(6));
        let x = SparseTensor::insert(ones, &coordinates, &manager, &config, Reduction::First)?;
        for (stride, want) in [(1, vec![1, 0, 5, 4]), (2, vec![0, 4])] {
            let (window, vb) =
                (Window::cube([3]).stride(stride).padding(1), Parameters::new(0).builder(DType::F32, device));
            let y = spconv::strided(1, 1, window.clone(), vb.clone())?.forward(&x)?;
            assert_eq!(y.coordinates()?.to_vec2::<i32>()?.iter().map(|row| row[1]).collect::<Vec<_>>(), want);
            assert_error(spconv::inverse(1, 1, window.clone().padding(0), vb.clone())?.forward(&y), &["padding"]);
            assert_eq!(spconv::inverse(1, 1, window, vb)?.forward(&y)?.key(), x.key());
        }
        Ok(())
    })
}

#[test]
fn a_tensor_moves_between_devices_with_its_maps() -> Result<()> {
    on_each_device(|device| {
        let x = scene(80, DType::F32, &Device::Cpu)?;
        let pool = |x: &SparseTensor| x.pool(Pooling::Max, &halving(), &Target::Natural);
        let there = pool(&x.to_device(device)?)?;
        assert!(there.coordinates()?.device().same_device(device));
        assert!(values((there.to_device(&Device::Cpu)? - pool(&x)?)?.features())?.iter().all(|&value| value == 0.0));
        Ok(())
    })
}

#[test]
#[ignore = "needs 18 GiB; see docs/architecture.md"]
fn more_than_2_to_the_31_elements() -> Result<()> {
    on_each_device(|device| {
        let (rows, wide) = ((1 << 21) + 8, 1024);
        let line = Tensor::from_iter((0..rows as i32).flat_map(|x| [0, x]), device)?.reshape((rows, 2))?;
        let features = Var::ones((rows, 1), DType::BF16, device)?;
        let x = SparseTensor::new(features.as_tensor().clone(), &line)?;
        let (up, down) = (Var::ones((3, 1, wide), DType::F32, device)?, Var::ones((1, wide, 1), DType::F32, device)?);
        let y = x.conv(&Filter::new(up.as_tensor().clone(), None)?, &Window::cube([3]), &Target::Natural)?;
        assert!(y.features().elem_count() > 1 << 31);
        assert_eq!(values(y.global_pool(Pooling::Max)?.features())?, vec![3.0; wide]);
        let z = y.linear(&Filter::new(down.as_tensor().clone(), None)?)?;
        assert_eq!(values(&z.features().narrow(0, rows - 2, 2)?)?, [3072.0, 2048.0]);
        let gradients = z.features().backward()?;
        assert_eq!(values(&gradients.get(&features).unwrap().narrow(0, rows - 2, 2)?)?, [3072.0, 2048.0]);
        assert_eq!(values(gradients.get(&down).unwrap())?, vec![(3 * rows - 2) as f64; wide]);
        Ok(())
    })
}

#[test]
#[ignore = "needs a release build; see docs/architecture.md"]
fn nearest_neighbours_of_20_million_points() -> Result<()> {
    use candle_minkowski::points::{Points, SearchConfig, knn_search};
    on_each_device(|device| {
        // In a lattice with steps of 1, 2 and 4, a point's nearest are itself and the two beside it along x.
        let (length, count) = (400u32, 20_000_000);
        let lattice = (0..count).flat_map(|at| [at % length, at / length % 250 * 2, at / length / 250 * 4]);
        let points = Points::new(&Tensor::from_iter(lattice.map(|x| x as f32), device)?.reshape(((), 3))?)?;
        let nearest = knn_search(&points, &points, 3, &SearchConfig::default())?.list.index().to_vec1::<u32>()?;
        assert_eq!(nearest.len(), 3 * count as usize);
        let mut inner = (0..).zip(nearest.chunks(3)).filter(|(at, _)| (1..length - 1).contains(&(at % length)));
        assert!(inner.all(|(at, row)| row == [at, at - 1, at + 1]));
        Ok(())
    })
}
