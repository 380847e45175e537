//! Generative layers and pruning restore a sphere from a third of its voxels.

use candle_minkowski::candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{CoordinateMapKey, MapConfig, SparseTensor, Target, Window};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

/// The voxels that are seen, and the key of all of them in the same manager.
fn sphere(rng: &mut ChaCha8Rng, device: &Device) -> Result<(SparseTensor, CoordinateMapKey)> {
    let (radius, centre) = (rng.random_range(6f32..10.0), [(); 3].map(|()| rng.random_range(0f32..4.0)));
    let distance =
        |cell: &[i32; 4]| (0..3).map(|axis| (cell[axis + 1] as f32 - centre[axis]).powi(2)).sum::<f32>().sqrt();
    let cells = (0..32 * 32 * 32).map(|at| [0, at % 32 - 14, at / 32 % 32 - 14, at / 1024 - 14]);
    let whole: Vec<_> = cells.filter(|cell| (distance(cell) - radius).abs() < 0.8).collect();
    let seen: Vec<_> = whole.iter().copied().filter(|_| rng.random_bool(1.0 / 3.0)).collect();
    let tensor = |cells: &[[i32; 4]]| Tensor::from_slice(cells.as_flattened(), (cells.len(), 4), device);
    let x = SparseTensor::new(Tensor::ones((seen.len(), 1), DType::F32, device)?, &tensor(&seen)?)?;
    let truth = x.manager().insert(&tensor(&whole)?, &MapConfig::default())?.key;
    Ok((x, truth))
}

/// For each row of `x`, 1 if the true shape has that voxel at its tensor stride.
fn occupied(x: &SparseTensor, truth: &CoordinateMapKey) -> Result<Tensor> {
    let truth = x.manager().stride(truth, x.tensor_stride())?;
    x.manager().find(&truth, &x.coordinates()?)?.ne(u32::MAX)
}

fn main() -> Result<()> {
    let (device, mut rng, parameters) =
        (Device::cuda_if_available(0)?, ChaCha8Rng::seed_from_u64(0), Parameters::new(0));
    let vb = parameters.builder(DType::F32, &device);
    let normed = |conv: Conv, name: &str| {
        BatchNorm::new(32, BatchNormConfig::default(), vb.pp(name)).map(|norm| ConvNorm::new(conv, norm))
    };
    let conv = |from, window, name: &str| normed(Conv::new(from, 32, window, vb.pp(name))?, name);
    let (wide, halving) = (Window::cube([3; 3]), Window::cube([2; 3]).stride(2));
    let encoder = Sequential::new()
        .then(conv(1, wide.clone(), "stem")?)
        .then(conv(32, halving.clone(), "down1")?)
        .then(conv(32, wide.clone(), "mix")?)
        .then(conv(32, halving.clone(), "down2")?);
    let level = |name: &str| {
        let grow = Conv::transposed(32, 32, ConvConfig::new(halving.clone()).target(Target::Expanded), vb.pp(name))?;
        let body = Sequential::new().then(normed(grow, name)?).then(conv(32, wide.clone(), &format!("{name}.mix"))?);
        Ok((body, Linear::new(32, 2, true, vb.pp(name))?))
    };
    let decoder = [level("up2"), level("up1")].into_iter().collect::<Result<Vec<_>>>()?;

    // Each level gives every voxel its eight children and keeps the likely ones; in training, also the true ones.
    let complete = |x: &SparseTensor, truth: &CoordinateMapKey, train: bool| {
        let (mut x, mut loss) = (encoder.forward_t(x, train)?, Tensor::zeros((), DType::F32, &device)?);
        for (body, head) in &decoder {
            x = body.forward_t(&x, train)?;
            let (logits, wanted) = (head.forward(&x)?, occupied(&x, truth)?);
            loss = (loss + cross_entropy(logits.features(), &wanted, &LossConfig::default())?)?;
            let likely = logits.features().argmax(1)?.eq(1u32)?;
            x = x.prune(&if train { likely.maximum(&wanted)? } else { likely })?;
        }
        Result::Ok((x, loss))
    };
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.005))?;
    for _ in 0..200 {
        let (x, truth) = sphere(&mut rng, &device)?;
        optimizer.backward_step(&complete(&x, &truth, true)?.1)?;
    }

    let (x, truth) = sphere(&mut rng, &device)?;
    let iou = |x: &SparseTensor| {
        let shared = occupied(x, &truth)?.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>()?;
        Result::Ok(100.0 * shared / ((x.rows() + x.manager().coordinates(&truth)?.dim(0)?) as f32 - shared))
    };
    println!("IoU {:.1}% (the input has {:.1}%)", iou(&complete(&x, &truth, false)?.0)?, iou(&x)?);
    Ok(())
}
