//! Starting from another model.

use std::ops::ControlFlow;

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::{Apply, Linear, Sequential};
use candle_minkowski_scene::config::{Class, Feature, ParameterGroup};
use candle_minkowski_scene::{Config, Error, Event, Field, Model, Result, Segmenter, Trainer, synthetic};

use crate::support::{assert_fails, flat_weights, quietly, stop_after, tiny_config};

fn values(model: &Model, name: &str) -> Vec<f32> {
    let flat = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1();
    model.weights().get(name).and_then(flat).unwrap()
}

#[test]
fn the_order_of_the_classes_does_not_change_the_first_loss() -> Result<()> {
    let (model, mut town) = (Model::built_in()?, synthetic::town(1, 2));
    let code = |code: f64| {
        if code == 14.0 {
            1
        } else if code == 20.0 {
            3
        } else {
            code as u8
        }
    };
    town.set_field(Field::new("classification", crate::support::values(&town, "label").into_iter().map(code)))?;
    for name in ["intensity", "return_number", "number_of_returns"] {
        town.set_field(Field::new(name, vec![1u8; town.len()]))?;
    }
    let first_loss = |order: [usize; 5]| {
        let (mut config, mut loss) = (model.config().merged_with("training.crop_points = 2000").unwrap(), f64::NAN);
        config.classes = order.map(|class| config.classes[class].clone()).into();
        let stopped = Trainer::new(config).train_on([&town]).start_from(&model).run(|event| match event {
            Event::Step(step) => {
                loss = step.loss;
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        assert!(matches!(stopped, Err(Error::Interrupted)), "{stopped:?}");
        loss
    };
    let listed = first_loss([0, 1, 2, 3, 4]);
    assert!([[4, 3, 2, 1, 0], [2, 0, 4, 1, 3]].into_iter().all(|order| (first_loss(order) - listed).abs() < 1e-5));
    Ok(())
}

#[test]
fn classes_are_carried_over_by_name() -> Result<()> {
    let town = synthetic::town(1, 2);
    for (point_channels, bias) in [(4, "classifier.linear.bias"), (0, "final.bias")] {
        let mut config = tiny_config(2);
        config.network.point_channels = point_channels;
        let original = Trainer::new(config.clone()).train_on([&town]).run(quietly)?;
        config.classes = vec![Class::new("Power line", [14]), Class::new("object", [5, 6]), Class::new("ground", [2])];
        (config.training.learning_rate, config.training.seed) = (0.0, 9);
        let (trainer, mut told) = (|| Trainer::new(config.clone()).train_on([&town]).start_from(&original), None);
        let tuned = trainer().run(|event| {
            if let Event::FineTuning(transfer) = event {
                told = Some(format!("{:?} {:?} {:?}", transfer.kept_classes, transfer.new_classes, transfer.fresh));
            }
            quietly(event)
        })?;
        assert_eq!(told.unwrap(), r#"["Power line", "ground"] ["object"] []"#);
        let (old, new) = (values(&original, bias), values(&tuned, bias));
        assert!(new[0] == old[4] && !old.contains(&new[1]) && new[2] == old[0]);
        assert_eq!(values(&tuned, "conv0p1s1.kernel"), values(&original, "conv0p1s1.kernel"));
        assert_eq!(Segmenter::new(&tuned, DType::F32, &Device::Cpu)?.segment(&town)?.codes().len(), town.len());

        let folder = tempfile::tempdir()?;
        assert!(trainer().folder(folder.path()).run(stop_after(1)).is_err());
        let resumed = Trainer::new(config.clone()).train_on([&town]).folder(folder.path()).resume(true).run(quietly)?;
        assert_eq!(flat_weights(&resumed), flat_weights(&tuned));
    }
    Ok(())
}

#[test]
fn a_frozen_encoder_stays_as_it_is() -> Result<()> {
    let town = synthetic::town(1, 2);
    let original = Trainer::new(tiny_config(2)).train_on([&town]).run(quietly)?;
    let mut config = tiny_config(30).merged_with("training = { frozen = ['encoder'], average = 0.5, batch = 1 }")?;
    config.training.groups = vec![ParameterGroup::new(["*.bias"]), ParameterGroup::new(["decoder"])];
    config.training.groups[1].weight_decay = Some(0.1);
    config.training.groups[0].rate_factor = Some(0.0);
    let tuned = Trainer::new(config.clone()).train_on([&town]).start_from(&original).run(quietly)?;
    for name in original.weights().names() {
        let is_encoder = "embed conv0 conv1 conv2 conv3 conv4 bn0 bn1 bn2 bn3 bn4 block1 block2 block3 block4";
        let stays = is_encoder.split(' ').any(|layer| name.starts_with(layer));
        let (old, new) = (values(&original, name), values(&tuned, name));
        match name.ends_with(".bias") && !stays {
            true => assert!(old.iter().zip(new).all(|(old, new)| (old - new).abs() < 1e-6), "{name}"),
            false => assert_eq!(old == new, stays, "{name}"),
        }
    }
    config.training.frozen = vec!["backbone".into()];
    assert_fails(Trainer::new(config).train_on([&town]).run(quietly), "`backbone`, which is none of the layers");
    Ok(())
}

#[test]
fn a_frozen_norm_of_candles_keeps_its_statistics_too() -> Result<()> {
    let town = synthetic::town(1, 2);
    let network = |config: &Config, vb: candle_nn::VarBuilder| {
        let norm = Apply(candle_nn::batch_norm(config.input_channels(), 1e-5, vb.pp("norm"))?);
        Ok(Sequential::new().then(norm).then(Linear::new(config.input_channels(), 5, true, vb)?))
    };
    let original = Trainer::new(tiny_config(2)).train_on([&town]).network(network).run(quietly)?;
    let frozen = Trainer::new(tiny_config(2).merged_with("training.frozen = ['norm']")?).network(network);
    let tuned = frozen.train_on([&town]).start_from(&original).run(quietly)?;
    assert_ne!(values(&original, "norm.running_mean"), [0.0; 3]);
    assert_eq!(values(&tuned, "norm.running_mean"), values(&original, "norm.running_mean"));
    Ok(())
}

#[test]
fn only_fresh_parts_may_differ() -> Result<()> {
    let town = synthetic::town(1, 2);
    let original = Trainer::new(tiny_config(1)).train_on([&town]).run(quietly)?;
    let tune = |changes: &str, more: &[Feature]| {
        let mut config = tiny_config(1).merged_with(changes)?;
        config.features.extend_from_slice(more);
        config.training.learning_rate = 0.0;
        Trainer::new(config).train_on([&town]).start_from(&original).run(quietly)
    };
    let wider = "network.planes = [2, 2, 2, 2, 5, 2, 2, 2]\n";
    assert_fails(tune(wider, &[]), "`network.planes`");
    assert_fails(tune(&format!("{wider}training.fresh = ['block5']"), &[]), "training.fresh");
    let tuned = tune(&format!("{wider}training.fresh = ['decoder']"), &[])?;
    assert_eq!(values(&tuned, "block4.0.conv1.kernel"), values(&original, "block4.0.conv1.kernel"));
    assert!(tuned.config().training.fresh.is_empty());
    assert_fails(tune("training.fresh = ['decoder']", &[Feature::Constant {}]), "must hold embed.");
    tune("training.fresh = ['embed']", &[Feature::Constant {}]).map(drop)
}

#[test]
fn a_model_says_which_network_it_holds() -> Result<()> {
    let (folder, town) = (tempfile::tempdir()?, synthetic::town(1, 2));
    // It ignores the config, so nothing shows which of its rows are classes.
    let fixed = |_: &Config, vb: candle_nn::VarBuilder| Linear::new(3, 5, true, vb);
    Trainer::new(tiny_config(1)).train_on([&town]).network(fixed).folder(folder.path()).run(quietly)?;
    let model = Model::read(folder.path().join("model.safetensors"))?;
    assert_fails(Segmenter::new(&model, DType::F32, &Device::Cpu), "::Linear`, which only a program with its code");
    assert_fails(Trainer::new(tiny_config(1)).train_on([&town]).start_from(&model).run(quietly), "holds the network");
    let nameless = Model::new(model.config().clone(), model.weights().clone())?;
    assert_fails(Segmenter::new(&nameless, DType::F32, &Device::Cpu), "may hold another");

    let mut config = tiny_config(1);
    config.classes.reverse();
    assert_fails(
        Trainer::new(config).train_on([&town]).network(fixed).start_from(&model).run(quietly),
        "no layer follows",
    );
    Ok(())
}
