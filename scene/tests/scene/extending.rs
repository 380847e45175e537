//! Heads, targets, losses, augmentations and labels of the user's own.

#[expect(dead_code, reason = "its `main`")]
#[path = "../../examples/instances.rs"]
mod instances;

use std::sync::{Arc, Barrier, Mutex};

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::loss::cross_entropy;
use candle_minkowski::nn::{Linear, SparseModule, Weights};
use candle_minkowski::{AllReduce, Features, TensorField};
use candle_minkowski_scene::config::{Class, Feature, LabelGroup, Quantity};
use candle_minkowski_scene::{
    Batch, Config, Confusion, Event, Field, Group, Model, Outputs, PointCloud, Result, Segmenter, Trainer, io,
    synthetic,
};

use crate::support::{assert_fails, flat_weights, on_threads, quietly, stop_after, tiny, tiny_config, values};

const EVERYTHING: &str = "
    [augmentation]
    mix3d = 0.5
    laser_mix = 0.5
    elastic = [{ spacing = 3.0, shift = 0.3 }]
    [training]
    accumulate = 2
    schedule = 'one_cycle'
    clip = 0.5
    average = 0.9
    label_smoothing = 0.1
    focal_gamma = 1.0
    lovasz_weight = 1.0";

#[test]
fn the_instance_example_resumes_to_the_same_bits_with_the_whole_recipe() -> Result<()> {
    let (folder, towns) = (tempfile::tempdir()?, [1, 2, 3].map(|seed| synthetic::town(seed, 2)));
    let config = tiny_config(10).merged_with(EVERYTHING)?;
    let trainer = || {
        instances::trainer(config.clone(), &towns).augment(|crop, seed| crop.retain(|at, _| seed >> (at % 64) & 1 == 1))
    };
    let unbroken = on_threads(1, || trainer().run(quietly))?;
    assert!(trainer().folder(folder.path()).run(stop_after(3)).is_err());
    let resumed = on_threads(3, || trainer().folder(folder.path()).resume(true).run(quietly))?;
    assert_eq!(flat_weights(&resumed), flat_weights(&unbroken));
    let log = std::fs::read_to_string(folder.path().join("log.jsonl"))?;
    assert!(log.contains(r#""samples":4"#) && log.contains(r#""metrics":{"recall":"#), "{log}");
    assert_fails(Trainer::new(resumed.config().clone()).train_on(&towns).run(quietly), "nothing would train");
    Ok(())
}

/// A wall along x, with a normal along y. Its lower half is of one class.
fn wall(features: Vec<Feature>) -> Result<(PointCloud, Config)> {
    let mut cloud =
        PointCloud::new((0..400).map(|at| [f64::from(at % 20) / 4.0, 0.0, f64::from(at / 20) / 4.0]).collect())?;
    cloud.set_field(Field::new("label", (0..400).map(|at| u8::from(at < 200))))?;
    [("nx", 0f32), ("ny", 1.0), ("nz", 0.0)]
        .into_iter()
        .try_for_each(|(name, v)| cloud.set_field(Field::new(name, [v; 400])))?;
    let config = Config::new(0.5, vec![Class::new("high", [0]), Class::new("low", [1])], features);
    Ok((cloud, config.merged_with("network.point_channels = 0\ntraining.batch = 1\naugmentation.fading = 1.0")?))
}

fn plain_fields() -> Vec<Feature> {
    ["nx", "ny", "nz"].map(|name| Feature::Field { field: name.into(), scale: 1.0, offset: 0.0 }).into()
}

#[test]
fn normals_and_vectors_move_with_their_points() -> Result<()> {
    for features in
        [vec![Feature::Normal { window: None }], vec![Feature::Normal { window: Some(1.0) }], plain_fields()]
    {
        let (cloud, config) = wall(features)?;
        let to_corner =
            |cloud: &PointCloud| Ok(cloud.positions().iter().flatten().map(|value| -value as f32).collect());
        let trainer = Trainer::new(config).train_on([&cloud]).target(Quantity::vector("corner"), to_corner);
        let sheared = trainer.augment(|crop, _| crop.transform(|[x, y, z]| [x + z, y, z]));
        for batch in sheared.batches()?.take(6) {
            let batch = batch?;
            let (normals, ways) = (batch.input().features(), batch.target("corner")?);
            let corners = (batch.input().positions().narrow(1, 1, 3)?.to_dtype(DType::F32)? * 0.5)?.add(ways)?;
            let largest = |x: Tensor| x.abs()?.max_all()?.to_scalar::<f32>();
            assert!(largest(corners.broadcast_sub(&corners.get(0)?)?)? < 1e-3);
            assert!(largest((normals * ways)?.sum(1)?)? < 1e-3 && largest((normals.sqr()?.sum(1)? - 1.0)?)? < 1e-4);
        }
    }
    Ok(())
}

#[test]
fn views_turn_normals_and_turn_vectors_back() -> Result<()> {
    let (cloud, mut config) = wall(plain_fields())?;
    config.heads = vec![Quantity::vector("normal"), Quantity::values("seen", 3)];
    config.segmenting.views = 5;
    let same = Tensor::eye(3, DType::F32, &Device::Cpu)?;
    let weights = Weights::from_iter([("weight".into(), Tensor::cat(&[&same.narrow(0, 0, 2)?, &same, &same], 0)?)]);
    let repeating = |_: &Config, vb: candle_nn::VarBuilder| Linear::torch(3, 8, false, vb);
    let mut segmenter = Segmenter::with_network(&Model::new(config, weights)?, DType::F32, &Device::Cpu, repeating)?;
    assert_fails(segmenter.keep_outputs(["embedding"]), r#"among ["logits", "normal", "seen"]"#);
    segmenter.keep_outputs(["normal", "seen"])?;
    let prediction = segmenter.segment(&cloud)?;
    let [normal, seen] = ["normal", "seen"].map(|name| prediction.output(name).unwrap().to_vec2::<f32>().unwrap());
    assert!(normal.iter().all(|row| row[0].abs() < 1e-6 && (row[1] - 1.0).abs() < 1e-6) && seen[0][1].abs() < 0.3);
    Ok(())
}

#[test]
fn logits_and_embeddings_cover_every_block() -> Result<()> {
    let (mut segmenter, town) = (tiny()?, synthetic::town(4, 2));
    let cloud = PointCloud::new([town.positions(), &[[f64::NAN; 3]]].concat())?;
    segmenter.set_segmenting(segmenter.config().merged_with("segmenting.block_points = 9000")?.segmenting)?;
    segmenter.keep_outputs(["embedding", "logits"])?;
    let prediction = segmenter.segment(&cloud)?;
    let (logits, embedding) = (prediction.output("logits")?, prediction.output("embedding")?);
    let best = logits.argmax(1)?.to_vec1::<u32>()?;
    assert!(prediction.classes().zip(best).take(town.len()).all(|(class, best)| class == Some(best as usize)));
    assert!(logits.get(town.len())?.to_vec1::<f32>()?[0].is_nan());

    let layer = Model::read(crate::support::fixture("model.safetensors"))?.weights().under("classifier.linear")?;
    let again = embedding.matmul(&layer.get("weight")?.t()?)?.broadcast_add(layer.get("bias")?)?;
    assert!((again - logits)?.narrow(0, 0, town.len())?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-4);
    Ok(())
}

#[test]
fn the_public_batches_are_those_of_a_run() -> Result<()> {
    let (town, mut points) = (synthetic::town(1, 2), Vec::new());
    let trainer = Trainer::new(tiny_config(4)).train_on([&town]);
    let rows = |batch: Result<Batch>| batch.unwrap().input().rows();
    let (all, last): (Vec<_>, Vec<_>) =
        (trainer.batches()?.map(rows).collect(), trainer.batches()?.skip(3).map(rows).collect());
    trainer.run(|event| {
        points.extend(if let Event::Step(step) = event { Some(step.points) } else { None });
        quietly(event)
    })?;
    assert_eq!((&all[..], &last[..]), (&points[..], &points[3..]));
    Ok(())
}

#[test]
fn each_augmentation_does_what_it_says() -> Result<()> {
    let coloured = |red: u8| {
        let (mut cloud, _) = wall(plain_fields())?;
        ["red", "green", "blue"]
            .into_iter()
            .try_for_each(|name| cloud.set_field(Field::new(name, [red; 400])))
            .map(|()| cloud)
    };
    let (clouds, (_, config)) =
        ([coloured(0)?, coloured(255)?], wall(vec![Feature::Colour { scale: 2.0, offset: 0.0 }])?);
    let config = config.merged_with("augmentation = { turn = false, tilt = 0.0, thinning = 0.0, fading = 0.0 }")?;
    // The number of samples, and the standard deviations of red and of y in metres.
    let look = |changes: &str| -> Result<_> {
        let batch = Trainer::new(config.merged_with(changes)?).train_on(&clouds).batches()?.next().unwrap()?;
        let (positions, features) = (batch.input().positions(), batch.input().features().to_dtype(DType::F64)?);
        let spread = |x: &Tensor, column| x.narrow(1, column, 1)?.var(0)?.sqrt()?.sum_all()?.to_scalar::<f64>();
        Ok((positions.max(0)?.to_vec1::<f64>()?[0] + 1.0, spread(&features, 0)?, spread(positions, 2)? / 2.0))
    };
    assert!(matches!(look("")?, (1.0, 0.0, ..1e-9)));
    assert!(matches!(look("augmentation.colour_jitter = 0.1")?, (_, 0.17..0.23, ..1e-9)));
    assert!(matches!(look("augmentation.elastic = [{ spacing = 1.0, shift = 0.2 }]")?, (_, 0.0, 0.02..0.2)));
    assert!(matches!(look("augmentation.laser_mix = 1.0")?, (1.0, 0.8.., _)));
    assert_eq!([look("training.batch = 5")?.0, look("training.batch = 5\naugmentation.mix3d = 1.0")?.0], [5.0, 3.0]);
    Ok(())
}

#[test]
fn a_code_means_what_its_files_group_says() -> Result<()> {
    let (folder, town, mut config) = (tempfile::tempdir()?, synthetic::town(1, 2), tiny_config(2));
    let files = ["a/tile.laz", "dutch/2020/tile.laz"].map(|name| folder.path().join(name));
    for file in &files {
        std::fs::create_dir_all(file.parent().unwrap())?;
        io::write(file, &town)?;
    }
    let group = LabelGroup::new("nl").files(["dutch"]).code(5, ["tree", "car"]).code(14, ["building"]).ignore(20);
    config.label_groups = vec![group.clone()];
    let model = Trainer::new(Config::from_toml(&config.to_toml()?)?).train_on(files.clone()).run(quietly)?;

    let segmenter = Segmenter::new(&model, DType::F32, &Device::Cpu)?;
    let scored = |cloud: &PointCloud| -> Result<Vec<u64>> {
        let mut confusion = Confusion::new(&config);
        confusion.add(cloud, &segmenter.segment(cloud)?)?;
        Ok(confusion.rows().iter().map(|row| row.iter().sum()).collect())
    };
    let (plain, mut named) = (scored(&io::read(folder.path().join("dutch/../a/tile.laz"))?)?, town.clone());
    assert_eq!(plain[1], values(&town, "label").iter().filter(|&&code| code == 5.0).count() as u64);
    named.set_label_group("nl");
    for cloud in [&io::read(&files[1])?, &named] {
        assert_eq!(scored(cloud)?, [plain[0], 0, plain[2] + plain[4], 0, 0]);
    }
    let labels = Trainer::new(config.merged_with("training.steps = 30")?).train_on([&town, &named]).batches()?;
    assert!(labels.flat_map(|batch| batch.unwrap().labels().to_vec1::<u32>().unwrap()).any(|label| label == 5));

    assert_fails(Trainer::new(config.clone()).train_on([&town]).run(quietly), "belongs to the label group `nl`");
    config.label_groups = vec![group.code(1, ["bush"])];
    assert_fails(config.check(), "`bush`, which is not a class");
    Ok(())
}

/// One of two threads that train together.
struct Pair(usize, Arc<(Mutex<[Vec<f64>; 2]>, Barrier)>);

impl AllReduce for Pair {
    fn sum(&self, values: &mut [f64]) -> candle_core::Result<()> {
        let (slots, barrier) = &*self.1;
        slots.lock().unwrap()[self.0] = values.to_vec();
        barrier.wait();
        let both = slots.lock().unwrap().clone();
        barrier.wait();
        values.iter_mut().enumerate().for_each(|(at, value)| *value = both[0][at] + both[1][at]);
        Ok(())
    }
}

impl Group for Pair {
    fn rank(&self) -> usize {
        self.0
    }

    fn size(&self) -> usize {
        2
    }
}

/// Its one number is added to every score.
struct Shifted(Linear, Tensor);

impl SparseModule<TensorField> for Shifted {
    fn forward_t(&self, x: &TensorField, _: bool) -> candle_core::Result<TensorField> {
        x.with_features(self.0.forward(x)?.features().broadcast_add(&self.1)?)
    }
}

#[test]
fn an_added_loss_is_a_mean_over_processes_and_batches() -> Result<()> {
    let (town, shared) = (synthetic::town(1, 2), Arc::new((Mutex::default(), Barrier::new(2))));
    let settings = "training = { optimizer = 'sgd', learning_rate = 0.5, warmup = 0.0, accumulate = 3, entropy_weight = 0.0, iou_weight = 0.0 }";
    let shift = |rank| -> Result<f32> {
        let network = |_: &Config, vb: candle_nn::VarBuilder| {
            Ok(Shifted(Linear::new(3, 5, true, vb.clone())?, vb.get(1, "shift")?))
        };
        let trainer = Trainer::new(tiny_config(1).merged_with(settings)?).train_on([&town]).network(network);
        let trainer = trainer.loss(|outputs: &Outputs, batch| {
            // Only one process asks for this, so it must be over its own rows.
            (rank == 0).then(|| cross_entropy(outputs.logits(), batch.labels(), batch.loss_config())).transpose()?;
            Ok(outputs.logits().mean_all()?)
        });
        Ok(trainer
            .group(Arc::new(Pair(rank, shared.clone())))
            .run(quietly)?
            .weights()
            .get("shift")?
            .to_vec1::<f32>()?[0])
    };
    std::thread::scope(|scope| {
        for rank in 0..2 {
            scope.spawn(move || assert!((shift(rank).unwrap() + 0.5).abs() < 1e-4));
        }
    });
    Ok(())
}
