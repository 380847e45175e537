//! Nothing is left behind, and memory follows the job. The counts cover the whole process, so the tests take turns.

mod common;

use std::alloc::System;
use std::sync::{Mutex, PoisonError};

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{AdamW, AdamWConfig, MinkUNet, MinkUNetConfig, Parameters};
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use cap::Cap;
use common::{cloud, random, values};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

const CPU: &Device = &Device::Cpu;

/// Runs a test alone and on one thread. With more, their pools' queues would grow and shrink beside it.
fn alone(test: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("a thread starts").install(test)
}

/// Requires that the steps after the first 20 leave next to nothing allocated.
fn assert_flat(steps: u64, mut step: impl FnMut(u64) -> Result<()>) -> Result<()> {
    (0..20).try_for_each(&mut step)?;
    let before = ALLOCATOR.allocated();
    (20..20 + steps).try_for_each(&mut step)?;
    let grown = ALLOCATOR.allocated().saturating_sub(before);
    assert!(grown < 16_000, "{grown} more bytes are held after {steps} steps");
    Ok(())
}

/// The bytes that `work` asks for in all, which follow its time as well as its memory.
fn cost(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let before = ALLOCATOR.total_allocated();
    work().map(|()| ALLOCATOR.total_allocated() - before)
}

#[test]
fn memory_is_flat_over_2000_steps_on_changing_scenes() -> Result<()> {
    alone(|| {
        let (parameters, config) = (Parameters::new(0), MinkUNetConfig::new([1; 8], [4; 8]).stem(4, 3));
        let net = MinkUNet::new(3, 2, &config, parameters.builder(DType::F32, CPU))?;
        let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(1e-3))?;
        assert_flat(2000, |seed| {
            let coordinates = cloud(20 + seed as usize % 50, 3, seed, CPU)?;
            let x = SparseTensor::new(random(&[coordinates.dim(0)?, 3], seed, DType::F32, CPU)?, &coordinates)?;
            let labels = Tensor::from_iter((0..x.rows() as u32).map(|row| row % 2), CPU)?;
            optimizer.backward_step(&cross_entropy(
                net.forward_t(&x, true)?.features(),
                &labels,
                &LossConfig::default(),
            )?)
        })
    })
}

/// A row of 64 voxels that starts 16 further along in each frame.
fn frame(number: u64, manager: &CoordinateMapManager) -> Result<SparseTensor> {
    let coordinates = Tensor::from_iter((0..64).flat_map(|x| [0, 16 * number as i32 + x]), CPU)?.reshape((64, 2))?;
    let ones = Tensor::ones((64, 1), DType::F32, CPU)?;
    SparseTensor::insert(ones, &coordinates, manager, &MapConfig::default(), Reduction::First)
}

#[test]
fn a_map_that_slides_by_union_and_prune_holds_no_earlier_frame() -> Result<()> {
    for (stride, frames) in [(1, 50_000), (2, 512)] {
        alone(|| {
            let (manager, window) = (CoordinateMapManager::new(1)?, Window::cube([stride]).stride(stride));
            let frame = |number| frame(number, &manager)?.pool(Pooling::Max, &window, &Target::Natural);
            let mut map = frame(0)?;
            assert_flat(frames, |number| {
                let all = (&map + frame(number)?)?;
                let x = all.coordinates()?.to_vec2::<i32>()?;
                map =
                    all.prune(&Tensor::from_iter(x.iter().map(|x| u8::from(x[1] >= 16 * number as i32 - 32)), CPU)?)?;
                Ok(())
            })?;
            assert_eq!(map.rows(), 96 / stride);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn frames_that_are_dropped_leave_the_manager_and_its_caches() -> Result<()> {
    alone(|| {
        let (manager, window) = (CoordinateMapManager::new(1)?, Window::cube([3]));
        let lasting = frame(0, &manager)?;
        assert_flat(500, |number| {
            let new = frame(number, &manager)?;
            lasting.pool(Pooling::Sum, &window, &Target::Map(new.key().clone()))?;
            new.pool(Pooling::Sum, &window.clone().stride(2), &Target::Expanded)?;
            (&lasting + new).map(drop)
        })
    })
}

#[test]
fn a_kernel_map_goes_with_the_older_of_its_maps_too() -> Result<()> {
    alone(|| {
        let manager = CoordinateMapManager::new(1)?;
        let older = (0..300).map(|number| frame(number, &manager)).collect::<Result<Vec<_>>>()?;
        let (lasting, with_frames) = (frame(0, &manager)?, ALLOCATOR.allocated());
        older.iter().try_for_each(|old| manager.kernel_map(old.key(), lasting.key(), &Window::cube([3])).map(drop))?;
        drop(older);
        assert!(ALLOCATOR.allocated() + 300 * 64 * 16 < with_frames);
        Ok(())
    })
}

#[test]
fn a_long_line_of_ancestors_is_dropped_without_overflowing_the_stack() -> Result<()> {
    alone(|| {
        let mut x = frame(0, &CoordinateMapManager::new(1)?)?;
        let before = ALLOCATOR.allocated();
        for _ in 0..50_000 {
            x = x.pool(Pooling::Sum, &Window::cube([1]), &Target::Expanded)?;
        }
        drop(x);
        assert!(ALLOCATOR.allocated() < before + 16_000);
        Ok(())
    })
}

#[test]
fn the_backward_pass_of_a_split_costs_what_the_batch_does() -> Result<()> {
    alone(|| {
        let (items, rows, channels) = (512, 512 * 32, 16);
        let coordinates = Tensor::from_iter((0..rows as i32).flat_map(|row| [row % items, row]), CPU)?;
        let features = Var::ones((rows, channels), DType::F32, CPU)?;
        let samples = SparseTensor::new(features.as_tensor().clone(), &coordinates.reshape((rows, 2))?)?.split()?;
        let sums = samples[1..].iter().map(|sample| sample.features.sum_all()? * sample.batch_index as f64);
        let loss = Tensor::stack(&sums.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?;
        let bytes = cost(|| loss.backward().map(drop))?;
        assert!(bytes < 20 * rows * channels * 4, "it allocates {bytes} bytes");
        let want: Vec<_> = (0..rows * channels).map(|at| (at / channels % items as usize) as f64).collect();
        assert!(values(loss.backward()?.get(&features).unwrap())? == want);
        Ok(())
    })
}

#[test]
fn pooling_costs_what_its_rows_do_whatever_the_window() -> Result<()> {
    alone(|| {
        let spread = (0..40_000).flat_map(|at| [0, at % 200 * 9, at / 200 * 9, at * 7 % 100]);
        let coordinates = Tensor::from_iter(spread, CPU)?.reshape((40_000, 4))?;
        for target in [Target::Natural, Target::Expanded] {
            let pool = |size: usize| {
                let (features, window) =
                    (Var::ones((40_000, 4), DType::F32, CPU)?, Window::cube([size; 3]).stride(size));
                let x = SparseTensor::new(features.as_tensor().clone(), &coordinates)?;
                cost(|| {
                    let pooled = x.pool(Pooling::Sum, &window, &target)?;
                    assert_eq!(pooled.features().sum_all()?.to_scalar::<f32>()?, 160_000.0);
                    pooled.pool_transpose(&window, &Target::Natural)?.features().backward().map(drop)
                })
            };
            let (small, large) = (pool(2)?, pool(32)?);
            assert!(large < 2 * small, "size 32 allocates {large} bytes, and size 2 {small}");
        }
        Ok(())
    })
}
