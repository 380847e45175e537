//! Which map a result lies on, and that nothing outside can change one.

mod common;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use common::*;

/// Ones at these places on a line of 16 cells.
fn line(places: &[i32], manager: &CoordinateMapManager, device: &Device) -> Result<SparseTensor> {
    let coordinates = Tensor::from_iter(places.iter().flat_map(|&x| [0, x]), device)?.reshape((places.len(), 2))?;
    let ones = Tensor::ones((places.len(), 1), DType::F32, device)?;
    SparseTensor::insert(ones, &coordinates, manager, &MapConfig::default().spatial_shape(16), Reduction::First)
}

fn places(x: &SparseTensor) -> Result<Vec<i32>> {
    Ok(x.coordinates()?.to_vec2::<i32>()?.iter().map(|row| row[1]).collect())
}

#[test]
fn refilling_a_buffer_changes_nothing_that_was_made_from_it() -> Result<()> {
    let cpu = &Device::Cpu;
    let (ones, buffer) = (Tensor::ones((2, 1), DType::F32, cpu)?, Tensor::new(&[[0, 1], [0, 2]], cpu)?);
    let x = SparseTensor::new(ones.clone(), &buffer)?;
    for shared in [buffer, x.coordinates()?, x.manager().coordinates(x.key())?] {
        shared.slice_set(&Tensor::new(&[[0, 70], [0, 90]], cpu)?, 0, 0)?;
    }
    assert_eq!(places(&x)?, [1, 2]);
    assert_eq!(places(&x.pool(Pooling::Sum, &Window::cube([2]).stride(2), &Target::Natural)?)?, [0, 2]);

    on_each_device(|device| {
        let buffer = Var::new(&[[0f32, 1.5], [0., 2.5]], device)?;
        let field = TensorField::new(ones.to_device(device)?, &buffer.as_detached_tensor())?;
        buffer.set(&buffer.zeros_like()?)?;
        assert_eq!(values(field.positions())?, [0.0, 1.5, 0.0, 2.5]);
        assert_eq!(places(&field.splat()?)?, [1, 2, 3]);

        let (logits, labels) = (Var::zeros((1, 2), DType::F32, device)?, Var::new(&[0i64], device)?);
        let loss = cross_entropy(&logits, &labels, &LossConfig::default())?;
        labels.set(&labels.ones_like()?)?;
        assert_eq!(values(loss.backward()?.get(&logits).unwrap())?, [-0.5, 0.5]);
        Ok(())
    })
}

#[test]
fn the_same_operands_give_one_key() -> Result<()> {
    on_each_device(|device| {
        let manager = CoordinateMapManager::new(1)?;
        let (a, b) = (line(&[0, 1], &manager, device)?, line(&[1, 5], &manager, device)?);
        let (sum, difference, union) = ((&a + &b)?, (&a - &b)?, SparseTensor::union(&[&a, &b])?);
        assert!(sum.key() == difference.key() && sum.key() == union.key());
        let all = SparseTensor::cat(&[&sum, &difference, &union])?;
        assert_eq!(all.features().to_vec2::<f32>()?, [[1., 1., 1.], [2., 0., 2.], [1., -1., 1.]]);
        assert_error(SparseTensor::cat(&[&sum, &(&b + &a)?]), &["one map"]);

        let keep = Tensor::new(&[1u8, 0, 1], device)?;
        let pruned = SparseTensor::cat(&[&sum.prune(&keep)?, &difference.prune(&keep)?])?;
        assert_eq!(pruned.features().to_vec2::<f32>()?, [[1., 1.], [1., -1.]]);
        Ok(())
    })
}

#[test]
fn going_back_from_a_sum_loses_no_operand_in_silence() -> Result<()> {
    on_each_device(|device| {
        let (vb, window) = (Parameters::new(0).builder(DType::F32, device), Window::cube([2]).stride(2));
        let bounded =
            (spconv::strided(1, 1, window.clone(), vb.pp(0))?, spconv::inverse(1, 1, window.clone(), vb.pp(0))?);
        let natural = (Conv::new(1, 1, window.clone(), vb.pp(1))?, Conv::transposed(1, 1, window, vb.pp(1))?);
        for (down, up) in [bounded, natural] {
            let manager = CoordinateMapManager::new(1)?;
            let line = |places: &[i32]| line(places, &manager, device);
            // Voxel 1 shares its coarse voxel with 0, so it adds no row to the sum.
            for other in [5, 1] {
                let (a, b) = (line(&[0])?, line(&[other])?);
                let sum = (down.forward(&a)? + down.forward(&b)?)?;
                assert_error(up.forward(&sum), &["union", "different voxels", "forward_onto"]);
                assert_eq!(places(&up.forward_onto(&sum, (&a + &b)?.key())?)?, [0, other]);
            }
            let (whole, part) = (line(&[0, 5, 9])?, line(&[9, 0])?);
            let coarse = down.forward(&whole)?;
            let [left, right] = [[1u8, 1, 0], [0, 1, 1]].map(|keep| coarse.prune(&Tensor::new(&keep, device)?));
            for sum in [(&coarse + down.forward(&part)?)?, (left? + right?)?] {
                assert_eq!(up.forward(&sum)?.key(), whole.key());
            }
        }
        Ok(())
    })
}

#[test]
fn the_manager_keeps_the_maps_that_it_can_find_without_a_key() -> Result<()> {
    let (manager, cpu) = (CoordinateMapManager::new(1)?, &Device::Cpu);
    let insert =
        |x: i32, config: MapConfig| manager.insert(&Tensor::new(&[[0, x]], cpu)?, &config).map(|made| made.key);
    insert(7, MapConfig::default())?;
    insert(2, MapConfig::default().tensor_stride(2))?;
    insert(9, MapConfig::default().name("named"))?;
    let nameless = insert(1, MapConfig::default())?.name().to_owned();
    assert_error(manager.key(1, &nameless), &["no map"]);
    for (name, x) in [("", 7), ("named", 9)] {
        assert_eq!(manager.coordinates(&manager.key(1, name)?)?.to_vec2::<i32>()?, [[0, x]]);
    }
    let coarse = insert(0, MapConfig::default().tensor_stride(4))?;
    let coarse = SparseTensor::on_map(Tensor::ones((1, 1), DType::F32, cpu)?, &coarse, &manager)?;
    assert_eq!(places(&coarse.pool_transpose(&Window::cube([2]).stride(2), &Target::Existing)?)?, [2]);
    Ok(())
}

/// A cube takes a shorter way to its pairs and outputs than the same offsets given one by one.
#[test]
fn a_large_cube_pools_and_expands_as_its_offsets_do() -> Result<()> {
    let cubes = [
        Window::cube([8, 8]).stride(8).padding(0),
        Window::cube([13, 11]).stride([12, 6]),
        Window::cube([6, 7]).stride([12, 16]).dilation([2, 1]).padding([3, 1]),
        Window::cube([3, 3]).stride(2).padding(1),
        Window::cube([7, 7]).stride(7).dilation(2).padding(0),
    ];
    on_each_device(|device| {
        let coordinates = (cloud(600, 2, 3, &Device::Cpu)?.to_dtype(DType::F64)? * 3.0)?.to_dtype(DType::I32)?;
        // Whole numbers tie, and the first offset must win.
        let features = Var::from_tensor(&(random(&[coordinates.dim(0)?, 2], 0, DType::F64, device)? * 3.0)?.round()?)?;
        let results = |window: &Window, target: &Target| {
            let (manager, config) = (CoordinateMapManager::new(2)?, MapConfig::default().tensor_stride(3));
            let coordinates = coordinates.to_device(device)?;
            let x =
                SparseTensor::insert(features.as_tensor().clone(), &coordinates, &manager, &config, Reduction::First)?;
            let pooled = x.pool(Pooling::Max, window, target)?;
            let back = pooled.pool_transpose(window, &Target::Natural)?;
            let gradients = back.features().backward()?;
            let all = [&pooled.coordinates()?, pooled.features(), back.features(), gradients.get(&features).unwrap()];
            all.into_iter().map(values).collect::<Result<Vec<_>>>()
        };
        for cube in &cubes {
            let listed = Window::custom(cube.offsets(1)?).stride(cube.strides()?);
            for target in [Target::Natural, Target::Expanded] {
                assert!(results(cube, &target)? == results(&listed, &target)?, "{cube:?} {target:?}");
            }
        }
        Ok(())
    })
}
