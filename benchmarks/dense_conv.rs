//! Times the convolutions of SECOND's neck on KITTI's map, ours beside candle's: `cargo bench --bench dense_conv`.

use std::time::Instant;

use candle_minkowski::Window;
use candle_minkowski::candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_minkowski::candle_nn::{Conv2dConfig, conv2d_no_bias};
use candle_minkowski::nn::{DenseConv, Parameters};

/// Input channels, output channels, stride, and the input's height and width.
const LAYERS: [[usize; 5]; 4] =
    [[256, 128, 1, 200, 176], [128, 128, 1, 200, 176], [128, 256, 2, 200, 176], [256, 256, 1, 100, 88]];
const REPEATS: usize = 5;

/// The median, after one run to warm up.
fn milliseconds(work: impl Fn() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| 1e3 * start.elapsed().as_secs_f64())
    };
    let mut times = (0..=REPEATS).map(time).collect::<Result<Vec<_>>>()?.split_off(1);
    times.sort_by(f64::total_cmp);
    Ok(times[REPEATS / 2])
}

fn main() -> Result<()> {
    for [from, to, stride, height, width] in LAYERS {
        let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
        let ours = DenseConv::new(from, to, Window::cube([3; 2]).stride(stride).padding(1), vb.clone())?;
        let candles = conv2d_no_bias(from, to, 3, Conv2dConfig { stride, padding: 1, ..Default::default() }, vb)?;
        let x = Var::from_tensor(&Tensor::randn(0f32, 1., (1, from, height, width), &Device::Cpu)?)?;
        for backward in [false, true] {
            let pass = |layer: &dyn Module| {
                let y = layer.forward(&x)?;
                backward.then(|| y.backward()).transpose().map(drop)
            };
            let (own, other) = (milliseconds(|| pass(&ours))?, milliseconds(|| pass(&candles))?);
            let name = if backward { "and backward" } else { "forward" };
            println!("{from} to {to}, stride {stride}, {name}: {own:.0} ms, candle {other:.0} ms, {:.1}x", other / own);
        }
    }
    Ok(())
}
