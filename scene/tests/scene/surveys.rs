//! The built-in model on land and sensors of every kind, and on files that have codes already.

use std::ops::ControlFlow;
use std::sync::Arc;

use candle_core::{DType, Device};
use candle_minkowski_scene::{
    Agreement, Config, Confusion, Field, FileOptions, Model, PointCloud, Preset, Result, Segmenter, Tiles, Trainer,
    Units, io, synthetic,
};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use crate::support::{assert_fails, flat_weights, on_threads, quietly, stop_after, tiny, tiny_config, values};

/// A position and a code.
type Point = ([f64; 3], u8);

fn built_in() -> Result<Segmenter> {
    Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu)
}

fn cloud_of(points: &[Point]) -> Result<PointCloud> {
    let mut cloud = PointCloud::new(points.iter().map(|point| point.0).collect())?;
    cloud.set_field(Field::new("classification", points.iter().map(|point| point.1)))?;
    Ok(cloud)
}

/// With no field but the codes, as from photographs.
fn town(plots: u8) -> Vec<Point> {
    let town = synthetic::town(3, plots);
    let codes = values(&town, "classification").into_iter().map(|code| if code > 6.0 { 1 } else { code as u8 });
    town.positions().iter().copied().zip(codes).collect()
}

fn labels(points: &[Point]) -> Result<Vec<u16>> {
    Ok(built_in()?.segment(&cloud_of(points)?)?.codes().collect())
}

fn iou(points: &[Point], labels: &[u16], code: u8) -> f64 {
    let both = points.iter().zip(labels).map(|(point, &label)| [point.1 == code, label == u16::from(code)]);
    both.clone().filter(|&is| is == [true; 2]).count() as f64 / both.filter(|&is| is != [false; 2]).count() as f64
}

fn same_share(a: &[u16], b: &[u16]) -> f64 {
    a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 / a.len() as f64
}

/// Copies of some ground points, lifted by these heights in turn.
fn strays(points: &[Point], heights: &[f64], code: u8) -> Vec<Point> {
    let ground = points.iter().filter(|point| point.1 == 2).step_by(500);
    ground.zip(heights.iter().cycle()).map(|(&([x, y, z], _), lift)| ([x, y, z + lift], code)).collect()
}

/// The output of a file with these points.
fn written(points: &[Point], change: impl FnOnce(&mut FileOptions)) -> Result<PointCloud> {
    let (folder, mut options) = (tempfile::tempdir()?, FileOptions::default());
    let [input, output] = ["in.las", "out.las"].map(|name| folder.path().join(name));
    change(&mut options);
    io::write(&input, &cloud_of(points)?)?;
    built_in()?.segment_file(input, &output, &options, |_, _| ControlFlow::Continue(()))?;
    io::read(output)
}

#[test]
fn sparse_and_steep_towns_keep_their_ground_and_buildings() -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for (plots, kept, slope) in [(2, 1.0, 0.0), (2, 1.0, 0.6), (4, 0.1, 0.0), (4, 0.1, 0.6), (10, 0.02, 0.0)] {
        let mut points = town(plots);
        points.retain(|_| rng.random_bool(kept));
        points.iter_mut().for_each(|(position, _)| position[2] += slope * position[0]);
        let labels = labels(&points)?;
        let scores = [2, 6].map(|code| iou(&points, &labels, code));
        // At a third of a point per square metre, the model often takes a house for a tree, as the manual says.
        let building = if kept < 0.1 { 0.4 } else { 0.7 };
        assert!(scores[0] > 0.9 && scores[1] > building, "{scores:?} with {kept} of the points on a slope of {slope}");
    }
    Ok(())
}

#[test]
fn a_roof_of_a_hundred_metres_is_a_building() -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let point = |_| {
        let [x, y, noise] = [70.0, 70.0, 0.03].map(|reach: f64| rng.random_range(-reach..reach));
        if x.abs().max(y.abs()) < 50.0 { ([x, y, 7.0 + noise], 6) } else { ([x, y, 0.01 * x + noise], 2) }
    };
    let points: Vec<Point> = (0..40_000).map(point).collect();
    let labels = labels(&points)?;
    assert!(iou(&points, &labels, 6) > 0.99 && iou(&points, &labels, 2) > 0.99);
    Ok(())
}

#[test]
fn the_tolerance_of_the_ground_grows_with_the_spacing() -> Result<()> {
    let mut segmenter = built_in()?;
    let mut not_ground = |points: &[Point], tolerance| -> Result<usize> {
        let mut settings = segmenter.config().segmenting.clone();
        settings.ground_tolerance = tolerance;
        segmenter.set_segmenting(settings)?;
        Ok(segmenter.segment(&cloud_of(points)?)?.codes().filter(|&code| code != 2).count())
    };
    let (dense, sparse) = (town(1), Vec::from_iter(town(8).into_iter().step_by(61)));
    assert_eq!(not_ground(&dense, 2.0)?, not_ground(&dense, 0.0)?);
    assert!(not_ground(&sparse, 2.0)? < not_ground(&sparse, 0.0)?);
    Ok(())
}

#[test]
fn bare_earth_stays_ground() -> Result<()> {
    let points = Vec::from_iter(town(2).into_iter().filter(|point| point.1 == 2));
    assert!(iou(&points, &labels(&points)?, 2) > 0.98);
    Ok(())
}

#[test]
fn outliers_become_noise_and_spoil_nothing() -> Result<()> {
    let points = town(2);
    let mut extra = strays(&points, &[-4.0, 90.0, -25.0, 300.0], 0);
    extra.push(([-4e5, -5e6, 0.0], 0));
    let (clean, noisy) = (labels(&points)?, labels(&[points.as_slice(), &extra].concat())?);
    assert!(same_share(&clean, &noisy) > 0.98);
    let expected = extra.iter().map(|([_, _, z], _)| if *z > 50.0 { 18 } else { 7 });
    assert_eq!(noisy[points.len()..], Vec::from_iter(expected));
    Ok(())
}

#[test]
fn copies_of_points_and_threads_change_no_label() -> Result<()> {
    let points = town(2);
    let once = on_threads(1, || labels(&points))?;
    assert_eq!(once, on_threads(3, || labels(&points))?);
    assert!(same_share(&once, &labels(&points.repeat(2))?) > 0.998);
    Ok(())
}

#[test]
fn vegetation_gets_its_code_from_its_height() -> Result<()> {
    let output = written(&town(2), |options| options.height = true)?;
    let heights = values(&output, "height_above_ground");
    for (code, height) in values(&output, "classification").into_iter().zip(&heights) {
        let range = match code {
            2.0 => -0.5..1.0,
            3.0 => -1.5..0.5,
            4.0 => 0.5..1.5,
            5.0 => 1.5..20.0,
            _ => continue,
        };
        assert!(range.contains(height), "code {code} at {height} m");
    }

    let mut segmenter = built_in()?;
    let mut settings = segmenter.config().segmenting.clone();
    settings.vegetation_breaks = vec![3.0, 6.0];
    segmenter.set_segmenting(settings)?;
    let prediction = segmenter.segment(&cloud_of(&town(2))?)?;
    let medium = Vec::from_iter(prediction.codes().zip(heights).filter(|&(code, _)| code == 4));
    assert!(medium.len() > 100 && medium.iter().all(|(_, height)| (2.9..6.1).contains(height)));
    Ok(())
}

#[test]
fn withheld_points_and_noise_take_no_part_and_keep_their_codes() -> Result<()> {
    let points = town(2);
    let extra = [strays(&points, &[-1.0], 7), strays(&points, &[3.0], 18), strays(&points, &[-2.0], 6)].concat();
    let mut cloud = cloud_of(&[points.as_slice(), &extra].concat())?;
    let flags = std::iter::repeat_n(0, points.len()).chain(extra.iter().map(|point| u8::from(point.1 == 6)));
    cloud.set_field(Field::new("withheld", flags))?;
    let mut segmenter = built_in()?;
    let scored = |segmenter: &Segmenter| {
        let (prediction, mut confusion) = (segmenter.segment(&cloud)?, Confusion::new(segmenter.config()));
        confusion.add(&cloud, &prediction).map(|()| (Vec::from_iter(prediction.codes()), confusion.points() as usize))
    };
    let expected = labels(&points)?.into_iter().chain(extra.iter().map(|point| point.1.into()));
    assert_eq!(scored(&segmenter)?, (expected.collect(), points.len()));

    let mut settings = segmenter.config().segmenting.clone();
    settings.all_points = true;
    segmenter.set_segmenting(settings)?;
    assert_eq!(scored(&segmenter)?.1, points.len() + extra.len() / 3);
    Ok(())
}

#[test]
fn training_leaves_out_withheld_points() -> Result<()> {
    let town = synthetic::town(1, 2);
    let mut points =
        Vec::from_iter(town.positions().iter().copied().zip(values(&town, "label").into_iter().map(|c| c as u8)));
    points.extend(strays(&points, &[-3.0], 6));
    let mut with_withheld = cloud_of(&points)?;
    with_withheld.set_field(Field::new("withheld", (0..points.len()).map(|point| u8::from(point >= town.len()))))?;
    let weights = |cloud: &PointCloud, all_points| {
        let mut config = tiny_config(2);
        config.training.all_points = all_points;
        Trainer::new(config).train_on([cloud]).run(quietly).map(|model| flat_weights(&model))
    };
    assert_eq!(weights(&with_withheld, false)?, weights(&town, false)?);
    assert_ne!(weights(&with_withheld, true)?, weights(&town, false)?);
    Ok(())
}

#[test]
fn codes_are_kept_limited_and_mapped() -> Result<()> {
    let mut points = town(2);
    let plain = values(&written(&points, |_| {})?, "classification");
    points.iter_mut().enumerate().for_each(|(index, point)| point.1 = [9, 12, 20][index % 3]);
    let output = written(&points, |options| {
        (options.codes.keep, options.codes.only, options.codes.map) = (vec![9], vec![2, 6], [(6, 20)].into());
    })?;
    let expected = points.iter().zip(plain).map(|(point, plain)| match (point.1, plain) {
        (9, _) => 9.0,
        (_, 2.0) => 2.0,
        (_, 6.0) => 20.0,
        (20, _) => 1.0,
        (earlier, _) => earlier.into(),
    });
    assert!(values(&output, "classification").into_iter().eq(expected));
    assert_fails(written(&points, |options| options.codes.only = vec![9]), "never gives the code 9");
    assert_fails(written(&points, |options| options.codes.map = [(2, 300)].into()), "LAS ends at 255");
    Ok(())
}

#[test]
fn adjoining_tiles_show_no_seam_and_other_files_lend_nothing() -> Result<()> {
    let (mut points, folder, segmenter) = (town(2), tempfile::tempdir()?, built_in()?);
    // Through two plots.
    points.sort_by_key(|point| point.0[0] >= 10.0);
    let west = points.iter().filter(|point| point.0[0] < 10.0).count();
    let paths = ["west.las", "east.ply", "all.las"].map(|name| folder.path().join(name));
    for (path, part) in paths.iter().zip([&points[..west], &points[west..], &points]) {
        io::write(path, &cloud_of(part)?)?;
    }
    let label = |input: usize, other: usize| -> Result<Vec<u16>> {
        let mut options = FileOptions::default();
        let tiles = Tiles::new([&paths[input], &paths[other]], segmenter.config(), Default::default());
        (options.tiles, options.replace) = (Some(Arc::new(tiles)), candle_minkowski_scene::Replace::Anything);
        let output = folder.path().join("out.las");
        Ok(segmenter
            .segment_file(&paths[input], output, &options, |_, _| ControlFlow::Continue(()))?
            .1
            .codes()
            .collect())
    };
    let (whole, alone, joined) = (label(2, 2)?, label(0, 0)?, label(0, 1)?);
    let [apart, together] = [&alone, &joined].map(|labels| 1.0 - same_share(labels, &whole));
    assert!(together < 0.002 && together < apart / 2.0, "{together} differ with the margin, and {apart} without");
    assert_eq!(label(0, 2)?, alone);
    Ok(())
}

#[test]
fn a_model_says_when_a_cloud_is_unlike_its_training_data() -> Result<()> {
    let mut config = tiny_config(1);
    config.features.push(candle_minkowski_scene::config::Feature::Brightness {});
    let (mut town, folder) = (synthetic::town(1, 2), tempfile::tempdir()?);
    town.set_field(Field::new("intensity", (0..town.len()).map(|point| point as u8)))?;
    Trainer::new(config).train_on([&town]).run(quietly)?.write(folder.path().join("model"))?;
    let segmenter = Segmenter::new(&Model::read(folder.path().join("model"))?, DType::F32, &Device::Cpu)?;
    assert_eq!(segmenter.segment(&town)?.warnings(), [""; 0]);
    let sparse = PointCloud::new(town.positions().iter().copied().step_by(10).collect())?;
    let warnings = segmenter.segment(&sparse)?.warnings().join("\n");
    assert!(
        warnings.contains("points per square metre") && warnings.contains("`intensity` never varies"),
        "{warnings}"
    );
    assert!(built_in()?.segment(&sparse)?.warnings().is_empty() && tiny()?.segment(&sparse)?.warnings().is_empty());
    Ok(())
}

#[test]
fn geocentric_clouds_are_refused_whether_they_say_so_or_not() -> Result<()> {
    let mut cloud =
        PointCloud::new(vec![[4_448_958.0, 784_471.0, 4_487_348.0], [4_448_950.0, 784_480.0, 4_487_355.0]])?;
    assert_fails(tiny()?.segment(&cloud), "look geocentric");
    cloud.set_units(Units::Geocentric);
    assert_fails(tiny()?.segment(&cloud), "are geocentric");
    Ok(())
}

#[test]
fn odd_clouds_get_a_code_for_each_point() -> Result<()> {
    let line = Vec::from_iter((0..3000).map(|k| ([f64::from(k) * 3.0, f64::from(k) * 3.0, 0.0], 0)));
    let far = [([0.0; 3], 0), ([9e8; 3], 0), ([0.0, 0.0, -9e8], 0), ([f64::NAN; 3], 0)];
    for points in [&[][..], &[([1.0; 3], 0)], &[([1.0; 3], 0); 2000], &[([1.0; 3], 7)], &line, &far] {
        assert_eq!(labels(points)?.len(), points.len());
    }
    Ok(())
}

#[test]
fn a_reference_scores_any_order_and_refuses_other_points() -> Result<()> {
    let at = |codes: [u8; 5]| Vec::from_iter((0..5).map(|k| [f64::from(k), 0.0, 0.0]).zip(codes));
    let (labelled, mut reference) = (cloud_of(&at([2, 6, 4, 9, 2]))?, at([2, 2, 3, 6, 2]));
    reference.reverse();
    let scores =
        |mut agreement: Agreement| agreement.add(&labelled, &cloud_of(&reference)?).and_then(|()| agreement.scores());
    let (config, by_code) = scores(Agreement::by_code())?;
    assert_eq!(
        Vec::from_iter(config.classes.iter().map(|class| &class.name)),
        ["ground", "low_vegetation", "building"]
    );
    assert_eq!((by_code.accuracy(), by_code.unclassed()), (Some(40.0), &[0, 1, 1][..]));
    assert_eq!(scores(Agreement::in_classes(Config::preset(Preset::Aerial)))?.1.accuracy(), Some(60.0));
    reference[0].0[2] = 0.5;
    assert_fails(Agreement::by_code().add(&labelled, &cloud_of(&reference)?), "not the same points");
    Ok(())
}

#[test]
fn a_run_with_variants_and_landscapes_resumes_with_the_same_bits() -> Result<()> {
    let changes = "survey = { level = true, full_density = 5.0 }\naugmentation = { variants = 2, landscapes = 1 }";
    let (config, town, folder) = (tiny_config(4).merged_with(changes)?, synthetic::town(1, 2), tempfile::tempdir()?);
    let trainer = || Trainer::new(config.clone()).train_on([&town]);
    assert_fails(trainer().folder(folder.path()).run(stop_after(2)), "interrupted");
    let resumed = trainer().folder(folder.path()).resume(true).run(quietly)?;
    assert_eq!(flat_weights(&resumed), flat_weights(&trainer().run(quietly)?));
    Ok(())
}
