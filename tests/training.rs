//! Parameters, weight files, optimizers, fused layers and narrow types.

mod common;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, soft_iou};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use candle_nn::VarBuilder;
use common::*;

const CPU: Device = Device::Cpu;

fn scene(channels: usize, device: &Device) -> Result<SparseTensor> {
    let coordinates = cloud(300, 3, 1, device)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, channels], 2, DType::F32, device)?, &coordinates)
}

fn unit(vb: VarBuilder) -> Result<(Conv, BatchNorm)> {
    Ok((
        Conv::new(4, 6, Window::cube([3; 3]), vb.pp("conv"))?,
        BatchNorm::new(6, BatchNormConfig::default(), vb.pp("norm"))?,
    ))
}

fn unit_weights(seed: u64) -> Result<Weights> {
    let parameters = Parameters::new(seed);
    unit(parameters.builder(DType::F32, &CPU))?;
    parameters.weights()
}

#[test]
fn initial_values_follow_from_the_seed_and_the_name() -> Result<()> {
    let kernel = |seed| values(unit_weights(seed)?.get("conv.kernel")?);
    assert!(kernel(1)? == kernel(1)? && kernel(1)? != kernel(2)?);
    let bound = (27f64 * 4.0).sqrt().recip();
    let largest = kernel(1)?.iter().fold(0f64, |largest, value| largest.max(value.abs()));
    assert!((0.98 * bound..=bound).contains(&largest));
    on_each_device(|device| {
        let vb = Parameters::new(1).builder(DType::F32, device);
        Linear::new(9, 9, true, vb.pp("earlier"))?;
        assert_eq!(values(unit(vb)?.0.filter().kernel())?, kernel(1)?);
        Ok(())
    })
}

#[test]
fn the_stock_networks_have_minkowski_engines_parameter_counts() -> Result<()> {
    for (name, want) in [("14A", 8_024_500), ("34C", 37_856_052)] {
        let parameters = Parameters::new(0);
        MinkUNet::new(3, 20, &MinkUNetConfig::named(name)?, parameters.builder(DType::F32, &CPU))?;
        assert_eq!(parameters.trainable().iter().map(|variable| variable.elem_count()).sum::<usize>(), want);
    }
    assert_error(MinkUNetConfig::named("35"), &["\"35\"", "34A"]);
    Ok(())
}

#[test]
fn loading_is_strict_and_all_or_nothing() -> Result<()> {
    let (good, parameters) = (unit_weights(1)?, Parameters::new(2));
    unit(parameters.builder(DType::F32, &CPU))?;
    let (mut missing, mut extra, mut misshapen) = (good.clone(), good.clone(), good.clone());
    missing.retain(|name| name != "norm.bn.weight");
    extra.insert("head.bias", Tensor::new(1f32, &CPU)?);
    misshapen.insert("norm.bn.running_var", Tensor::new(&[1f32], &CPU)?);
    for (weights, name) in [(missing, "norm.bn.weight"), (extra, "head.bias"), (misshapen, "norm.bn.running_var")] {
        assert_error(weights.build(DType::F32, &CPU, unit), &[name]);
        assert_error(parameters.load(&weights), &[name]);
        assert_close(parameters.weights()?.get("conv.kernel")?, unit_weights(2)?.get("conv.kernel")?, 0.0)?;
    }
    parameters.load(&good)?;
    assert_close(parameters.weights()?.get("conv.kernel")?, good.get("conv.kernel")?, 0.0)
}

#[test]
fn a_fused_layer_gives_what_its_parts_give() -> Result<()> {
    on_each_device(|device| {
        let (x, weights) = (scene(4, device)?, unit_weights(1)?);
        let ((conv, norm), parts) =
            (weights.build(DType::F32, device, unit)?, weights.build(DType::F32, device, unit)?);
        let fused = ConvNorm::new(conv, norm);
        for train in [true, false] {
            let want = parts.1.forward_t(&parts.0.forward(&x)?, train)?.relu()?;
            assert_close(fused.forward_t(&x, train)?.features(), want.features(), 1e-6)?;
        }
        assert_eq!(values(weights.get("norm.bn.running_mean")?)?, [0.0; 6]);
        Ok(())
    })
}

#[test]
fn narrow_types_stay_close_to_f32() -> Result<()> {
    let net = |vb: VarBuilder| MinkUNet::new(3, 5, &MinkUNetConfig::new([1; 8], [16; 8]).stem(16, 3), vb);
    let (parameters, x) = (Parameters::new(0), scene(3, &CPU)?);
    let want = net(parameters.frozen_builder(DType::F32, &CPU))?.forward_t(&x, false)?;
    for (dtype, precision, bound) in [
        (DType::F16, Precision::Native, 4e-3),
        (DType::BF16, Precision::Native, 3e-2),
        (DType::F32, Precision::Int8, 3e-2),
    ] {
        let mut narrow = parameters.weights()?.build(dtype, &CPU, net)?;
        narrow.set_precision(precision)?;
        let error = relative_error(
            &values(narrow.forward_t(&x.to_dtype(dtype)?, false)?.features())?,
            &values(want.features())?,
        );
        assert!(error > 0.0 && error < bound, "{dtype:?} {precision:?} is off by {error}");
    }
    Ok(())
}

fn descend(optimizer: &mut impl Optimizer, x: &Var, steps: usize) -> Result<()> {
    (0..steps).try_for_each(|_| optimizer.backward_step(&x.sqr()?.sum_all()?))
}

#[test]
fn adamw_follows_candles_and_resumes_exactly() -> Result<()> {
    on_each_device(|device| {
        let start = || Var::from_tensor(&random(&[50], 0, DType::F32, device)?);
        let (ours, theirs, resumed, config) = (start()?, start()?, start()?, AdamWConfig::new(0.05));
        descend(&mut AdamW::new(vec![ours.clone()], config)?, &ours, 6)?;
        descend(&mut candle_nn::AdamW::new_lr(vec![theirs.clone()], 0.05)?, &theirs, 6)?;
        assert_close(&ours, &theirs, 1e-5)?;

        let (mut first, mut second) =
            (AdamW::new(vec![resumed.clone()], config)?, AdamW::new(vec![resumed.clone()], config)?);
        descend(&mut first, &resumed, 2)?;
        second.load_state(&first.state()?)?;
        descend(&mut second, &resumed, 4)?;
        assert_close(&resumed, &ours, 0.0)
    })
}

#[test]
fn sgd_with_momentum_and_weight_decay() -> Result<()> {
    on_each_device(|device| {
        let x = Var::new(&[1f32], device)?;
        descend(&mut Sgd::new(vec![x.clone()], SgdConfig::new(0.125).momentum(0.5).weight_decay(2.0))?, &x, 2)?;
        // The velocity is 4, then 0.5 * 4 + 4 * 0.5.
        assert_eq!(values(&x)?, [1.0 - 0.125 * 4.0 - 0.125 * 4.0]);
        Ok(())
    })
}

#[test]
fn losses_have_their_defined_values() -> Result<()> {
    on_each_device(|device| {
        let logits = Tensor::new(&[[0.75f64, 0.25], [0.5, 0.5], [0.9, 0.1]], device)?.log()?;
        let labels = Tensor::new(&[0u8, 1, 255], device)?;
        let config = LossConfig::default().ignore_label(255).class_weights(Tensor::new(&[3f32, 1.0], device)?);
        let entropy = -(3.0 * 0.75f64.ln() + 0.5f64.ln()) / 4.0;
        assert_close(&cross_entropy(&logits, &labels, &config)?, &Tensor::new(entropy, device)?, 1e-14)?;
        let overlap = 1.0 - (3.0 * 1.75 / 2.5 + 1.5 / 2.25) / 4.0;
        assert_close(&soft_iou(&logits, &labels, &config)?, &Tensor::new(overlap, device)?, 1e-14)
    })
}

#[test]
fn group_norm_matches_candles_on_each_sample() -> Result<()> {
    on_each_device(|device| {
        let x = scene(6, device)?;
        let (weight, bias) = (random(&[6], 3, DType::F32, &CPU)?, random(&[6], 4, DType::F32, &CPU)?);
        for groups in [1, 2, 6] {
            let y = x.group_norm(groups, 1e-5, Some((&weight.to_device(device)?, &bias.to_device(device)?)))?;
            let dense = candle_nn::GroupNorm::new(weight.clone(), bias.clone(), 6, groups, 1e-5)?;
            for (given, got) in x.split()?.iter().zip(y.split()?) {
                let want = given.features.to_device(&CPU)?.t()?.unsqueeze(0)?.apply(&dense)?;
                assert_close(&got.features, &want.squeeze(0)?.t()?, 1e-5)?;
            }
        }
        Ok(())
    })
}

#[test]
fn kaiming_counts_the_offsets_in_its_fans() -> Result<()> {
    use candle_nn::init::{FanInOut, Init, NonLinearity, NormalOrUniform};
    for (fan, channels) in [(FanInOut::FanIn, 16.0), (FanInOut::FanOut, 64.0)] {
        let init = Init::Kaiming { dist: NormalOrUniform::Uniform, fan, non_linearity: NonLinearity::ReLU };
        let vb = Parameters::new(0).builder(DType::F32, &CPU);
        for new in [Conv::new, spconv::submanifold] {
            let conv = new(16, 64, ConvConfig::new(Window::cube([3; 3])).init(init), vb.clone())?;
            let variance = conv.filter().kernel().sqr()?.mean_all()?.to_scalar::<f32>()?;
            assert!((variance * 27.0 * channels / 2.0 - 1.0).abs() < 0.03, "{variance}");
        }
    }
    Ok(())
}

#[test]
fn dropout_is_seeded_and_off_in_evaluation() -> Result<()> {
    on_each_device(|device| {
        let x = scene(16, device)?;
        let x = x.with_features(x.features().ones_like()?)?;
        let (layer, again) = (Dropout::new(0.75, 9), Dropout::new(0.75, 9));
        let pass = |layer: &Dropout, train| values(layer.forward_t(&x, train)?.features());
        assert!(pass(&layer, false)?.iter().all(|&value| value == 1.0));
        let (first, second) = (pass(&layer, true)?, pass(&layer, true)?);
        again.seek(1);
        assert!(
            first != second && second == pass(&again, true)? && first.iter().all(|&value| value == 0.0 || value == 4.0)
        );
        assert!((first.iter().sum::<f64>() / first.len() as f64 - 1.0).abs() < 0.1);
        Ok(())
    })
}

#[test]
fn a_hybrid_window_has_minkowski_engines_order() -> Result<()> {
    let offsets = Window::hybrid([AxisExtent::Cube(3), AxisExtent::Cross(3), AxisExtent::Cube(3)]).offsets(1)?;
    let cube =
        [[0, 0, 0], [-1, 0, 0], [1, 0, 0], [0, 0, -1], [0, 0, 1], [-1, 0, -1], [-1, 0, 1], [1, 0, -1], [1, 0, 1]];
    assert_eq!(offsets, [&cube[..], &[[0, -1, 0], [0, 1, 0]]].concat());
    Ok(())
}

#[test]
fn a_profile_names_layers_and_maps() -> Result<()> {
    let (x, (conv, _)) = (scene(4, &CPU)?, unit(Parameters::new(0).builder(DType::F32, &CPU))?);
    let profiler = Profiler::default();
    let x = x.with_mode(Mode::default().profiler(&profiler));
    conv.forward(&x)?;
    conv.forward(&x)?.features().backward()?;
    let profile = profiler.take();
    let entries: Vec<_> = profile.entries().iter().map(|entry| (entry.name.as_str(), entry.calls)).collect();
    assert_eq!(entries, [("map: 27 offsets from [1, 1, 1] to [1, 1, 1]", 1), ("conv", 2), ("conv (backward)", 1)]);
    Ok(())
}
