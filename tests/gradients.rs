//! The gradients of layers against finite differences in `f64`, with strided inputs and with only some arguments tracked.

mod common;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{SparseTensor, Window};
use candle_nn::VarBuilder;
use common::{check_gradients, cloud, on_each_device, random};

const CHANNELS: usize = 4;

fn input(device: &Device) -> Result<SparseTensor> {
    let coordinates = cloud(40, 3, 1, device)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, CHANNELS], 2, DType::F64, device)?, &coordinates)
}

/// Checks a layer's input and parameters in training and in evaluation.
fn check_layer<M>(
    build: impl Fn(VarBuilder) -> Result<M>,
    run: impl Fn(&M, &SparseTensor, bool) -> Result<SparseTensor>,
) -> Result<()> {
    on_each_device(|device| {
        let (x, parameters) = (input(device)?, Parameters::new(0));
        build(parameters.builder(DType::F64, device))?;
        let (initial, names) = (parameters.weights()?, parameters.named_trainable().into_keys().collect::<Vec<_>>());
        let drawn = (3..).zip(&names).map(|(seed, name)| random(initial.get(name)?.dims(), seed, DType::F64, device));
        let inputs = std::iter::once(Ok(x.features().clone())).chain(drawn).collect::<Result<Vec<_>>>()?;
        for train in [false, true] {
            check_gradients(&inputs, |inputs| {
                let statistics = initial.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone()));
                let tensors = statistics.chain(names.iter().cloned().zip(inputs[1..].iter().cloned())).collect();
                let layer = build(VarBuilder::from_tensors(tensors, DType::F64, device))?;
                Ok(run(&layer, &x.with_features(inputs[0].clone())?, train)?.features().clone())
            })?;
        }
        Ok(())
    })
}

#[test]
fn blocks() -> Result<()> {
    let basic = BlockConfig::new(3);
    for (planes, config) in
        [(CHANNELS, basic), (2, basic.kind(BlockKind::Bottleneck).stride(2)), (CHANNELS, basic.squeeze_excite(2))]
    {
        check_layer(|vb| ResidualBlock::new(CHANNELS, planes, config, vb), ResidualBlock::forward_t)?;
    }
    Ok(())
}

#[test]
fn norms() -> Result<()> {
    let norm = |vb: VarBuilder| BatchNorm::new(CHANNELS, BatchNormConfig::default(), vb);
    check_layer(norm, |norm, x, train| norm.forward_residual(x, &x.relu()?, Activation::LeakyRelu(0.1), train))?;
    check_layer(
        |vb| Ok(LinearNorm::new(Linear::new(CHANNELS, CHANNELS, false, vb.clone())?, norm(vb)?)),
        LinearNorm::forward_t,
    )
}

#[test]
fn spconv_layers() -> Result<()> {
    check_layer(
        |vb| spconv::submanifold(CHANNELS, 3, ConvConfig::new(Window::cube([3, 1, 3])).bias(true), vb),
        Conv::forward_t,
    )
}

#[test]
fn activations() -> Result<()> {
    use Activation::*;
    on_each_device(|device| {
        let x = input(device)?;
        for activation in [Relu6, Elu(0.7), Gelu, Silu, Sigmoid, Tanh, Softplus, Softmax, LogSoftmax] {
            let run =
                |inputs: &[Tensor]| Ok(activation.forward(&x.with_features(inputs[0].clone())?)?.features().clone());
            check_gradients(&[(x.features() * 7.0)?], run)?;
        }
        Ok(())
    })
}
