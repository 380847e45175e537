//! The kinds of network beside MinkUNet.

use candle_core::{DType, Device, Tensor};
use candle_minkowski::nn::transformer::{PointTransformer, StageConfig, TransformerConfig, TransformerKind};
use candle_minkowski::nn::{Parameters, SparseModule, transformer};
use candle_minkowski::{Features, SparseTensor};
use candle_minkowski_scene::config::NetworkKind;
use candle_minkowski_scene::{Config, Model, Preset, Result, Segmenter, Trainer, synthetic};

use crate::support::*;

const STAGES: &str = "encoder = [{ blocks = 1, channels = 6, heads = 1 }, { blocks = 2, channels = 6, heads = 1 }]
    decoder = [{ blocks = 1, channels = 6, heads = 1 }]
    patch = 16";

#[test]
fn each_kind_trains_resumes_and_labels() -> Result<()> {
    let town = synthetic::town(1, 2);
    for (kind, more) in [("spunet", ""), ("ptv3", STAGES), ("litept", STAGES)] {
        let changes = format!(
            "training.groups = [{{ parts = ['encoder', 'decoder'], rate_factor = 0.5 }}]\n[network]\nkind = '{kind}'\n{more}"
        );
        let (config, folder) = (tiny_config(3).merged_with(&changes)?, tempfile::tempdir()?);
        let trainer = || Trainer::new(config.clone()).train_on([&town]);
        let whole = trainer().run(quietly)?;
        assert!(trainer().folder(folder.path()).run(stop_after(2)).is_err());
        assert!(
            flat_weights(&trainer().folder(folder.path()).resume(true).run(quietly)?) == flat_weights(&whole),
            "{kind}"
        );
        let stored = Model::read(folder.path().join("model.safetensors"))?;
        assert_eq!(Segmenter::new(&stored, DType::F32, &Device::Cpu)?.segment(&town)?.classes().len(), town.len());
    }
    Ok(())
}

#[test]
fn stages_that_do_not_fit_are_named() {
    let with = |keys: &str| tiny_config(1).merged_with(&format!("[network]\n{keys}"));
    assert_fails(with(STAGES), "network.kind");
    assert_fails(with("kind = 'litept'\ndecoder = [{ blocks = 0, channels = 6 }]"), "one stage less");
    assert_fails(with(&format!("kind = 'litept'\n{}", STAGES.replace("= 6", "= 8"))), "multiple of 6");
    assert_fails(with(&format!("kind = 'ptv3'\n{}", STAGES.replace("heads = 1", "heads = 0"))), "heads");
}

/// A slanted quad, whose first two vertices share a voxel.
const MESH: &str = "ply\nformat ascii 1.0\nelement vertex 4\nproperty double x\nproperty double y\nproperty double z
property uchar red\nproperty uchar green\nproperty uchar blue\nelement face 2\nproperty list uchar int vertex_indices
end_header\n-1.015 0.25 0.25 255 0 51\n-1.005 0.25 0.25 0 0 0\n0.49 0.65 0.55 0 255 0\n-0.51 0.65 0.55 102 0 255\n3 0 1 2\n3 0 2 3\n";

#[test]
fn an_imported_ptv3_sees_what_pointcept_would_show_it() -> Result<()> {
    let stage = |blocks| StageConfig { blocks, channels: 6, heads: 1, mixing: transformer::Mixing::Both };
    let shape = TransformerConfig::new(TransformerKind::Ptv3Legacy, vec![stage(1), stage(2)], vec![stage(1)]);
    let (parameters, folder) = (Parameters::new(3), tempfile::tempdir()?);
    let net = PointTransformer::new(6, 20, &shape, parameters.builder(DType::F32, &Device::Cpu))?;
    let checkpoint = folder.path().join("ptv3.safetensors");
    parameters.weights()?.write(&checkpoint)?;

    let import = |legacy| {
        let config = Config::preset(Preset::ScanNet).with_network(NetworkKind::Ptv3, legacy)?;
        Model::import(&checkpoint, config.merged_with(&format!("[network]\n{STAGES}"))?)
    };
    assert_fails(import(None), "ptv3-legacy");
    let mut segmenter = Segmenter::new(&import(Some(true))?, DType::F32, &Device::Cpu)?;
    segmenter.keep_outputs(["logits"])?;
    let prediction = segmenter.segment(&read_bytes("room.ply", MESH)?)?;

    let features =
        [[1f32, -1.0, -0.6, 0.0, -0.6, 0.8], [-1.0, 1.0, -1.0, 0.0, -0.6, 0.8], [-0.2, -1.0, 1.0, 0.0, -0.6, 0.8]];
    let coordinates = Tensor::new(&[[0, 0, 0, 0], [0, 75, 20, 15], [0, 25, 20, 15]], &Device::Cpu)?;
    let want = net.infer(&SparseTensor::new(Tensor::new(&features, &Device::Cpu)?, &coordinates)?)?;
    let want = want.features().index_select(&Tensor::new(&[0u32, 0, 1, 2], &Device::Cpu)?, 0)?;
    assert!((prediction.output("logits")? - want)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5);
    Ok(())
}

#[test]
fn every_preset_takes_every_network() -> Result<()> {
    for (preset, channels) in
        [(Preset::ScanNet, 6), (Preset::S3dis, 6), (Preset::NuScenes, 4), (Preset::SemanticKitti, 4)]
    {
        for kind in [NetworkKind::SpUNet, NetworkKind::Ptv3, NetworkKind::LitePt] {
            let config = Config::preset(preset).with_network(kind, None)?;
            assert_eq!(
                (Config::from_toml(&config.to_toml()?)?.network.kind, config.input_channels()),
                (kind, channels)
            );
        }
    }
    Ok(())
}
