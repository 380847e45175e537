//! Two networks that other people trained with MinkowskiEngine give that engine's results through our API.
//!
//! The checkpoints are not ours to ship: they are read from `$MINKOWSKI_SHARED/data/checkpoints`, or from `../shared`.

mod common;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{SparseTensor, Target, Window};
use candle_nn::VarBuilder;
use common::{assert_close, values};

type Reference = HashMap<String, Tensor>;

fn open(checkpoint: &str, reference: &str) -> Result<(Weights, Reference)> {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let folder = std::env::var_os("MINKOWSKI_SHARED").map_or(beside, PathBuf::from).join("data/checkpoints");
    Ok((Weights::read(folder.join(checkpoint))?, candle_core::safetensors::load(folder.join(reference), &Device::Cpu)?))
}

/// Both networks give every convolution a bias.
fn config(size: usize) -> ConvConfig {
    ConvConfig::new(Window::cube([size; 3]).stride(if size == 2 { 2 } else { 1 })).bias(true)
}

fn conv(x: &SparseTensor, size: usize, channels: usize, vb: VarBuilder) -> Result<SparseTensor> {
    Conv::new(x.channels(), channels, config(size), vb)?.forward(x)
}

fn linear(x: &SparseTensor, channels: usize, vb: VarBuilder) -> Result<SparseTensor> {
    Linear::torch(x.channels(), channels, true, vb)?.forward(x)
}

fn inception(x: &SparseTensor, inner: usize, vb: VarBuilder) -> Result<SparseTensor> {
    let half = x.channels() / 2;
    let first = conv(&conv(x, 3, inner, vb.pp("conv0_0"))?.relu()?, 3, half, vb.pp("conv0_1"))?;
    let second = conv(&conv(x, 1, inner, vb.pp("conv1_0"))?.relu()?, 3, inner, vb.pp("conv1_1"))?.relu()?;
    SparseTensor::cat(&[&first, &conv(&second, 1, half, vb.pp("conv1_2"))?])? + x
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn linr_pcgc_on_real_data() -> Result<()> {
    let (mut weights, reference) = open("linr_pcgc_loot.pth", "linr_pcgc.reference.safetensors")?;
    weights.retain(|name| !name.starts_with("scale_mlp.") || name.starts_with("scale_mlp.0."));
    let stack = |x: &SparseTensor, vb: VarBuilder| {
        conv(&inception(&conv(x, 3, 8, vb.pp(0))?.relu()?, 4, vb.pp("2.layers.0"))?, 3, 8, vb.pp(3))
    };
    let mlp =
        |x: &SparseTensor, hidden, out, vb: VarBuilder| linear(&linear(x, hidden, vb.pp(0))?.relu()?, out, vb.pp(2));
    let (flags, children) = (&reference["parent.neighbours"], &reference["parent.children"]);

    let probabilities = weights.build(DType::F32, &Device::Cpu, |vb| {
        let level = vb.get((7, 8), "scale_emb.weight")?.get(0)?.broadcast_left(flags.dim(0)?)?;
        let x = SparseTensor::new(Tensor::cat(&[&level, flags], 1)?, &reference["parent.coords"])?;
        let (x, vb) = (mlp(&x, 16, 8, vb.pp("scale_mlp.0"))?, vb.pp("upsampler"));
        let shared = stack(&x, vb.pp("block_in"))?;
        let child = |j: usize| {
            let known = |before| {
                &shared + stack(&x.with_features(children.narrow(1, 0, j)?)?, vb.pp("outter_blocks").pp(before))?
            };
            let context = j.checked_sub(1).map_or(Ok(shared.clone()), known)?;
            let logits = mlp(
                &conv(&context, 3, 8, vb.pp(format!("prune_blocks.{j}.0.conv")))?,
                24,
                1,
                vb.pp(format!("inner_mlps.{j}.0")),
            )?;
            Ok(Activation::Sigmoid.forward(&logits)?.features().clone())
        };
        Tensor::cat(&(0..8).map(child).collect::<Result<Vec<_>>>()?, 1)
    })?;
    assert_close(&probabilities, &reference["probabilities"], 1e-5)?;

    let likelihoods = values(&probabilities)?
        .into_iter()
        .zip(values(children)?)
        .map(|(p, occupied)| if occupied == 1.0 { p } else { 1.0 - p });
    let bits = -likelihoods.map(f64::log2).sum::<f64>() / reference["input.coords"].dim(0)? as f64;
    assert_eq!(format!("{bits:.3}"), "1.211");
    Ok(())
}

/// Each voxel's 16 nearest, by brute force, as one flat index.
fn nearest(x: &SparseTensor) -> Result<Tensor> {
    let rows = x.coordinates()?.to_vec2::<i32>()?;
    let of_row = |own: &Vec<i32>| {
        let distance = |other: &Vec<i32>| own.iter().zip(other).map(|(a, b)| (a - b).pow(2)).sum::<i32>();
        let mut ranked: Vec<_> = rows.iter().zip(0u32..).map(|(other, row)| (distance(other), other, row)).collect();
        ranked.select_nth_unstable(15);
        ranked[..16].iter().map(|found| found.2).collect::<Vec<_>>()
    };
    Tensor::from_iter(rows.iter().flat_map(of_row), &Device::Cpu)
}

fn attention_pair(x: &SparseTensor, vb: VarBuilder) -> Result<SparseTensor> {
    let (index, width) = (nearest(x)?, x.channels());
    ["transformer.attention", "transformer_1.attention"].into_iter().try_fold(x.clone(), |x, name| {
        let vb = vb.pp(name);
        let around =
            |name| linear(&x, width, vb.pp(name))?.features().index_select(&index, 0)?.reshape(((), 16, width));
        let scores = around("k_conv")?
            .broadcast_mul(&linear(&x, width, vb.pp("q_conv"))?.features().unsqueeze(1)?)?
            .sum_keepdim(2)?;
        let attended = around("v_conv")?
            .broadcast_mul(&candle_nn::ops::softmax(&(scores / (width as f64).sqrt())?, 1)?)?
            .sum(1)?;
        let norm = BatchNorm::new(width, BatchNormConfig::default(), vb.pp("bn"))?;
        let layer = ConvNorm::new(Conv::new(width, width, config(1), vb.pp("conv"))?, norm);
        layer.forward_t(&(&x - x.with_features(attended)?)?, false)? + x
    })
}

#[test]
#[ignore = "needs the real data in $MINKOWSKI_SHARED"]
fn pcgformer_on_real_data() -> Result<()> {
    let (mut weights, reference) = open("pcgformer_r03.pth", "pcgformer.reference.safetensors")?;
    weights.retain(|name| !name.starts_with("entropy_bottleneck."));
    let rows_of = |x: &SparseTensor, stage: &str| {
        let rows = x.manager().find(x.key(), &reference[&format!("{stage}.coords")])?;
        assert!(
            rows.elem_count() == x.rows() && !rows.to_vec1::<u32>()?.contains(&u32::MAX),
            "{stage} has other voxels"
        );
        Result::Ok(rows)
    };
    let mut unchecked: Vec<_> = reference.keys().filter_map(|name| name.strip_suffix(".features")).collect();
    let mut check = |x: &SparseTensor, stage: String| {
        unchecked.retain(|name| *name != stage);
        let Some(want) = reference.get(&format!("{stage}.features")) else { return Ok(()) };
        assert_close(&x.features().index_select(&rows_of(x, &stage)?, 0)?, want, 1e-5)
    };
    let blocks =
        |x: SparseTensor, vb: VarBuilder| (0..3).try_fold(x, |x, at| inception(&x, x.channels() / 4, vb.pp(at)));

    let output = weights.build(DType::F32, &Device::Cpu, |vb| {
        let (input, encoder, decoder) = (&reference["input.coords"], vb.pp("encoder"), vb.pp("decoder"));
        let (mut x, mut counts) =
            (SparseTensor::new(Tensor::ones((input.dim(0)?, 1), DType::F32, &Device::Cpu)?, input)?, Vec::new());
        for (i, (before, after)) in [(16, 32), (32, 64), (64, 32)].into_iter().enumerate() {
            counts.push(x.rows());
            x = conv(
                &conv(&x, 3, before, encoder.pp(format!("conv{i}")))?.relu()?,
                2,
                after,
                encoder.pp(format!("down_{i}")),
            )?;
            x = blocks(x.relu()?, encoder.pp(format!("block{i}")))?;
            check(&x, format!("encoder.block{i}"))?;
            x = attention_pair(&x, encoder.pp(format!("Pct_{i}")))?;
            check(&x, format!("encoder.Pct_{i}"))?;
        }
        x = conv(&x, 3, 8, encoder.pp("conv3"))?;
        check(&x, "encoder.conv3".into())?;
        x = x.apply(&Tensor::round)?;
        for (i, ((grown, width), kept)) in
            [(64, 64), (64, 32), (16, 16)].into_iter().zip(counts.into_iter().rev()).enumerate()
        {
            let grow = Conv::transposed(
                x.channels(),
                grown,
                config(2).target(Target::Expanded),
                decoder.pp(format!("up{i}")),
            )?;
            x = grow.forward(&attention_pair(&x, decoder.pp(format!("Pct{i}_0")))?)?.relu()?;
            x = blocks(conv(&x, 3, width, decoder.pp(format!("conv{i}")))?.relu()?, decoder.pp(format!("block{i}")))?;
            let scores = conv(&x, 3, 1, decoder.pp(format!("conv{i}_cls")))?;
            check(&scores, format!("decoder.conv{i}_cls"))?;
            let mut ranked = values(scores.features())?;
            ranked.sort_by(|a, b| b.total_cmp(a));
            x = x.prune(&scores.features().squeeze(1)?.ge(ranked[kept - 1])?)?;
        }
        Ok(x)
    })?;
    assert_eq!(unchecked, [""; 0]);
    rows_of(&output, "output").map(drop)
}
