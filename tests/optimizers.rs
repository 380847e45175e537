//! An optimizer trains every variable that it is given, or says why not.

mod common;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy, soft_iou};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use candle_nn::{VarBuilder, VarMap};
use common::*;

const CPU: &Device = &Device::Cpu;

fn scene() -> Result<SparseTensor> {
    let coordinates = cloud(50, 3, 1, CPU)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, 4], 2, DType::F32, CPU)?, &coordinates)
}

#[test]
fn a_variable_that_got_no_gradient_is_named_and_nothing_moves() -> Result<()> {
    let (parameters, x) = (Parameters::new(0), scene()?);
    let vb = parameters.builder(DType::F32, CPU);
    let (stem, head) = (Conv::new(4, 4, Window::cube([3; 3]), vb.pp("stem"))?, Linear::new(4, 2, true, vb.pp("head"))?);
    let (hidden, before) = (stem.forward(&x)?, parameters.weights()?);
    let softmax = candle_nn::ops::softmax_last_dim;
    let moved = |name| Result::Ok(values(parameters.weights()?.get(name)?)? != values(before.get(name)?)?);
    let trainable = Tensor::ones(4, DType::F32, CPU)?.mul(&head.forward(&x)?.features().sum_all()?.broadcast_as(4)?)?;
    let hidden_by_a_later_variable = hidden.apply(&|x: &Tensor| softmax(x)?.broadcast_mul(&trainable))?;
    for cut_off in [hidden.with_features(softmax(hidden.features())?)?, hidden_by_a_later_variable] {
        let loss = head.forward(&cut_off)?.features().sum_all()?;
        let wanted = ["stem.kernel", "allow_unused"];
        assert_error(AdamW::new(parameters.trainable(), AdamWConfig::new(0.1))?.backward_step(&loss), &wanted);
        assert_error(Sgd::new(parameters.trainable(), SgdConfig::new(0.1))?.backward_step(&loss), &wanted);
        assert!(!moved("head.linear.bias")?);
    }
    let loss = head.forward(&x)?.features().sum_all()?;
    AdamW::new(parameters.trainable(), AdamWConfig::new(0.1).allow_unused(true))?.backward_step(&loss)?;
    Sgd::new(parameters.trainable(), SgdConfig::new(0.1).allow_unused(true))?.backward_step(&loss)?;
    assert!(moved("head.linear.bias")? && !moved("stem.kernel")?);
    Ok(())
}

#[test]
fn the_statistics_in_a_var_map_need_no_gradient() -> Result<()> {
    let variables = VarMap::new();
    let norm = BatchNorm::new(4, BatchNormConfig::default(), VarBuilder::from_varmap(&variables, DType::F32, CPU))?;
    let loss = norm.forward_t(&scene()?, true)?.features().sum_all()?;
    Sgd::new(variables.all_vars(), SgdConfig::new(0.1))?.backward_step(&loss)?;
    assert_ne!(values(norm.running_mean())?, [0.0; 4]);

    let with_a_stranger = [vec![Var::ones((2, 3), DType::F32, CPU)?], variables.all_vars()].concat();
    assert_error(Sgd::new(with_a_stranger, SgdConfig::new(0.1))?.backward_step(&loss), &["variable 0 of shape [2, 3]"]);
    Ok(())
}

fn descend(optimizer: &mut impl Optimizer, x: &Var, steps: usize) -> Result<()> {
    (0..steps).try_for_each(|_| optimizer.backward_step(&x.sum_all()?))
}

#[test]
fn steps_too_small_for_a_half_precision_variable_add_up() -> Result<()> {
    on_each_device(|device| {
        for (dtype, rate, steps) in [(DType::BF16, 1e-3, 125), (DType::F16, 1.25e-4, 125)] {
            let (by_adam, by_sgd) = (Var::ones(3, dtype, device)?, Var::ones(3, dtype, device)?);
            descend(
                &mut AdamW::new(vec![by_adam.clone()], AdamWConfig::new(rate).weight_decay(0.0))?,
                &by_adam,
                steps,
            )?;
            descend(&mut Sgd::new(vec![by_sgd.clone()], SgdConfig::new(rate))?, &by_sgd, steps)?;
            assert_eq!([values(&by_adam)?, values(&by_sgd)?], [[1.0 - rate * steps as f64; 3]; 2]);
        }
        Ok(())
    })
}

#[test]
fn a_half_precision_variable_resumes_exactly_and_may_be_set() -> Result<()> {
    let sgd = |x: &Var| Sgd::new(vec![x.clone()], SgdConfig::new(1e-3));
    let x = Var::ones(1, DType::BF16, CPU)?;
    let (mut first, mut second) = (sgd(&x)?, sgd(&x)?);
    descend(&mut first, &x, 1)?;
    assert_eq!(values(&x)?, [1.0]);
    let mut state = first.state()?;
    second.load_state(&state)?;
    descend(&mut second, &x, 1)?;
    assert_eq!(values(&x)?, [1.0 - 1.0 / 256.0]);

    x.set(&Tensor::new(&[8f32], CPU)?.to_dtype(DType::BF16)?)?;
    descend(&mut second, &x, 1)?;
    assert_eq!(values(&x)?, [8.0]);

    // Format 1 has no f32 values.
    state.retain(|name| name == "steps");
    second.load_state(&state)?;
    descend(&mut second, &x, 1)?;
    assert_eq!(values(second.state()?.get("0.master")?)?, [f64::from(8f32 - 1e-3)]);
    Ok(())
}

#[test]
fn a_rate_or_a_class_weight_that_is_negative_or_not_finite_is_an_error() -> Result<()> {
    on_each_device(|device| {
        let (x, labels) = (Var::ones((1, 2), DType::F32, device)?, Tensor::new(&[0u32], device)?);
        for wrong in [f64::NAN, -0.1, f64::INFINITY] {
            let mut adam = AdamW::new(vec![x.clone()], AdamWConfig::new(0.1))?;
            let mut sgd = Sgd::new(vec![x.clone()], SgdConfig::new(0.1))?;
            adam.set_learning_rate(wrong);
            sgd.set_learning_rate(wrong);
            assert_error(descend(&mut adam, &x, 1), &["learning rate", &format!("{wrong:?}")]);
            assert_error(descend(&mut sgd, &x, 1), &["learning rate", &format!("{wrong:?}")]);
            assert_eq!(values(&x)?, [1.0; 2]);

            let config = LossConfig::default().class_weights(Tensor::new(&[1.0, wrong as f32], device)?);
            assert_error(cross_entropy(&x, &labels, &config), &["cross_entropy", "class weights", "[1]"]);
            assert_error(soft_iou(&x, &labels, &config), &["soft_iou", "class weights", "[1]"]);
        }
        Ok(())
    })
}
