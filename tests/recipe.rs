//! Losses, schedules, optimizers and dense layers against PyTorch's results, which `fixtures/make_recipe.py` recorded.

mod common;

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, focal, lovasz_softmax, soft_iou};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{CoordinateMapManager, MapConfig, Reduction, SparseTensor, ToDenseConfig, Window};
use common::{assert_close, assert_error, on_each_device, random, relative_error, values};

fn recorded(device: &Device) -> Result<Weights> {
    let stored = Weights::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recipe.safetensors"))?;
    stored.iter().map(|(name, tensor)| Ok((name.to_owned(), tensor.to_device(device)?))).collect()
}

#[test]
fn losses_match() -> Result<()> {
    on_each_device(|device| {
        let (torch, plain) = (recorded(device)?, LossConfig::default().ignore_label(-1));
        let (labels, weighted) = (torch.get("labels")?, plain.clone().class_weights(torch.get("weights")?.clone()));
        // The Lovász loss's authors compute in f32.
        for (dtype, tolerance) in [(DType::F64, 5e-6), (DType::F32, 1e-5)] {
            let x = Var::from_tensor(&torch.get("logits")?.to_dtype(dtype)?)?;
            let sets = plain.clone().label_sets(vec![vec![0, 2], vec![1, 3, 4]]);
            for (name, loss) in [
                ("smoothed", cross_entropy(&x, labels, &weighted.clone().label_smoothing(0.2))?),
                ("focal", focal(&x, labels, 2.0, &weighted)?),
                ("lovasz", lovasz_softmax(&x, labels, &plain)?),
                ("sets", cross_entropy(&x, torch.get("partial")?, &sets)?),
            ] {
                assert_close(&loss, torch.get(&format!("{name}.value"))?, tolerance)?;
                assert_close(loss.backward()?.get(&x).unwrap(), torch.get(&format!("{name}.gradient"))?, tolerance)?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_set_of_classes_costs_only_where_it_rules_one_out() -> Result<()> {
    on_each_device(|device| {
        let (config, labels) =
            (LossConfig::default().label_sets(vec![vec![0, 1]]), Tensor::new(&[0u32, 1, 2, 3], device)?);
        let with_last = |last: [f32; 3]| Tensor::new(&[[50., 0., 0.], [0., 50., 0.], [0., 0., 50.], last], device);
        for loss in [cross_entropy, soft_iou, lovasz_softmax] {
            let cost = |last| loss(&with_last(last)?, &labels, &config)?.to_scalar::<f32>();
            assert!(cost([50., 0., 0.])? < 1e-6 && cost([50., 50., 0.])? < 1e-6 && cost([0., 0., 50.])? > 0.1);
        }
        let x = with_last([0.; 3])?;
        assert_error(cross_entropy(&x, &labels, &config.clone().label_sets(vec![vec![3]])), &["label set [3]"]);
        assert_error(cross_entropy(&x, &labels, &config.clone().label_smoothing(1.5)), &["from 0 to 1"]);
        assert_error(focal(&x, &labels, f64::NAN, &config), &["gamma"]);
        Ok(())
    })
}

#[test]
fn one_cycle_with_groups_clipping_and_an_average_matches() -> Result<()> {
    on_each_device(|device| {
        let (torch, schedule) = (recorded(device)?, Schedule::one_cycle(0.1, 25, 0.3));
        let rates: Vec<_> = (0..25).map(|step| schedule.rate(step)).collect();
        assert!(relative_error(&rates, &values(torch.get("rates")?)?) < 1e-12);
        for name in ["adamw", "sgd"] {
            let parameters = Parameters::new(0);
            Linear::torch(3, 2, true, parameters.builder(DType::F64, device))?;
            parameters.load(&torch.under("start")?)?;
            let (all, mut average) = (parameters.trainable(), parameters.weights()?);
            let (bias, group) = (&all[..1], GroupConfig::default().rate_factor(0.25).weight_decay(0.0));
            let mut adamw = AdamW::new(all.clone(), AdamWConfig::new(0.0).weight_decay(0.1))?;
            let mut sgd = Sgd::new(all.clone(), SgdConfig::new(0.0).momentum(0.9).weight_decay(0.1))?;
            adamw.set_group(bias, group).and(sgd.set_group(bias, group))?;
            for (step, &rate) in rates.iter().enumerate() {
                let mut gradients = (all[0].sqr()?.sum_all()? + all[1].sqr()?.sum_all()?)?.backward()?;
                clip_gradient_norm(&mut gradients, &all, 3.0)?;
                adamw.set_learning_rate(rate);
                adamw.set_momentum(schedule.momentum(step).unwrap());
                sgd.set_learning_rate(rate);
                sgd.set_momentum(schedule.momentum(step).unwrap())?;
                if name == "sgd" {
                    sgd.step(&gradients)?
                } else {
                    adamw.step(&gradients)?
                }
                parameters.average_into(&mut average, 0.8)?;
            }
            for (kind, weights) in [("last", parameters.weights()?), ("average", average)] {
                weights
                    .iter()
                    .try_for_each(|(key, got)| assert_close(got, torch.get(&format!("{name}.{kind}.{key}"))?, 1e-9))?;
            }
        }
        Ok(())
    })
}

#[test]
fn dense_convolutions_match() -> Result<()> {
    on_each_device(|device| {
        let (torch, halving) =
            (recorded(device)?, ConvConfig::new(Window::cube([3; 2]).stride(2).padding(1)).bias(true));
        let grouped = ConvConfig::new(Window::cube([3, 2]).padding([3, 0]).dilation([1, 2])).groups(2).bias(true);
        for name in ["strided", "grouped", "transposed"] {
            for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::BF16, 3e-2)] {
                let (case, parameters) = (torch.under(name)?, Parameters::new(0));
                let vb = parameters.builder(DType::F32, device);
                let layer = match name {
                    "strided" => DenseConv::new(2, 3, halving.clone(), vb)?,
                    "grouped" => DenseConv::new(4, 6, grouped.clone(), vb)?,
                    _ => DenseConv::transposed(3, 2, halving.clone(), 1, vb)?,
                };
                parameters.load(&case.under("layer")?)?;
                let x = Var::from_tensor(&case.get("x")?.to_dtype(dtype)?)?;
                // The maps of another shape must not be taken for this one.
                layer.forward(&x.narrow(2, 0, 3)?)?;
                let y = layer.forward(&x)?;
                assert_close(&y, case.get("y")?, tolerance)?;
                let gradients = y.to_dtype(DType::F32)?.sqr()?.sum_all()?.backward()?;
                for (key, variable) in parameters.named_trainable().into_iter().chain([("x".into(), x)]) {
                    assert_close(gradients.get(&variable).unwrap(), case.get(&format!("gradient.{key}"))?, tolerance)?;
                }
                assert_error(layer.forward(case.get("layer.bias")?), &["2 more axes"]);
            }
        }
        Ok(())
    })
}

#[test]
fn a_bounded_transposed_convolution_is_the_dense_one_where_that_reaches() -> Result<()> {
    on_each_device(|device| {
        let (parameters, window) = (Parameters::new(0), Window::cube([3; 2]).stride(2).padding(1));
        let sparse = spconv::transposed(3, 2, window.clone(), parameters.builder(DType::F32, device))?;
        let weight = parameters.weights()?.get("weight")?.permute((3, 0, 1, 2))?;
        let dense = Weights::from_iter([("weight".into(), weight)]);
        let dense = dense.build(DType::F32, device, |vb| DenseConv::transposed(3, 2, window, 0, vb))?;

        let (corners, map) = (
            Tensor::new(&[[0, 0, 0], [0, 6, 4]], device)?,
            MapConfig::default().tensor_stride(2).spatial_shape([4, 3]),
        );
        let (features, manager) = (random(&[2, 3], 0, DType::F32, device)?, CoordinateMapManager::new(2)?);
        let x = SparseTensor::insert(features, &corners, &manager, &map, Reduction::First)?;
        let (y, whole) = (sparse.forward(&x)?, ToDenseConfig::default());
        assert_eq!((y.rows(), y.key().spatial_shape()), (8, Some(vec![7, 5])));
        assert_close(&y.to_dense(&whole)?, &dense.forward(&x.to_dense(&whole)?)?, 1e-6)
    })
}

#[test]
fn a_frozen_part_gets_no_gradient_and_keeps_its_statistics() -> Result<()> {
    on_each_device(|device| {
        let parameters = Parameters::partly_frozen(0, |name| name.starts_with("first."));
        let layer = |name: &str| {
            let vb = parameters.builder(DType::F32, device).pp(name);
            let conv = Conv::new(4, 4, ConvConfig::new(Window::cube([3; 2])).groups(2), vb.clone())?;
            Result::Ok(ConvNorm::new(conv, BatchNorm::new(4, BatchNormConfig::default(), vb)?))
        };
        let ((first, second), coordinates) = ((layer("first")?, layer("second")?), common::cloud(30, 2, 0, device)?);
        let x = SparseTensor::new(random(&[coordinates.dim(0)?, 4], 0, DType::F32, device)?, &coordinates)?;
        let mut part = parameters.weights()?;
        part.retain(|name| name == "first.bn.running_mean");
        part.insert("first.bn.running_mean", Tensor::new(&[-1f32; 4], device)?);
        assert_eq!(parameters.load_part(&part)?.len(), 11);

        let (before, frozen) = (parameters.weights()?, first.forward_t(&x, true)?);
        assert!(!frozen.features().track_op() && values(frozen.features())? == values(first.infer(&x)?.features())?);
        let loss = second.forward_t(&frozen, true)?.features().sqr()?.sum_all()?;
        AdamW::new(parameters.trainable(), AdamWConfig::new(0.1))?.backward_step(&loss)?;
        for (name, after) in parameters.weights()?.iter() {
            assert_eq!(values(after)? == values(before.get(name)?)?, name.starts_with("first."), "{name}");
        }
        Ok(())
    })
}
