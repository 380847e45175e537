//! The trunk of the SECOND detector: a sparse backbone, then a dense neck on its bird's-eye view. It learns to mark the
//! centres of generated cars.

use candle_minkowski::candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use candle_minkowski::candle_nn::{self, VarBuilder};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{Reduction, SparseTensor, TensorField, ToDenseConfig, Window};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

/// Voxels along z, y and x. The backbone makes a map of 25 x 22 cells of 8 voxels.
const SHAPE: [usize; 3] = [16, 200, 176];
const CELLS: [usize; 2] = [25, 22];

/// A dense convolution with its norm and ReLU.
struct Stage(DenseConv, candle_nn::BatchNorm);

impl Stage {
    fn new(conv: DenseConv, channels: usize, vb: VarBuilder) -> Result<Self> {
        Ok(Self(conv, candle_nn::batch_norm(channels, 1e-3, vb)?))
    }

    fn forward_t(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        self.1.forward_t(&self.0.forward(x)?, train)?.relu()
    }
}

struct Second {
    backbone: Sequential,
    fine: Stage,
    coarse: Stage,
    up: Stage,
    centres: DenseConv,
}

impl Second {
    fn new(vb: VarBuilder) -> Result<Self> {
        let (cube, mut backbone) = (Window::cube([3; 3]), Sequential::new());
        for (at, [from, to]) in
            [[1, 16], [16, 32], [32, 32], [32, 64], [64, 64], [64, 64], [64, 64]].into_iter().enumerate()
        {
            let vb = vb.pp("backbone").pp(at);
            let conv = match at % 2 {
                0 => spconv::submanifold(from, to, cube.clone(), vb.pp(0))?,
                _ => spconv::strided(from, to, cube.clone().stride(2).padding(1), vb.pp(0))?,
            };
            backbone = backbone.then(ConvNorm::new(conv, BatchNorm::torch(to, BatchNormConfig::default(), vb.pp(1))?));
        }
        let square = Window::cube([3; 2]).padding(1);
        let up = DenseConv::transposed(128, 64, Window::cube([2; 2]).stride(2), 0, vb.pp("up.0"))?;
        Ok(Self {
            backbone,
            fine: Stage::new(DenseConv::new(128, 64, square.clone(), vb.pp("fine.0"))?, 64, vb.pp("fine.1"))?,
            coarse: Stage::new(DenseConv::new(64, 128, square.stride(2), vb.pp("coarse.0"))?, 128, vb.pp("coarse.1"))?,
            up: Stage::new(up, 64, vb.pp("up.1"))?,
            centres: DenseConv::new(128, 1, ConvConfig::new(Window::cube([1; 2])).bias(true), vb.pp("centres"))?,
        })
    }

    /// `[batch, 1, y, x]`.
    fn forward_t(&self, voxels: &SparseTensor, train: bool) -> Result<Tensor> {
        // The layers of height become channels.
        let view = self.backbone.forward_t(voxels, train)?.to_dense(&ToDenseConfig::default())?.flatten(1, 2)?;
        let fine = self.fine.forward_t(&view, train)?;
        // 25 cells halve to 13, and come back as 26.
        let context = self.up.forward_t(&self.coarse.forward_t(&fine, train)?, train)?.narrow(2, 0, CELLS[0])?;
        self.centres.forward(&Tensor::cat(&[fine, context], 1)?)
    }
}

/// Ground with the roofs of a few cars, and a map with 1 at their centres.
fn street(rng: &mut impl Rng, device: &Device) -> Result<(SparseTensor, Tensor)> {
    let (mut points, mut centres) = (Vec::new(), vec![0f32; CELLS[0] * CELLS[1]]);
    points.extend((0..2000).map(|_| [0.0, 1.0, rng.random_range(0.0..199f32), rng.random_range(0.0..175.0)]));
    for _ in 0..6 {
        let [row, column] = CELLS.map(|cells| rng.random_range(1..cells - 1));
        centres[row * CELLS[1] + column] = 1.0;
        let [y, x] = [row, column].map(|cell| 8.0 * cell as f32);
        points.extend((0..100).map(|_| [0.0, 9.0, y + rng.random_range(-7.0..7.0), x + rng.random_range(-4.0..4.0)]));
    }
    let positions = Tensor::from_slice(points.as_flattened(), (points.len(), 4), device)?;
    let points = TensorField::new(Tensor::ones((points.len(), 1), DType::F32, device)?, &positions)?;
    Ok((
        points.voxelize_within(SHAPE, Reduction::Average)?,
        Tensor::from_vec(centres, (1, 1, CELLS[0], CELLS[1]), device)?,
    ))
}

fn main() -> Result<()> {
    let (device, parameters, mut rng) =
        (Device::cuda_if_available(0)?, Parameters::new(0), ChaCha8Rng::seed_from_u64(0));
    let net = Second::new(parameters.builder(DType::F32, &device))?;
    let mut optimizer = AdamW::new(parameters.trainable(), AdamWConfig::new(0.0))?;
    let schedule = Schedule::one_cycle(0.004, 150, 0.3);
    for step in 0..150 {
        let (voxels, centres) = street(&mut rng, &device)?;
        let mut gradients = candle_nn::loss::mse(&net.forward_t(&voxels, true)?, &centres)?.backward()?;
        clip_gradient_norm(&mut gradients, &parameters.trainable(), 1.0)?;
        optimizer.set_learning_rate(schedule.rate(step));
        optimizer.step(&gradients)?;
    }
    let (voxels, centres) = street(&mut rng, &device)?;
    let marked = net.forward_t(&voxels, false)?.gt(0.5)?.to_dtype(DType::F32)?;
    let count = |cells: &Tensor| cells.sum_all()?.to_scalar::<f32>();
    println!("{} marks hit {} of {} cars", count(&marked)?, count(&(&marked * &centres)?)?, count(&centres)?);
    Ok(())
}
