//! Training runs: what they refuse, and what they survive.

use std::ops::ControlFlow;

use candle_core::{DType, Device};
use candle_minkowski::nn::{Dropout, Linear, Sequential, SparseModule};
use candle_minkowski::{Precision, TensorField};
use candle_minkowski_scene::config::{Class, Feature, Optimizer};
use candle_minkowski_scene::{
    Config, Error, Event, Field, Model, PointCloud, Preset, Result, Segmenter, Trainer, limits, synthetic,
};
use candle_nn::VarBuilder;

use crate::support::{assert_fails, flat_weights, on_threads, quietly, stop_after, tiny_config, values};

#[test]
fn an_interrupted_run_resumes_to_the_same_bits_on_other_threads() -> Result<()> {
    let town = synthetic::town(1, 2);
    for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
        let (folder, mut config) = (tempfile::tempdir()?, tiny_config(6));
        config.training.optimizer = optimizer;
        let trainer = || Trainer::new(config.clone()).train_on([&town]);
        let unbroken = on_threads(1, || trainer().run(quietly))?;

        let stopped = on_threads(2, || trainer().folder(folder.path()).run(stop_after(3)));
        assert!(matches!(stopped, Err(Error::Interrupted)));
        assert_fails(trainer().folder(folder.path()).run(quietly), "already holds a run");
        let resumed = on_threads(5, || trainer().folder(folder.path()).resume(true).run(quietly))?;
        assert_eq!(flat_weights(&resumed), flat_weights(&unbroken));
        assert_eq!(flat_weights(&Model::read(folder.path().join("model.safetensors"))?), flat_weights(&unbroken));
        assert_eq!(std::fs::read_to_string(folder.path().join("log.jsonl"))?.lines().count(), 6);
    }
    Ok(())
}

#[test]
fn a_run_is_not_resumed_with_other_settings_or_data() -> Result<()> {
    let (folder, towns) = (tempfile::tempdir()?, [1, 2].map(|seed| synthetic::town(seed, 2)));
    let run =
        |steps, town| Trainer::new(tiny_config(steps)).train_on([town]).folder(folder.path()).resume(true).run(quietly);
    run(1, &towns[0])?;
    assert_fails(run(2, &towns[0]), "another `training.steps`");
    assert_fails(run(1, &towns[1]), "other training data");
    let mixed = Trainer::new(tiny_config(1)).train_on([&towns[0]]).dtype(DType::BF16);
    assert_fails(mixed.folder(folder.path()).resume(true).run(quietly), "started in f32");
    Ok(())
}

#[test]
fn dropout_resumes_to_the_same_bits() -> Result<()> {
    let (folder, town) = (tempfile::tempdir()?, synthetic::town(1, 2));
    let network = |config: &Config, vb: VarBuilder| {
        let classifier = Linear::new(config.input_channels(), config.classes.len(), true, vb)?;
        Ok(Sequential::new().then(Dropout::new(0.5, 1)).then(classifier))
    };
    let trainer = || Trainer::new(tiny_config(4)).train_on([&town]).network(network);
    assert!(matches!(trainer().folder(folder.path()).run(stop_after(2)), Err(Error::Interrupted)));
    let resumed = trainer().folder(folder.path()).resume(true).run(quietly)?;
    assert_eq!(flat_weights(&resumed), flat_weights(&trainer().run(quietly)?));
    Ok(())
}

/// A user's network, which passes neither `seek` nor `set_precision` on.
struct Bare(Dropout, Linear);

impl Bare {
    fn new(config: &Config, vb: VarBuilder) -> candle_core::Result<Self> {
        Ok(Self(Dropout::new(0.5, 1), Linear::new(config.input_channels(), config.classes.len(), true, vb)?))
    }
}

impl SparseModule<TensorField> for Bare {
    fn forward_t(&self, x: &TensorField, train: bool) -> candle_core::Result<TensorField> {
        self.1.forward(&self.0.forward_t(x, train)?)
    }
}

#[test]
fn a_network_that_passes_nothing_on_resumes_and_takes_int8() -> Result<()> {
    let (folder, town) = (tempfile::tempdir()?, synthetic::town(1, 2));
    let trainer = || Trainer::new(tiny_config(4)).train_on([&town]).network(Bare::new);
    assert!(matches!(trainer().folder(folder.path()).run(stop_after(2)), Err(Error::Interrupted)));
    let resumed = trainer().folder(folder.path()).resume(true).run(quietly)?;
    assert_eq!(flat_weights(&resumed), flat_weights(&trainer().run(quietly)?));

    let mut segmenter = Segmenter::with_network(&resumed, DType::F32, &Device::Cpu, Bare::new)?;
    let exact = segmenter.segment(&town)?;
    segmenter.set_precision(Precision::Int8)?;
    assert_ne!(segmenter.segment(&town)?.confidence(), exact.confidence());
    Ok(())
}

#[test]
fn a_variable_without_a_gradient_is_named_unless_that_is_allowed() -> Result<()> {
    let town = synthetic::town(1, 2);
    let with_spare = |config: &Config, vb: VarBuilder| {
        Linear::new(1, 1, false, vb.pp("spare"))?;
        Bare::new(config, vb)
    };
    let trainer = || Trainer::new(tiny_config(1)).train_on([&town]).network(with_spare);
    assert_fails(trainer().run(quietly), "no gradient reached spare.linear.weight");
    trainer().allow_unused_variables(true).run(quietly).map(drop)
}

#[test]
fn a_run_records_its_own_config_and_keeps_another() -> Result<()> {
    let (folder, town) = (tempfile::tempdir()?, synthetic::town(1, 2));
    std::fs::write(folder.path().join("config.toml"), "# mine")?;
    Trainer::new(tiny_config(1)).train_on([&town]).folder(folder.path()).run(quietly)?;
    assert_eq!(Config::read(folder.path().join("config.toml"))?, tiny_config(1));
    assert_eq!(std::fs::read_to_string(folder.path().join("config.1.toml"))?, "# mine");
    Ok(())
}

#[test]
fn divergence_stops_the_run_and_spares_the_checkpoint() -> Result<()> {
    let (folder, town, mut config) = (tempfile::tempdir()?, synthetic::town(1, 2), tiny_config(40));
    // The weight decay alone multiplies every weight by a thousand million at each step.
    (config.training.learning_rate, config.training.weight_decay, config.training.checkpoint_every) = (1e9, 1.0, 1);
    let (checkpoint, mut last_good) = (folder.path().join("checkpoint.safetensors"), None);
    let result = Trainer::new(config).train_on([&town]).folder(folder.path()).run(|event| {
        if let Event::Saved { .. } = event {
            last_good = std::fs::read(&checkpoint).ok();
        }
        ControlFlow::Continue(())
    });
    assert!(matches!(result, Err(Error::Diverged { .. })), "{result:?}");
    assert_eq!(Some(std::fs::read(&checkpoint)?), last_good);
    assert!(!folder.path().join("model.safetensors").exists());
    Ok(())
}

#[test]
fn mistakes_are_reported_before_anything_is_written() -> Result<()> {
    let (parent, town) = (tempfile::tempdir()?, synthetic::town(1, 2));
    let attempt = |change: &dyn Fn(&mut Config)| {
        let mut config = tiny_config(1);
        change(&mut config);
        Trainer::new(config).train_on([&town]).folder(parent.path().join("run")).run(quietly)
    };
    assert_fails(attempt(&|config| config.classes.push(Class::new("water", [9]))), "no points of `water` [9]");
    assert_fails(attempt(&|config| config.features.push(Feature::Returns {})), "needs the field `return_number`");
    assert_fails(attempt(&|config| config.label_field = "truth".into()), "needs the field `truth`");
    assert_fails(attempt(&|config| config.classes[1].codes.push(2)), "code 2 is listed for both");
    assert_fails(attempt(&|config| config.voxel_size = f64::NAN), "voxel_size must be");
    assert_eq!(parent.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn configs_name_unknown_keys_and_keep_to_their_limits() -> Result<()> {
    for preset in [
        Preset::Aerial,
        Preset::Driving,
        Preset::Indoor,
        Preset::ScanNet200,
        Preset::S3dis,
        Preset::SemanticKitti,
        Preset::NuScenes,
    ] {
        assert_eq!(Config::from_toml(&Config::preset(preset).to_toml()?)?, Config::preset(preset));
    }
    let base = Config::preset(Preset::Aerial);
    assert_fails(base.merged_with("[training]\nstep = 5"), "unknown field `step`");
    assert_fails(base.merged_with("features = [{ kind = 'returns', window = 1 }]"), "unknown field `window`");
    assert_fails(base.merged_with("features = [{ kind = 'field', field = 'label' }]"), "is the label itself");

    let list = |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let settings: [(usize, &dyn Fn(usize) -> String); 6] = [
        (limits::CLASSES, &|n| format!("classes = [{}]", list(n, &|k| format!("{{ name = '{k}', codes = [{k}] }}")))),
        (limits::FEATURES, &|n| format!("features = [{}]", list(n, &|_| "{ kind = 'constant' }".into()))),
        (limits::CHANNELS, &|n| format!("network.stem_channels = {n}")),
        (limits::BLOCKS, &|n| format!("network.layers = [{}]", list(8, &|_| n.to_string()))),
        (limits::BATCH, &|n| format!("training.batch = {n}")),
        (limits::VIEWS, &|n| format!("segmenting.views = {n}")),
    ];
    for (limit, setting) in settings {
        base.merged_with(&setting(limit))?;
        assert_fails(base.merged_with(&setting(limit + 1)), &format!("to {limit}, not {}", limit + 1));
    }

    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, "#".repeat(limits::TEXT_BYTES))?;
    assert_eq!(base.merged_with_file(&file)?, base);
    std::fs::write(&file, "#".repeat(limits::TEXT_BYTES + 1))?;
    assert_fails(base.merged_with_file(&file), "larger than 1048576 bytes");
    Ok(())
}

#[test]
fn a_plain_minkunet_can_be_imported_from_its_bare_weights() -> Result<()> {
    let (folder, town, mut config) = (tempfile::tempdir()?, synthetic::town(1, 2), tiny_config(1));
    config.network.point_channels = 0;
    let trained = Trainer::new(config.clone()).train_on([&town]).run(quietly)?;
    let bare = trained.weights().iter().map(|(name, tensor)| (format!("module.{name}"), tensor.clone())).collect();
    let path = folder.path().join("bare.safetensors");
    candle_core::safetensors::save(&bare, &path)?;

    assert_fails(Model::read(&path), "bare weights");
    assert_eq!(flat_weights(&Model::import(&path, config.clone())?), flat_weights(&trained));
    config.classes.pop();
    assert_fails(Model::import(&path, config), "final.");
    Ok(())
}

#[test]
fn a_run_is_not_resumed_with_other_values_of_a_feature() -> Result<()> {
    let (folder, mut town, mut config) = (tempfile::tempdir()?, synthetic::town(1, 2), tiny_config(1));
    config.features.push(Feature::Rank { field: "intensity".into() });
    let mut run = |name: &str, last: u16| {
        town.set_field(Field::new(name, (1..town.len()).map(|k| k as u16).chain([last])))?;
        Trainer::new(config.clone()).train_on([&town]).folder(folder.path()).resume(true).run(quietly)
    };
    run("intensity", 1)?;
    run("unused", 2)?;
    assert_fails(run("intensity", 2), "other training data");
    Ok(())
}

#[test]
fn a_run_that_ends_while_another_is_loading_is_kept() -> Result<()> {
    let town = synthetic::town(1, 2);
    for resume in [false, true] {
        let (folder, mut first) = (tempfile::tempdir()?, None);
        let trainer = |steps| Trainer::new(tiny_config(steps)).train_on([&town]).folder(folder.path());
        let second = trainer(2).resume(resume).run(|event| {
            first.get_or_insert_with(|| trainer(1).run(quietly).unwrap());
            quietly(event)
        });
        assert_fails(second, "another run wrote to this folder");
        assert_eq!(flat_weights(&Model::read(folder.path().join("model.safetensors"))?), flat_weights(&first.unwrap()));
        assert_eq!(std::fs::read_to_string(folder.path().join("log.jsonl"))?.lines().count(), 1);
    }
    Ok(())
}

#[test]
fn a_stop_does_not_wait_for_a_validation() -> Result<()> {
    let (town, mut config) = (synthetic::town(1, 2), tiny_config(2));
    for validate_every in [1, 0] {
        config.training.validate_every = validate_every;
        let (folder, mut scored) = (tempfile::tempdir()?, 0);
        let trainer = || Trainer::new(config.clone()).train_on([&town]).validate_on([&town]);
        let stopped = trainer().folder(folder.path()).run(|event| match event {
            Event::Validating => ControlFlow::Break(()),
            Event::Validated { .. } => panic!("the validation went on"),
            _ => ControlFlow::Continue(()),
        });
        assert!(matches!(stopped, Err(Error::Interrupted)));
        let resumed = trainer().folder(folder.path()).resume(true).run(|event| {
            scored += usize::from(matches!(event, Event::Validated { step: 2, .. }));
            quietly(event)
        })?;
        assert_eq!((scored, flat_weights(&resumed)), (1, flat_weights(&trainer().run(quietly)?)));
    }
    Ok(())
}

#[test]
fn validation_data_without_labels_is_refused_before_the_first_step() -> Result<()> {
    let (town, mut raw) = (synthetic::town(1, 2), PointCloud::new(vec![[0.0; 3]])?);
    raw.set_field(Field::new("classification", [0u8]))?;
    let result = Trainer::new(tiny_config(2)).train_on([&town]).validate_on([&raw]).run(stop_after(1));
    assert_fails(result, "no point of the validation data has a label");
    Ok(())
}

#[test]
fn a_picture_that_cannot_be_written_does_not_end_a_run() -> Result<()> {
    let (folder, town, mut missed) = (tempfile::tempdir()?, synthetic::town(1, 2), 0);
    ["curves.png", "confusion.png"].into_iter().try_for_each(|name| std::fs::create_dir(folder.path().join(name)))?;
    Trainer::new(tiny_config(1)).train_on([&town]).validate_on([&town]).folder(folder.path()).run(|event| {
        missed += usize::from(matches!(event, Event::NotDrawn(_)));
        quietly(event)
    })?;
    assert!(missed == 2 && folder.path().join("model.safetensors").is_file());
    Ok(())
}

#[test]
fn a_far_outlier_does_not_fail_a_run() -> Result<()> {
    let (town, mut config) = (synthetic::town(1, 2), tiny_config(30));
    config.classes.push(Class::new("noise", [7]));
    (config.voxel_size, config.training.batch) = (0.25, 1);
    let [x, y, _] = town.positions()[0];
    for outlier in [[x, y, 2e6], [x, y, -9e8], [9e8, y, 0.0]] {
        let mut cloud = PointCloud::new([town.positions(), &[outlier]].concat())?;
        cloud.set_field(Field::new("label", values(&town, "label").into_iter().chain([7.0])))?;
        Trainer::new(config.clone()).train_on([&cloud]).validate_on([&cloud]).run(quietly)?;
    }
    Ok(())
}
