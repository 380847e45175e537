//! Point transformers and their parts, beyond the golden cases.

mod common;

use std::collections::BTreeMap;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::transformer::*;
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use common::*;

type Shapes = BTreeMap<String, Vec<usize>>;

/// Notes what a model asks for, and gives it no memory.
struct Noting<'a>(&'a std::sync::Mutex<Shapes>);

impl SimpleBackend for Noting<'_> {
    fn get(&self, shape: candle_core::Shape, name: &str, _: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        self.0.lock().unwrap().insert(name.into(), shape.dims().into());
        Tensor::zeros((), dtype, device)?.broadcast_as(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("no {name}")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        false
    }
}

fn shapes<M>(new: impl FnOnce(VarBuilder) -> Result<M>) -> Result<Shapes> {
    let shapes = std::sync::Mutex::default();
    new(VarBuilder::from_backend(Box::new(Noting(&shapes)), DType::F32, Device::Cpu))?;
    Ok(shapes.into_inner().unwrap())
}

#[test]
fn the_released_networks_have_their_names_and_shapes() -> Result<()> {
    let released: BTreeMap<String, Shapes> =
        serde_json::from_str(include_str!("golden/transformers/released_shapes.json")).unwrap();
    assert_eq!(released.len(), 2);
    for (name, want) in released {
        let config = TransformerConfig::named(if name.starts_with("ptv3") { "ptv3-legacy" } else { "litept" })?;
        assert_eq!(shapes(|vb| PointTransformer::new(6, 20, &config, vb))?, want);
    }
    Ok(())
}

#[test]
fn spunet_has_pointcepts_names_and_size() -> Result<()> {
    let all = shapes(|vb| MinkUNet::spunet(6, 20, &MinkUNetConfig::named("34C")?, vb))?;
    assert_eq!(all["down.3.0.weight"], [256, 2, 2, 2, 128]);
    assert_eq!(all["up.1.0.weight"], [96, 2, 2, 2, 128]);
    assert_eq!(all["dec.3.block0.proj.0.weight"], [256, 1, 1, 1, 384]);
    let learned = all.iter().filter(|(name, _)| name.ends_with("weight") || name.ends_with("bias"));
    // The 39.2M of the PTv3 paper.
    assert_eq!((learned.map(|(_, shape)| shape.iter().product::<usize>()).sum::<usize>() + 50_000) / 100_000, 392);
    Ok(())
}

fn small(kind: TransformerKind) -> TransformerConfig {
    let stage = |channels| StageConfig { blocks: 2, channels, heads: 1, mixing: Mixing::Both };
    let mut config = TransformerConfig::new(kind, vec![stage(6), stage(12), stage(12)], vec![stage(6); 2]);
    config.attention = config.attention.patch(48);
    config
}

fn network(config: &TransformerConfig, device: &Device) -> Result<PointTransformer> {
    PointTransformer::new(2, 3, config, Parameters::new(0).builder(DType::F32, device))
}

fn voxels(rows: &[[i32; 4]], device: &Device) -> Result<SparseTensor> {
    let coordinates = Tensor::from_vec(rows.concat(), (rows.len(), 4), device)?;
    SparseTensor::new(random(&[rows.len(), 2], 1, DType::F32, device)?, &coordinates)
}

fn sheet(item: i32, rows: i32) -> Vec<[i32; 4]> {
    (0..rows).map(|at| [item, at % 23, at / 23, at * at % 3]).collect()
}

#[test]
fn items_of_any_size_and_order_keep_to_themselves() -> Result<()> {
    on_each_device(|device| {
        let net = network(&small(TransformerKind::LitePt), device)?;
        let mut rows = [sheet(i32::MAX, 1), sheet(9, 60), sheet(2, 5)].concat();
        rows.rotate_left(30);
        let batch = voxels(&rows, device)?;
        let logits = net.infer(&batch)?;
        for (given, got) in batch.split()?.into_iter().zip(logits.split()?) {
            let (features, coordinates) = collate(&[(given.features, given.coordinates)])?;
            assert_close(net.infer(&SparseTensor::new(features, &coordinates)?)?.features(), &got.features, 1e-5)?;
        }
        assert_eq!(net.infer(&voxels(&[], device)?)?.features().dims(), [0, 3]);
        Ok(())
    })
}

#[test]
fn what_no_curve_reaches_is_an_error() -> Result<()> {
    on_each_device(|device| {
        let net = network(&small(TransformerKind::Ptv3), device)?;
        let infer = |far| net.infer(&voxels(&[[0, 0, 0, 0], [0, 5, far, 1]], device)?);
        assert!(values(infer(2_000_000)?.features())?.iter().all(|value| value.is_finite()));
        assert_error(infer(i32::MAX), &["at most 21 bits", "2147483647"]);
        assert_error(infer(-3), &["-3", "subtract"]);
        let (x, other) = (voxels(&sheet(0, 9), device)?, voxels(&sheet(0, 9), device)?);
        assert_error(x.curve_order(Curve::Z, 3), &["3 bits", "8"]);
        let patches = x.curve_order(Curve::Z, 4)?.patches(4)?;
        assert_error(x.attention(&patches, 1, None), &["2 channels", "1 heads"]);
        assert_error(other.attention(&patches, 1, None), &["not of the map"]);
        Ok(())
    })
}

#[test]
fn ptv3_does_not_pool_a_level_that_its_curves_cannot_halve() -> Result<()> {
    let x = voxels(&[[0, 0, 0, 0], [0, 1, 0, 1]], &Device::Cpu)?;
    let levels = network(&small(TransformerKind::Ptv3Legacy), &Device::Cpu)?.encode(&x, false)?;
    assert_eq!(
        Vec::from_iter(levels.iter().map(|level| (level.depth, level.x.tensor_stride()[0]))),
        [(1, 1), (0, 2), (0, 2)]
    );
    Ok(())
}

#[test]
fn training_follows_from_the_seed_and_the_step_on_any_threads() -> Result<()> {
    let x = voxels(&[sheet(0, 900), sheet(1, 30)].concat(), &Device::Cpu)?;
    let step = |config: &TransformerConfig, step| {
        let parameters = Parameters::new(0);
        let net = PointTransformer::new(2, 3, config, parameters.builder(DType::F32, &Device::Cpu))?;
        let gradients = backward(&net.forward_t(&x.with_mode(Mode::default().step(step)), true)?.features().sqr()?)?;
        let each = parameters.trainable().into_iter().map(|variable| values(gradients.get(&variable).unwrap()));
        Ok(Vec::from_iter(each.collect::<Result<Vec<_>>>()?.concat().into_iter().map(f64::to_bits)))
    };
    for (drop_path, shuffle) in [(0.3, false), (0.0, true), (0.0, false)] {
        let mut config = small(TransformerKind::Ptv3Legacy);
        (config.drop_path, config.shuffle) = (drop_path, shuffle);
        assert_same_on_any_threads("a training step", || step(&config, 4))?;
        let (first, is_random) = (step(&config, 4)?, shuffle || drop_path > 0.0);
        assert_eq!(step(&config, 5)? != first, is_random);
        config.seed = 1;
        assert_eq!(step(&config, 4)? != first, is_random);
    }
    Ok(())
}

#[test]
fn a_block_with_drop_path_has_its_gradient() -> Result<()> {
    let (x, vb) = (voxels(&sheet(0, 30), &Device::Cpu)?, Parameters::new(0).frozen_builder(DType::F64, &Device::Cpu));
    let (kind, stage) = (TransformerKind::Ptv3Legacy, small(TransformerKind::Ptv3).encoder[0]);
    let blocks = TransformerBlocks::new(kind, stage, AttentionConfig::new(8), vb)?.drop_paths(std::iter::repeat(0.5));
    check_gradients(&[random(&[30, 6], 2, DType::F64, &Device::Cpu)?], |given| {
        let level = Level::new(x.with_features(given[0].clone())?, kind)?.seeded(7, true);
        Ok(blocks.forward(level, None)?.x.features().clone())
    })
}

/// Large enough that the hidden layers are computed again instead of kept.
#[test]
fn a_large_block_has_the_gradient_of_its_small_parts() -> Result<()> {
    let (kind, rows, parts) = (TransformerKind::LitePt, 600, 200);
    let stage = StageConfig { blocks: 1, channels: 12, heads: 1, mixing: Mixing::Attention };
    let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
    let blocks = TransformerBlocks::new(kind, stage, AttentionConfig::new(16).rope(Some(100.0)), vb)?;
    let gradient = |items: i32| {
        let x = voxels(&Vec::from_iter((0..items).flat_map(|item| sheet(item, rows))), &Device::Cpu)?;
        let features = candle_core::Var::from_tensor(&random(&[x.rows(), 12], 3, DType::F32, &Device::Cpu)?)?;
        let y = blocks.forward(Level::new(x.with_features(features.as_tensor().clone())?, kind)?, None)?.x;
        backward(&y.features().sqr()?)?.get(&features).unwrap().narrow(0, 0, rows as usize)
    };
    assert_close(&gradient(parts)?, &gradient(1)?, 1e-5)
}

#[test]
fn drop_path_takes_whole_rows() -> Result<()> {
    on_each_device(|device| {
        let x = voxels(&sheet(0, 4000), device)?.with_features(Tensor::ones((4000, 7), DType::F32, device)?)?;
        let rows = Dropout::path(0.25, 3).forward_t(&x, true)?.features().to_vec2::<f32>()?;
        assert!(rows.iter().all(|row| *row == [0.0; 7] || *row == [4.0 / 3.0; 7]));
        assert!((900..1100).contains(&rows.iter().filter(|row| row[0] == 0.0).count()));
        Ok(())
    })
}

#[test]
fn huge_scores_pick_the_best_key() -> Result<()> {
    on_each_device(|device| {
        let qkv = Tensor::new(&[[1e9f32, 1e9, 5.0], [-1e9, -1e9, 7.0], [0.0, 3.0, 0.0]], device)?;
        let x = voxels(&sheet(0, 3), device)?.with_features(qkv)?;
        let y = x.attention(&x.curve_order(Curve::Hilbert, 2)?.patches(8)?, 1, None)?;
        assert_close(y.features(), &Tensor::new(&[[5f32], [7.0], [4.0]], device)?, 1e-6)
    })
}
