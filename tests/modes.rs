//! The mode reaches every layer, frozen models stay frozen, and live weights never go stale.

mod common;

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use candle_nn::VarBuilder;
use common::*;

const CPU: &Device = &Device::Cpu;

fn scene(seed: u64, device: &Device) -> Result<SparseTensor> {
    let coordinates = cloud(200, 3, 1, device)?;
    SparseTensor::new(random(&[coordinates.dim(0)?, 8], seed, DType::F32, device)?, &coordinates)
}

fn output(result: Result<impl Features>) -> Result<Vec<f64>> {
    values(result?.features())
}

/// A user's module: it has only `forward_t`, and rebuilds its tensor from the parts, as MinkowskiEngine programs do.
struct Own {
    first: Conv,
    norm: BatchNorm,
    dropout: Dropout,
    second: ChannelwiseConv,
    head: candle_nn::Linear,
}

impl Own {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            first: Conv::new(8, 8, Window::cube([3; 3]), vb.pp("first"))?,
            norm: BatchNorm::new(8, BatchNormConfig::default(), vb.pp("norm"))?,
            dropout: Dropout::new(0.5, 3),
            second: ChannelwiseConv::new(8, Window::cube([3; 3]), vb.pp("second"))?,
            head: candle_nn::linear(8, 4, vb.pp("head"))?,
        })
    }
}

impl SparseModule for Own {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        let x = SparseTensor::on_map(x.features().clone(), x.key(), x.manager())?;
        let x = self.dropout.forward_t(&self.norm.forward_t(&self.first.forward(&x)?, train)?, train)?;
        let y = self.second.forward(&x)?.apply(&self.head)?;
        assert!(x.mode().records() || !(x.features().track_op() || y.features().track_op()));
        Ok(y)
    }
}

/// Our norm alone, ours fused, and candle's.
fn norms(vb: VarBuilder) -> Result<Sequential> {
    Ok(Sequential::new()
        .then(BatchNorm::new(8, BatchNormConfig::default(), vb.pp("ours"))?)
        .then(ResidualBlock::new(8, 4, BlockConfig::new(3), vb.pp("block"))?)
        .then(Apply(candle_nn::batch_norm(4, 1e-5, vb.pp("theirs"))?)))
}

#[test]
fn training_passes_through_a_frozen_model_move_no_statistic() -> Result<()> {
    on_each_device(|device| {
        let (parameters, x) = (Parameters::new(0), scene(0, device)?);
        let source = norms(parameters.builder(DType::F32, device))?;
        let twin = norms(parameters.frozen_builder(DType::F32, device))?;
        let built = parameters.weights()?.build(DType::F32, device, norms)?;
        let (before, far) = (output(source.infer(&x))?, x.with_features((x.features() * 50.0)?)?);
        for _ in 0..3 {
            assert_eq!(output(twin.forward_t(&far, true))?, output(built.forward_t(&far, true))?);
        }
        for model in [&source, &twin, &built] {
            assert_eq!(output(model.infer(&x))?, before);
        }
        assert_eq!(values(parameters.weights()?.get("ours.bn.num_batches_tracked")?)?, [0.0]);
        Ok(())
    })
}

#[test]
fn a_twin_follows_every_statistic_of_its_source() -> Result<()> {
    let (parameters, x) = (Parameters::new(0), scene(0, CPU)?);
    let (twin, source) =
        (norms(parameters.frozen_builder(DType::F32, CPU))?, norms(parameters.builder(DType::F32, CPU))?);
    let before = output(twin.infer(&x))?;
    source.forward_t(&x, true)?;
    assert_ne!(values(parameters.weights()?.get("theirs.running_mean")?)?, [0.0; 4]);
    let after = twin.forward_t(&x, false)?;
    assert!(!after.features().track_op() && values(after.features())? != before);
    assert_close(after.features(), source.infer(&x)?.features(), 0.0)
}

#[test]
fn int8_reads_live_weights_as_they_are_now_and_constants_as_they_were() -> Result<()> {
    let new = |vb: VarBuilder| {
        let mut conv = Conv::new(8, 8, Window::cube([3; 3]), vb)?;
        conv.set_precision(Precision::Int8).map(|()| conv)
    };
    let (parameters, other, x) = (Parameters::new(0), Parameters::new(1), scene(0, CPU)?);
    let (live, twin) = (new(parameters.builder(DType::F32, CPU))?, new(parameters.frozen_builder(DType::F32, CPU))?);
    let shared = Weights::from_iter([("kernel".into(), live.filter().kernel().clone())]);
    let (constant, first) = (shared.build(DType::F32, CPU, new)?, output(live.infer(&x))?);
    let assert_current = || {
        let want = output(parameters.weights()?.build(DType::F32, CPU, new)?.infer(&x))?;
        assert!(want != first && output(live.infer(&x))? == want && output(twin.infer(&x))? == want);
        assert_eq!(output(constant.infer(&x))?, first);
        Result::Ok(())
    };
    let exact = live.forward(&x.with_mode(Mode::default().precision(Precision::Native)))?;
    Sgd::new(parameters.trainable(), SgdConfig::new(0.1))?.backward_step(&exact.features().sum_all()?)?;
    assert_current()?;
    new(other.builder(DType::F32, CPU))?;
    parameters.load(&other.weights()?)?;
    assert_current()
}

#[test]
fn constants_give_what_variables_give_in_every_layout() -> Result<()> {
    let new = |vb: VarBuilder| {
        Ok(Sequential::new()
            .then(spconv::submanifold(8, 21, Window::cube([3, 1, 3]), vb.pp(0))?)
            .then(Linear::new(21, 5, true, vb.pp(1))?)
            .then(Conv::new(5, 70, Window::cube([3; 3]), vb.pp(2))?))
    };
    on_each_device(|device| {
        let (parameters, x) = (Parameters::new(0), scene(0, device)?);
        let live: Sequential = new(parameters.builder(DType::F32, device))?;
        let constant = parameters.weights()?.build(DType::F32, device, new)?;
        for dtype in [DType::F32, DType::BF16] {
            let features = candle_core::Var::from_tensor(x.to_dtype(dtype)?.features())?;
            let pass = |model: &Sequential| {
                let y = model.forward_t(&x.with_features(features.as_tensor().clone())?, false)?;
                Result::Ok([values(y.features())?, values(y.features().backward()?.get(&features).unwrap())?])
            };
            assert!(pass(&live)? == pass(&constant)?);
        }
        let kernel = random(&[2, 3, 5, 40], 0, DType::F32, device)?;
        assert_close(Filter::constant(kernel.clone(), None)?.kernel(), &kernel, 0.0)
    })
}

#[test]
fn a_module_without_set_precision_says_so_and_takes_it_from_the_mode() -> Result<()> {
    let (vb, x) = (Parameters::new(0).builder(DType::F32, CPU), scene(0, CPU)?);
    let (mut own, mut by_hand) = (Own::new(vb.clone())?, Own::new(vb.clone())?);
    by_hand.first.set_precision(Precision::Int8)?;
    let (exact, rounded) = (output(own.infer(&x))?, output(by_hand.infer(&x))?);
    assert_ne!(exact, rounded);

    assert_error(own.set_precision(Precision::Int8), &["Own", "with_mode"]);
    assert_eq!(output(own.infer(&x.with_mode(Mode::default().precision(Precision::Int8))))?, rounded);
    assert_eq!(output(by_hand.infer(&x.with_mode(Mode::default().precision(Precision::Native))))?, exact);

    let mut wrapped = Sequential::new().then(Activation::Identity).then(Own::new(vb.clone())?);
    wrapped.set_precision(Precision::Int8)?;
    let y = wrapped.infer(&x)?;
    assert_eq!(values(y.features())?, rounded);
    assert_eq!(format!("{:?}", y.mode()), format!("{:?}", x.mode()));
    wrapped.set_precision(Precision::Native)?;
    assert_eq!(output(wrapped.infer(&x))?, exact);
    Ok(())
}

#[test]
fn the_stock_modules_round_the_same_layers_by_either_way() -> Result<()> {
    let (vb, x) = (Parameters::new(0).builder(DType::F32, CPU), scene(0, CPU)?);
    let unet = MinkUNetConfig::new([1; 8], [8; 8]).stem(8, 3).block(BlockConfig::new(3).squeeze_excite(2));
    let modules: [Box<dyn SparseModule>; 2] =
        [Box::new(SqueezeExcite::new(8, 2, vb.pp("se"))?), Box::new(MinkUNet::new(8, 3, &unet, vb.clone())?)];
    for mut module in modules {
        let exact = output(module.infer(&x))?;
        let by_mode = output(module.infer(&x.with_mode(Mode::default().precision(Precision::Int8))))?;
        module.set_precision(Precision::Int8)?;
        assert!(by_mode != exact && by_mode == output(module.infer(&x))?);
    }
    let mut spared = Linear::new(8, 8, true, vb)?.never_int8();
    let exact = output(spared.forward(&x))?;
    spared.set_precision(Precision::Int8)?;
    assert_eq!(output(spared.forward(&x.with_mode(Mode::default().precision(Precision::Int8))))?, exact);
    Ok(())
}

#[test]
fn a_module_without_seek_resumes_with_the_same_masks() -> Result<()> {
    let (vb, x) = (Parameters::new(0).builder(DType::F32, CPU), scene(0, CPU)?);
    let unbroken = Own::new(vb.clone())?;
    let passes = (0..3).map(|_| output(unbroken.forward_t(&x, true))).collect::<Result<Vec<_>>>()?;
    assert_ne!(passes[1], passes[2]);
    assert_eq!(output(Own::new(vb.clone())?.forward_t(&x.with_mode(Mode::default().step(2)), true))?, passes[2]);

    let wrapped = Sequential::new().then(Own::new(vb)?);
    wrapped.seek(1);
    assert_eq!([output(wrapped.forward_t(&x, true))?, output(wrapped.forward_t(&x, true))?], passes[1..]);
    Ok(())
}

#[test]
fn a_dropout_that_runs_twice_in_a_step_draws_two_masks() -> Result<()> {
    let (layer, x) = (Dropout::new(0.5, 0), scene(0, CPU)?);
    let step = || {
        let x = x.with_mode(Mode::default().step(7));
        Result::Ok([output(layer.forward_t(&x, true))?, output(layer.forward_t(&x, true))?])
    };
    let masks = step()?;
    assert!(masks[0] != masks[1] && masks == step()?);
    Ok(())
}

#[test]
fn infer_records_nothing_and_folds_the_norms_of_a_model_in_training() -> Result<()> {
    on_each_device(|device| {
        let (parameters, x) = (Parameters::new(0), scene(0, device)?);
        let own = Own::new(parameters.builder(DType::F32, device))?;
        let (inferred, recorded) = (own.infer(&x)?, own.forward_t(&x, false)?);
        assert!(!inferred.features().track_op() && inferred.mode().records() && recorded.features().track_op());
        assert_close(inferred.features(), recorded.features(), 1e-6)?;

        let parameters = Parameters::new(0);
        let live = norms(parameters.builder(DType::F32, device))?;
        live.forward_t(&x, true)?;
        assert_close(
            live.infer(&x)?.features(),
            parameters.weights()?.build(DType::F32, device, norms)?.forward_t(&x, false)?.features(),
            0.0,
        )
    })
}

/// One of two threads that share a batch.
struct Replica(Arc<(Mutex<[Vec<f64>; 2]>, Barrier)>, usize);

impl AllReduce for Replica {
    fn sum(&self, values: &mut [f64]) -> Result<()> {
        let (shares, meeting) = &*self.0;
        shares.lock().unwrap()[self.1] = values.to_vec();
        meeting.wait();
        let [first, second] = shares.lock().unwrap().clone();
        values.iter_mut().zip(first.iter().zip(second)).for_each(|(sum, (first, second))| *sum = first + second);
        meeting.wait();
        Ok(())
    }
}

#[test]
fn replicas_normalise_over_the_whole_batch_even_far_from_zero() -> Result<()> {
    let exchange = Arc::new((Mutex::default(), Barrier::new(2)));
    let share = |rank: usize, rows: &[f64]| {
        let norm = BatchNorm::new(1, BatchNormConfig::default(), Parameters::new(0).builder(DType::F64, CPU))?;
        let coordinates = Tensor::from_iter((0..rows.len() as i32).flat_map(|x| [0, x]), CPU)?.reshape(((), 2))?;
        let x = SparseTensor::new((Tensor::new(rows, CPU)?.unsqueeze(1)? + 1e9)?, &coordinates)?;
        let x = x.with_mode(Mode::default().replicas(Arc::new(Replica(exchange.clone(), rank))));
        output(norm.forward_t(&SparseTensor::on_map(x.features().clone(), x.key(), x.manager())?, true))
    };
    let (first, second) = std::thread::scope(|scope| {
        let other = scope.spawn(|| share(1, &[1.0, -1.0, 1.0]));
        (share(0, &[-1.0]), other.join().unwrap())
    });
    assert!(relative_error(&[first?, second?].concat(), &[-1.0, 1.0, -1.0, 1.0]) < 1e-5);
    Ok(())
}

#[test]
fn optimizer_steps_and_frozen_inference_share_a_pool() -> Result<()> {
    let work = |threads| {
        let (parameters, x) = (Parameters::new(0), scene(0, CPU)?);
        let x = x.with_features(random(&[x.rows(), 96], 0, DType::F32, CPU)?)?;
        let new = |vb| Conv::new(96, 96, Window::cube([3; 3]), vb);
        let (net, twin) = (new(parameters.builder(DType::F32, CPU))?, new(parameters.frozen_builder(DType::F32, CPU))?);
        let gradients = net.forward(&x)?.features().backward()?;
        let adam = || AdamW::new(parameters.trainable(), AdamWConfig::new(1e-3));
        let (mut outside, inside) = (adam()?, Mutex::new(adam()?));
        let job = |number: usize| match number % 3 {
            0 => inside.lock().unwrap().step(&gradients),
            _ => twin.forward(&x).map(drop),
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        std::thread::scope(|scope| {
            use rayon::prelude::*;
            let stepping = scope.spawn(|| (0..60).try_for_each(|_| outside.step(&gradients)));
            pool.install(|| (0..150).into_par_iter().with_max_len(1).try_for_each(job))?;
            (0..150).into_par_iter().with_max_len(1).try_for_each(job)?;
            stepping.join().unwrap()
        })
    };
    let (done, outcome) = mpsc::channel();
    std::thread::spawn(move || done.send([2, 4].into_iter().try_for_each(work)));
    outcome.recv_timeout(Duration::from_secs(600)).expect("a deadlock")
}
