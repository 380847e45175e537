//! The same inputs give the same bits and the same row order, on any number of threads and on a GPU.

mod common;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{CoordinateMapManager, MapConfig, Pooling, Precision, SparseTensor, Target, Window};
use common::{assert_same_on_any_threads, cloud, on_each_device, random, values};

fn bits<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<u64>> {
    let all = tensors.into_iter().map(values).collect::<Result<Vec<_>>>()?;
    Ok(all.concat().into_iter().map(f64::to_bits).collect())
}

fn small_unet(vb: candle_nn::VarBuilder) -> Result<MinkUNet> {
    MinkUNet::new(3, 5, &MinkUNetConfig::new([1; 8], [8, 16, 56, 100, 56, 24, 16, 8]).stem(8, 3), vb)
}

fn scene(rows: usize, seed: u64) -> Result<SparseTensor> {
    let coordinates = cloud(rows, 3, seed, &Device::Cpu)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, 3], seed, DType::F32, &Device::Cpu)?, &coordinates)
}

#[test]
fn training_and_inference_on_1_2_and_5_threads() -> Result<()> {
    assert_same_on_any_threads("MinkUNet", || {
        let parameters = Parameters::new(3);
        let net = small_unet(parameters.builder(DType::F32, &Device::Cpu))?;
        let mut adam = AdamW::new(parameters.trainable(), AdamWConfig::new(0.01))?;
        for (seed, dtype) in [(0, DType::F32), (1, DType::BF16)] {
            let x = scene(9000, seed)?.to_dtype(dtype)?;
            let labels = Tensor::from_iter((0..x.rows() as u32).map(|row| row % 5), &Device::Cpu)?;
            adam.backward_step(&cross_entropy(net.forward_t(&x, true)?.features(), &labels, &LossConfig::default())?)?;
        }
        let (weights, x) = (parameters.weights()?, scene(9000, 2)?);
        let mut frozen = weights.build(DType::F32, &Device::Cpu, small_unet)?;
        let exact = frozen.forward_t(&x, false)?;
        frozen.set_precision(Precision::Int8)?;
        bits(
            weights.iter().map(|(_, tensor)| tensor).chain([exact.features(), frozen.forward_t(&x, false)?.features()]),
        )
    })
}

#[test]
fn one_model_and_one_manager_serve_many_threads() -> Result<()> {
    use rayon::prelude::*;
    let net = small_unet(Parameters::new(0).frozen_builder(DType::F32, &Device::Cpu))?;
    let want = bits([net.forward_t(&scene(2000, 4)?, false)?.features()])?;
    let shared = scene(2000, 4)?;
    let check = |x: &SparseTensor| Ok(bits([net.forward_t(x, false)?.features()])? == want);
    assert!((0..8).into_par_iter().map(|_| check(&shared)).collect::<Result<Vec<_>>>()?.iter().all(|&same| same));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| check(&scene(2000, 4)?))).collect();
        assert!(threads.into_iter().all(|thread| thread.join().unwrap().unwrap()));
    });
    Ok(())
}

#[test]
fn what_one_thread_cached_on_a_device_serves_the_others() -> Result<()> {
    on_each_device(|device| {
        let x = scene(150, 4)?.to_device(device)?;
        let layer = Conv::new(3, 8, Window::cube([3; 3]), Parameters::new(0).frozen_builder(DType::F32, device))?;
        // The first thread leaves the map and the packed weights, and does not wait for them.
        let on_a_thread = || std::thread::scope(|scope| scope.spawn(|| layer.forward(&x)).join().unwrap());
        let (first, second) = (on_a_thread()?, on_a_thread()?);
        assert!(bits([second.features()])? == bits([first.features()])?);
        Ok(())
    })
}

#[test]
fn announced_strides_give_the_maps_of_unannounced_ones() -> Result<()> {
    on_each_device(|device| {
        let levels = |announced: &[usize]| {
            let coordinates = cloud(900, 3, 6, device)?;
            let mut x = SparseTensor::new(random(&[coordinates.dim(0)?, 2], 0, DType::F32, device)?, &coordinates)?;
            x.prepare_strides(announced)?;
            let level = |_| {
                x = x.pool(Pooling::Sum, &common::halving(), &Target::Natural)?;
                Ok((x.coordinates()?.to_vec2::<i32>()?, bits([x.features()])?))
            };
            (0..3).map(level).collect::<Result<Vec<_>>>()
        };
        assert!(levels(&[2, 4, 8, 16])? == levels(&[])? && levels(&[8, 3])? == levels(&[])?);
        Ok(())
    })
}

#[test]
fn coordinates_as_i64_work_in_candle_and_come_back() -> Result<()> {
    on_each_device(|device| {
        let features = random(&[2, 1], 0, DType::F32, device)?;
        let x = SparseTensor::new(features.clone(), &Tensor::new(&[[0, i32::MIN], [1, 7]], device)?)?;
        let moved = |by: i64| x.coordinates_i64()?.broadcast_add(&Tensor::new(&[0, by], device)?);
        let y = SparseTensor::new(features.clone(), &moved(5)?)?;
        assert_eq!(y.coordinates()?.to_vec2::<i32>()?, [[0, i32::MIN + 5], [1, 12]]);
        common::assert_error(SparseTensor::new(features, &moved(-1)?), &["i32"]);
        Ok(())
    })
}

#[test]
fn a_strided_map_has_one_order_on_every_path_and_device() -> Result<()> {
    let strided = |device: &Device, steps: &[usize]| {
        let manager = CoordinateMapManager::new(3)?;
        let mut key = manager.insert(&cloud(10_000, 3, 5, device)?, &MapConfig::default())?.key;
        for &step in steps {
            key = manager.stride(&key, step)?;
            manager.coordinates(&key)?;
        }
        manager.coordinates(&key)?.to_vec2::<i32>()
    };
    let want = strided(&Device::Cpu, &[6])?;
    on_each_device(|device| {
        assert!(strided(device, &[2, 3])? == want && strided(device, &[3, 2])? == want);
        Ok(())
    })
}
