//! Long sums, values far from zero, and the corners of the activations.

mod common;

use candle_core::{DType, Result, Tensor, Var};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use common::*;

/// One channel along a line.
fn column(features: &Tensor) -> Result<SparseTensor> {
    let rows = features.elem_count();
    let coordinates =
        Tensor::from_iter((0..rows as i32).flat_map(|x| [0, x]), features.device())?.reshape((rows, 2))?;
    SparseTensor::new(features.unsqueeze(1)?, &coordinates)
}

#[test]
fn a_mean_of_many_rows_keeps_its_digits() -> Result<()> {
    on_each_device(|device| {
        let most = if device.is_cpu() { 1_000_000 } else { 20_000 };
        for (rows, value) in [(32, 10_000_500f32), (33, 0.1), (2000, 10_000_500.0), (most, 0.1)] {
            let x = column(&Tensor::full(value, rows, device)?)?;
            let field = TensorField::new(x.features().clone(), &Tensor::zeros((rows, 2), DType::F32, device)?)?;
            for mean in [x.global_pool(Pooling::Average)?, field.voxelize(Reduction::Average)?] {
                assert_close(mean.features(), &Tensor::new(&[[value]], device)?, 1e-6)?;
            }
        }
        Ok(())
    })
}

#[test]
fn norms_do_not_care_how_far_from_zero_their_input_is() -> Result<()> {
    on_each_device(|device| {
        for (dtype, offset) in [(DType::F64, 1e9), (DType::F32, 1e7)] {
            let signs = Tensor::from_iter((0..3000).map(|row| f64::from(row % 2 * 2 - 1)), device)?.to_dtype(dtype)?;
            let upstream = random(&[3000, 1], 0, dtype, device)?;
            let pass = |offset: f64, instance: bool| {
                let (parameters, x) = (Parameters::new(0), Var::from_tensor(&(&signs + offset)?)?);
                let vb = parameters.builder(dtype, device);
                let y = match instance {
                    true => GroupNorm::instance(1, vb)?.forward(&column(&x)?)?,
                    false => BatchNorm::new(1, BatchNormConfig::default(), vb)?.forward_t(&column(&x)?, true)?,
                };
                assert_close(y.features(), &signs.unsqueeze(1)?, 1e-5)?;
                let (gradients, all) = ((y.features() * &upstream)?.backward()?, [vec![x], parameters.trainable()]);
                Result::Ok(
                    all.concat().iter().map(|variable| gradients.get(variable).unwrap().clone()).collect::<Vec<_>>(),
                )
            };
            for instance in [false, true] {
                let (far, near) = (pass(offset, instance)?, pass(0.0, instance)?);
                far.iter().zip(&near).try_for_each(|(far, near)| assert_close(far, near, 1e-6))?;
            }
        }
        Ok(())
    })
}

#[test]
fn activations_have_pytorchs_values_and_slopes_at_their_corners() -> Result<()> {
    use Activation::*;
    const INFINITY: f64 = f64::INFINITY;
    let tiny = (-30f64).exp();
    // The input, the output and the slope.
    let cases = [
        (Softplus, [INFINITY, INFINITY, 1.0]),
        (Softplus, [-INFINITY, 0.0, 0.0]),
        (Softplus, [-30.0, tiny, tiny]),
        (Softplus, [0.0, std::f64::consts::LN_2, 0.5]),
        (Softplus, [1000.0, 1000.0, 1.0]),
        (Relu6, [0.0, 0.0, 0.0]),
        (Relu6, [3.0, 3.0, 1.0]),
        (Relu6, [6.0, 6.0, 0.0]),
        (Relu6, [INFINITY, 6.0, 0.0]),
        (Relu, [0.0, 0.0, 0.0]),
        (LeakyRelu(0.25), [0.0, 0.0, 0.25]),
        (Elu(0.5), [0.0, 0.0, 0.5]),
        (Elu(0.5), [-1e-10, -5e-11, 0.5]),
        (Elu(0.5), [1000.0, 1000.0, 1.0]),
        (Elu(0.5), [-INFINITY, -0.5, 0.0]),
        (Gelu, [1.0, 0.841_344_746_068_543, 1.083_315_470_587_686]),
        (Gelu, [-1000.0, 0.0, 0.0]),
        (Silu, [-1000.0, 0.0, 0.0]),
        (Silu, [1000.0, 1000.0, 1.0]),
        (Sigmoid, [-30.0, tiny, tiny]),
        (Sigmoid, [-INFINITY, 0.0, 0.0]),
        (Tanh, [INFINITY, 1.0, 0.0]),
    ];
    on_each_device(|device| {
        for (activation, [input, output, slope]) in cases {
            let x = Var::new(&[input as f32], device)?;
            let y = activation.forward(&column(&x)?)?;
            let got = [values(y.features())?[0], values(y.features().backward()?.get(&x).unwrap())?[0]];
            let close = |(got, want): (&f64, f64)| *got == want || (got / want - 1.0).abs() < 2e-6;
            assert!(got.iter().zip([output, slope]).all(close), "{activation:?} of {input} gives {got:?}");

            let nan = activation.forward(&column(&Tensor::new(&[f32::NAN], device)?)?)?;
            assert!(values(nan.features())?[0].is_nan(), "{activation:?} hides NaN");
        }
        Ok(())
    })
}
