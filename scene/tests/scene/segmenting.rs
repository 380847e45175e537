//! Labelling clouds and files.

use std::ops::ControlFlow;
use std::path::Path;

use candle_core::{DType, Device};
use candle_minkowski_scene::{
    Config, Confusion, FileOptions, Model, Picture, PointCloud, Prediction, Preset, Result, Segmenter, Units, io,
    limits, synthetic,
};

use crate::support::{assert_fails, fixture, sample_cloud, shared, tiny, values};

fn segment_file(segmenter: &Segmenter, input: &Path, output: &Path, options: &FileOptions) -> Result<Prediction> {
    Ok(segmenter.segment_file(input, output, options, |_, _| ControlFlow::Continue(()))?.1)
}

fn agreement(a: &Prediction, b: &Prediction) -> f64 {
    a.codes().zip(b.codes()).filter(|(a, b)| a == b).count() as f64 / a.codes().len() as f64
}

#[test]
fn blocks_that_see_everything_agree_exactly_with_one_block() -> Result<()> {
    let (town, mut segmenter) = (synthetic::town(0, 2), tiny()?);
    let mut settings = segmenter.config().segmenting.clone();
    settings.views = 2;
    segmenter.set_segmenting(settings.clone())?;
    let whole = segmenter.segment(&town)?;
    (settings.block_points, settings.margin) = (town.len() / 3, 100.0);
    segmenter.set_segmenting(settings)?;
    assert_eq!(agreement(&whole, &segmenter.segment(&town)?), 1.0);
    Ok(())
}

#[test]
fn feet_are_converted_and_degrees_refused() -> Result<()> {
    let (town, segmenter) = (synthetic::town(0, 1), tiny()?);
    let scaled = |factors: [f64; 3]| {
        PointCloud::new(town.positions().iter().map(|p| [0, 1, 2].map(|k| p[k] * factors[k])).collect())
    };
    let mut in_feet = scaled([1.0 / 0.3048; 3])?;
    in_feet.set_units(Units::FEET);
    assert!(agreement(&segmenter.segment(&town)?, &segmenter.segment(&in_feet)?) > 0.999);
    assert_fails(segmenter.segment(&scaled([1e-5, 1e-5, 1.0])?), "look like degrees");
    Ok(())
}

#[test]
fn odd_clouds_give_the_right_result_or_a_reason() -> Result<()> {
    let segmenter = tiny()?;
    assert_eq!(segmenter.segment(&PointCloud::default())?.classes().len(), 0);
    let odd = PointCloud::new(vec![[0.0; 3], [f64::NAN, 0.0, 0.0], [limits::COORDINATE; 3], [-limits::COORDINATE; 3]])?;
    let prediction = segmenter.segment(&odd)?;
    assert_eq!(prediction.classes().map(|class| class.is_some()).collect::<Vec<_>>(), [true, false, true, true]);
    assert_eq!((prediction.codes().nth(1), prediction.confidence()[1]), (Some(0), 0.0));
    Picture::of_prediction(&odd, &prediction)?;
    assert_fails(segmenter.segment(&PointCloud::new(vec![[limits::COORDINATE + 1.0; 3]])?), "the limit is 1e9 m");
    let with_stray = segmenter.segment(&PointCloud::new(vec![[0.0; 3], [1.0; 3], [f32::MAX.into(); 3]])?)?;
    assert_eq!(with_stray.classes().map(|class| class.is_some()).collect::<Vec<_>>(), [true, true, false]);
    Ok(())
}

#[test]
fn one_segmenter_serves_many_threads() -> Result<()> {
    let (town, segmenter) = (synthetic::town(0, 1), tiny()?);
    let alone = segmenter.segment(&town)?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(segmenter.segment(&town).unwrap().confidence(), alone.confidence()));
        }
    });
    Ok(())
}

#[test]
fn outputs_get_labels_and_confidence_and_never_replace_their_input() -> Result<()> {
    let (folder, segmenter, mut options) = (tempfile::tempdir()?, tiny()?, FileOptions::default());
    let input = folder.path().join("in.laz");
    io::write(&input, &sample_cloud()?)?;
    options.confidence = true;
    for name in ["out.las", "out.laz", "out.ply", "out.pcd", "out.csv"] {
        let prediction = segment_file(&segmenter, &input, &folder.path().join(name), &options)?;
        let output = io::read(folder.path().join(name))?;
        assert!(values(&output, "classification").into_iter().eq(prediction.codes().map(f64::from)), "{name}");
        let confidence: Vec<f32> = values(&output, "confidence").into_iter().map(|value| value as f32).collect();
        assert_eq!(confidence, prediction.confidence(), "{name}");
        assert_eq!(values(&output, "slope"), values(&sample_cloud()?, "slope"), "{name}");
    }
    let attempt = |name: &str| segment_file(&segmenter, &input, &folder.path().join(name), &options);
    assert_fails(attempt("./in.laz"), "would overwrite the input");
    assert_fails(attempt("out.label"), "cannot hold confidence");
    assert_fails(attempt("out.e57"), "must end in");
    assert_fails(attempt("out.COPC.laz"), "COPC cannot be written");
    assert_fails(attempt("nowhere/out.laz"), "does not exist");
    Ok(())
}

#[test]
fn other_columns_are_not_taken_for_the_prediction() -> Result<()> {
    let (folder, segmenter) = (tempfile::tempdir()?, tiny()?);
    let [input, table, labels] = ["in.csv", "out.csv", "out.label"].map(|name| folder.path().join(name));
    std::fs::write(&input, "x,y,z,segment\n500,0,0,1000\n")?;
    let codes: Vec<_> = segment_file(&segmenter, &input, &table, &FileOptions::default())?.codes().collect();
    assert_eq!(std::fs::read_to_string(&table)?, format!("x,y,z,segment,label\n500,0,0,1000,{}\n", codes[0]));

    std::fs::write(&input, "x,y,z,label,classification\n500,0,0,77,78\n")?;
    segment_file(&segmenter, &input, &labels, &FileOptions::default())?;
    assert_eq!(std::fs::read(&labels)?, u32::from(codes[0]).to_le_bytes());
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn las_files_of_the_real_data_change_only_in_their_classes() -> Result<()> {
    let formats = shared("formats");
    let (folder, segmenter, mut options) = (tempfile::tempdir()?, tiny()?, FileOptions::default());
    options.units = Some(Units::METRES);
    for input in io::find(&[&formats])?.iter().filter(|path| path.extension().is_some_and(|e| e == "las")) {
        let named = |extension| folder.path().join(input.file_name().unwrap()).with_extension(extension);
        let [packed, unpacked] = ["laz", "las"].map(named);
        segment_file(&segmenter, input, &packed, &options)?;
        segment_file(&segmenter, &packed, &unpacked, &options)?;
        let (before, after) = (std::fs::read(input)?, std::fs::read(&unpacked)?);
        let start = u32::from_le_bytes(*before[96..].first_chunk().unwrap()) as usize;
        let (size, class) = (usize::from(before[105]), if before[104] < 6 { 15 } else { 16 });
        let may_change = |index: usize| index >= start && (index - start) % size == class;
        assert_eq!(before.len(), after.len(), "{}", input.display());
        assert!(
            (0..before.len()).all(|index| before[index] == after[index] || may_change(index)),
            "{}",
            input.display()
        );
    }

    let model = Model::read(fixture("model.safetensors"))?;
    let mut config = model.config().clone();
    config.classes[3].codes = vec![32];
    let segmenter = Segmenter::new(&Model::new(config, model.weights().clone())?, DType::F32, &Device::Cpu)?;
    let result = segment_file(&segmenter, &formats.join("v12_f3.laz"), &folder.path().join("b.laz"), &options);
    assert_fails(result, "the class `car` has code 32, but the input's LAS point format ends at 31");
    Ok(())
}

#[test]
fn the_built_in_model_has_the_settings_of_its_recipe() -> Result<()> {
    let recipe = Config::preset(Preset::Aerial).merged_with(include_str!("../../models/aerial.toml"))?;
    let stored = Model::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("models/aerial.safetensors"))?;
    assert_eq!(stored.config(), &recipe);
    let (mut to_fine_tune, preset) = (recipe, Config::preset(Preset::Aerial));
    (to_fine_tune.label_groups, to_fine_tune.augmentation, to_fine_tune.training) =
        (preset.label_groups, preset.augmentation, preset.training);
    assert_eq!(Model::built_in()?.config(), &to_fine_tune);
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn the_built_in_model_scores_on_real_data_what_the_manual_says() -> Result<()> {
    let folder = shared("segmentation/aerial/val");
    let segmenter = Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu)?;
    let mut confusion = Confusion::new(segmenter.config());
    for file in io::find(&[folder])? {
        let cloud = io::read(file)?;
        confusion.add(&cloud, &segmenter.segment(&cloud)?)?;
    }
    assert_eq!(confusion.points(), 290_085);
    assert!(confusion.miou().is_some_and(|miou| (miou - 70.1).abs() < 0.1), "{:?}", confusion.miou());
    Ok(())
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn small_blocks_agree_with_one_block_on_real_data() -> Result<()> {
    let folder = shared("segmentation/aerial/val");
    let built_in = || Segmenter::new(&Model::built_in()?, DType::F32, &Device::Cpu);
    let (whole, mut in_blocks) = (built_in()?, built_in()?);
    let mut settings = whole.config().segmenting.clone();
    settings.block_points = 20_000;
    in_blocks.set_segmenting(settings)?;
    for file in io::find(&[folder])? {
        let cloud = io::read(&file)?;
        assert!(agreement(&whole.segment(&cloud)?, &in_blocks.segment(&cloud)?) >= 0.99, "{}", file.display());
    }
    Ok(())
}
