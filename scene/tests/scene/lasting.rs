//! Files that release 0.1 wrote, which every later release has to read. Never regenerate them.
//!
//! They come from one run on the generated `town.laz`: its config, its checkpoint ten steps before the end, and its model.

use candle_core::{DType, Device};
use candle_minkowski_scene::{Config, Confusion, Event, Model, Result, Segmenter, Trainer, io};

use crate::damage::fuzz;
use crate::support::{assert_fails, fixture, flat_weights, quietly};

#[test]
fn the_stored_model_still_labels_as_it_did() -> Result<()> {
    let (model, cloud) = (Model::read(fixture("model.safetensors"))?, io::read(fixture("town.laz"))?);
    assert_eq!(model.config(), &Config::read(fixture("config.toml"))?);
    let mut confusion = Confusion::new(model.config());
    confusion.add(&cloud, &Segmenter::new(&model, DType::F32, &Device::Cpu)?.segment(&cloud)?)?;
    assert!((confusion.miou().unwrap() - 82.8).abs() < 0.2, "{:?}", confusion.miou());
    Ok(())
}

#[test]
fn the_stored_checkpoint_still_leads_to_the_stored_model() -> Result<()> {
    let (folder, config) = (tempfile::tempdir()?, Config::read(fixture("config.toml"))?);
    std::fs::copy(fixture("checkpoint.safetensors"), folder.path().join("checkpoint.safetensors"))?;
    let (steps, mut resumed_at) = (config.training.steps, None);
    let trainer = Trainer::new(config).train_on([fixture("town.laz")]).folder(folder.path()).resume(true);
    let model = trainer.run(|event| {
        if let Event::Started { done, .. } = event {
            resumed_at = Some(done);
        }
        quietly(event)
    })?;
    assert_eq!(resumed_at, Some(steps - 10));
    let stored = flat_weights(&Model::read(fixture("model.safetensors"))?);
    assert!(flat_weights(&model).iter().zip(stored).all(|(new, old)| (new - old).abs() < 2e-3 * old.abs().max(1.0)));
    Ok(())
}

fn resume_from(checkpoint: &std::path::Path) -> Result<Model> {
    let trainer = Trainer::new(Config::read(fixture("config.toml"))?).train_on([fixture("town.laz")]);
    trainer.folder(checkpoint.parent().unwrap()).resume(true).run(quietly)
}

#[test]
fn newer_formats_are_refused_as_such() -> Result<()> {
    assert_fails(Config::from_toml("format = 3\nnew_key = 1"), "has format 3, and this release reads up to 2");
    let folder = tempfile::tempdir()?;
    let newer = |name: &str| -> Result<_> {
        let (mut bytes, old) = (std::fs::read(fixture(name))?, br#"\"format\":1"#);
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes[at + old.len() - 1] = b'2';
        std::fs::write(folder.path().join(name), bytes)?;
        Ok(folder.path().join(name))
    };
    assert_fails(Model::read(newer("model.safetensors")?), "this model has format 2");
    assert_fails(resume_from(&newer("checkpoint.safetensors")?), "this checkpoint has format 2");
    assert_fails(Model::read(fixture("checkpoint.safetensors")), "this is a checkpoint, not a model");
    Ok(())
}

#[test]
fn damaged_models_and_checkpoints_are_refused() -> Result<()> {
    let (folder, mut bytes) = (tempfile::tempdir()?, std::fs::read(fixture("model.safetensors"))?);
    fuzz("model.safetensors", &bytes, |path| Segmenter::new(&Model::read(path)?, DType::F32, &Device::Cpu))?;
    fuzz("checkpoint.safetensors", &std::fs::read(fixture("checkpoint.safetensors"))?, |path| {
        // Each round starts without the results of the last.
        let _ = std::fs::remove_file(path.with_file_name("model.safetensors"));
        resume_from(path)
    })?;

    let last = bytes.len() - 4;
    bytes[last] ^= 1;
    std::fs::write(folder.path().join("flipped"), bytes)?;
    assert_fails(Model::read(folder.path().join("flipped")), "checksum");

    let mut bytes = std::fs::read(fixture("model.safetensors"))?;
    let at = bytes.windows(3).position(|window| window == b"F32").unwrap();
    bytes[at] = b'I';
    std::fs::write(folder.path().join("retyped"), bytes)?;
    assert_fails(Model::read(folder.path().join("retyped")), "checksum");
    Ok(())
}
