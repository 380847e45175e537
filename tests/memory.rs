//! Training leaves nothing behind. The count of allocated bytes covers the whole process, so this test is alone in it.

mod common;

use std::alloc::System;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::SparseTensor;
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::{AdamW, AdamWConfig, MinkUNet, MinkUNetConfig, Parameters};
use candle_minkowski::prelude::*;
use cap::Cap;
use common::{cloud, random};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

#[test]
fn memory_is_flat_over_2000_steps_on_changing_scenes() -> Result<()> {
    let (parameters, device) = (Parameters::new(0), &Device::Cpu);
    let config = MinkUNetConfig::new([1; 8], [4; 8]).stem(4, 3);
    let net = MinkUNet::new(3, 2, &config, parameters.builder(DType::F32, device))?;
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(1e-3))?;
    let mut step = |seed: u64| {
        let coordinates = cloud(20 + seed as usize % 50, 3, seed, device)?;
        let x = SparseTensor::new(random(&[coordinates.dim(0)?, 3], seed, DType::F32, device)?, &coordinates)?;
        let labels = Tensor::from_iter((0..x.rows() as u32).map(|row| row % 2), device)?;
        optimizer.backward_step(&cross_entropy(net.forward_t(&x, true)?.features(), &labels, &LossConfig::default())?)
    };
    // With more threads, their pools' queues would grow and shrink beside the steps.
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("a thread starts");
    one_thread.install(|| {
        (0..20).try_for_each(&mut step)?;
        let before = ALLOCATOR.allocated();
        (20..2020).try_for_each(&mut step)?;
        let grown = ALLOCATOR.allocated().saturating_sub(before);
        assert!(grown < 16_000, "{grown} more bytes are held after 2,000 steps");
        Ok(())
    })
}
