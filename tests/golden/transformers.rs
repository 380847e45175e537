//! Each op of the cases of Point Transformer V3 and LitePT, through the public API.

use std::path::Path;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::transformer::*;
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use serde_json::Value;

use crate::common::assert_close;
use crate::minkowski_case::{Case, sorted};

pub fn run(description: &Value, folder: &Path, device: &Device) -> Option<Result<()>> {
    let compute: fn(&mut Case, &Path) -> Result<()> = match description["op"].as_str()? {
        "serialize" => serialize,
        "patches" => patches,
        "attention" | "rope" | "stem" | "blocks" => on_voxels,
        "layer_norm" | "gelu" => on_rows,
        "pool" => pool,
        "unpool" => unpool,
        "network" => network,
        _ => return None,
    };
    let tolerance = description["tolerance"].as_f64()?;
    let check = |mut case: Case| compute(&mut case, folder).and_then(|()| case.verify(tolerance));
    Some(Case::open(description, folder, device).and_then(check))
}

fn curve(name: &Value) -> Curve {
    Curve::ALL[["z", "z-trans", "hilbert", "hilbert-trans"].iter().position(|known| name == known).unwrap()]
}

fn kind(params: &Value) -> TransformerKind {
    match () {
        () if params["family"] == "litept" => TransformerKind::LitePt,
        () if params["legacy"] == true => TransformerKind::Ptv3Legacy,
        () => TransformerKind::Ptv3,
    }
}

fn mixing(name: &Value) -> Mixing {
    match name.as_str() {
        Some("conv") => Mixing::Conv,
        Some("attn") => Mixing::Attention,
        _ => Mixing::Both,
    }
}

fn count(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn attention(params: &Value) -> AttentionConfig {
    let config = AttentionConfig::new(count(&params["patch"])).rope(params["rope_base"].as_f64());
    config.equal_patches(params["dense"] == true).relative_positions(params["rpe"] == true)
}

fn integers(values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    Tensor::from_iter(values.into_iter().map(|value| value as i64), &Device::Cpu)
}

fn without_features(coordinates: &Tensor) -> Result<SparseTensor> {
    SparseTensor::new(Tensor::zeros((coordinates.dim(0)?, 1), DType::F32, coordinates.device())?, coordinates)
}

/// The curves of a level. `rows` are its own in the order of the case's.
fn put_curves(case: &mut Case, level: &Level, rows: &[u32]) -> Result<()> {
    let (coordinates, rank) = (level.x.coordinates()?.to_vec2::<i32>()?, ranks(rows));
    let (mut codes, mut orders, mut inverses) = (Vec::new(), Vec::new(), Vec::new());
    for name in case.param("curves").as_array().unwrap() {
        let order = level.x.curve_order(curve(name), level.depth)?;
        let (positions, places) = (order.positions()?.to_vec1::<i64>()?, order.places()?.to_vec1::<u32>()?);
        let code = |&row: &u32| i64::from(coordinates[row as usize][0]) << (3 * level.depth) | positions[row as usize];
        codes.push(Vec::from_iter(rows.iter().map(code)));
        orders.push(Vec::from_iter(order.rows()?.to_vec1::<u32>()?.into_iter().map(|row| rank[row as usize])));
        inverses.push(Vec::from_iter(rows.iter().map(|&row| places[row as usize])));
    }
    case.put("depth", Tensor::new(level.depth, &Device::Cpu)?);
    case.put("codes", Tensor::new(codes, &Device::Cpu)?);
    case.put("order", Tensor::new(orders, &Device::Cpu)?);
    case.put("inverse", Tensor::new(inverses, &Device::Cpu)?);
    Ok(())
}

fn ranks(rows: &[u32]) -> Vec<u32> {
    let mut ranks = vec![0; rows.len()];
    (0..).zip(rows).for_each(|(rank, &row)| ranks[row as usize] = rank);
    ranks
}

fn serialize(case: &mut Case, _: &Path) -> Result<()> {
    let level = Level::new(without_features(case.input("in.coords"))?, kind(case.params()))?;
    put_curves(case, &level, &Vec::from_iter(0..level.x.rows() as u32))
}

/// Upstream's slots hold a patch's queries, and then the keys that it borrows.
fn patches(case: &mut Case, _: &Path) -> Result<()> {
    let counts = case.stored("counts").to_dtype(DType::I64)?.to_vec1::<i64>()?;
    let lines = (0..).zip(counts).flat_map(|(item, count)| (0..count as i32).map(move |z| vec![item, 0, 0, z]));
    let order = without_features(&Tensor::new(Vec::from_iter(lines), case.device)?)?.curve_order(Curve::Z, 20)?;
    let shortest = order.item_rows().iter().copied().filter(|_| case.param("dense") == true);
    let (mut source, mut slot, mut bounds) = (Vec::new(), Vec::new(), vec![0]);
    for patch in order.patches(shortest.fold(case.number("patch"), usize::min))?.list() {
        slot.extend((source.len()..).take(patch.queries.len()));
        source.extend(patch.queries.clone().chain(patch.keys.start..patch.queries.start));
        bounds.push(source.len());
    }
    for (name, values) in [("source", source), ("slot", slot), ("bounds", bounds)] {
        case.put(name, integers(values)?);
    }
    Ok(())
}

fn on_voxels(case: &mut Case, _: &Path) -> Result<()> {
    let (x, params, vb) = (case.sparse("in")?, case.params(), case.builder());
    let level = || Level::new(x.clone(), kind(params));
    let y = match case.op() {
        "attention" => PatchAttention::new(x.channels(), case.number("heads"), attention(params), vb)?
            .forward(&x, &x.curve_order(curve(&params["curve"]), level()?.depth)?)?,
        "rope" => x.rotate_by_position(case.number("heads"), params["rope_base"].as_f64().unwrap())?,
        "stem" => {
            let (to, config) = (case.number("out_channels"), BatchNormConfig::default().eps(1e-3).momentum(0.01));
            let conv = spconv::submanifold(x.channels(), to, Window::cube([5; 3]), vb.pp("stem.conv"))?;
            let stem = ConvNorm::new(conv, BatchNorm::torch(to, config, vb.pp("stem.norm"))?);
            stem.activation(Activation::Gelu).forward_t(&x, params["train"] == true)?
        }
        _ => {
            let [blocks, channels, heads] = ["count", "channels", "heads"].map(|name| case.number(name));
            let stage = StageConfig { blocks, channels, heads, mixing: mixing(&params["kind"]) };
            TransformerBlocks::new(kind(params), stage, attention(params), vb)?.forward(level()?, None)?.x
        }
    };
    case.put("out.feats", y.features().clone());
    Ok(())
}

fn on_rows(case: &mut Case, _: &Path) -> Result<()> {
    let features = case.input("in.feats").clone();
    let positions = Tensor::zeros((features.dim(0)?, 2), DType::F32, case.device)?;
    let x = TensorField::new(features, &positions)?;
    let y = match case.param("eps").as_f64() {
        Some(eps) => LayerNorm::new(x.channels(), case.builder())?.eps(eps).forward(&x)?,
        None => Activation::Gelu.forward(&x)?,
    };
    case.put("out.feats", y.features().clone());
    Ok(())
}

fn pool(case: &mut Case, _: &Path) -> Result<()> {
    let (x, kind) = (case.sparse("in")?, kind(case.params()));
    let layer =
        GridPool::new([x.channels(), case.number("out_channels")], case.number("stride"), kind, case.builder())?;
    let level = layer.forward_t(&Level::new(x.clone(), kind)?, case.param("train") == true)?;
    let (_, rows) = sorted(&level.x.coordinates()?)?;
    let numbers = Tensor::from_iter(ranks(&rows).into_iter().map(f64::from), case.device)?.unsqueeze(1)?;
    let zeros = x.with_features(Tensor::zeros((x.rows(), 1), DType::F64, case.device)?)?;
    case.put("parent", zeros.grid_unpool_add(&level.x.with_features(numbers)?)?.features().squeeze(1)?);
    put_curves(case, &level, &rows)?;
    case.put_sparse(&level.x, true)
}

fn unpool(case: &mut Case, _: &Path) -> Result<()> {
    let (skip, kind, stride) = (case.sparse("skip")?, kind(case.params()), case.number("stride"));
    let cells = skip.detach().grid_pool(Pooling::Max, stride)?;
    let given = case.input("in.coords").to_vec2::<i32>()?;
    let place = |own: Vec<i32>| {
        given.iter().position(|row| row[0] == own[0] && (1..4).all(|at| row[at] * stride as i32 == own[at]))
    };
    let order =
        cells.coordinates()?.to_vec2::<i32>()?.into_iter().map(|own| place(own).expect("the cells agree") as u32);
    let coarse =
        cells.with_features(case.input("in.feats").index_select(&Tensor::from_iter(order, case.device)?, 0)?)?;
    let layer = GridUnpool::new(coarse.channels(), skip.channels(), case.number("out_channels"), kind, case.builder())?;
    let (level, conv_input) = layer.forward_t(coarse, Level::new(skip, kind)?, case.param("train") == true)?;
    case.put("out.conv_input", conv_input.as_ref().unwrap_or(&level.x).features().clone());
    case.put("out.feats", level.x.features().clone());
    Ok(())
}

fn network(case: &mut Case, folder: &Path) -> Result<()> {
    let (params, train, x) = (case.param("config"), case.param("train") == true, case.sparse("in")?);
    let [encoder, decoder] = ["enc", "dec"].map(|half| {
        let of = |name: &str| &params[format!("{half}_{name}")];
        let stage = |at: usize| {
            let [blocks, channels, heads] = ["depths", "channels", "heads"].map(|name| count(&of(name)[at]));
            StageConfig { blocks, channels, heads, mixing: mixing(&of("kinds")[at]) }
        };
        (0..of("depths").as_array().unwrap().len()).map(stage).collect()
    });
    let mut config = TransformerConfig::new(kind(params), encoder, decoder);
    config.strides = params["strides"].as_array().unwrap().iter().map(count).collect();
    (config.attention, config.drop_path, config.shuffle) = (attention(params), 0.0, false);
    let new = |vb: candle_nn::VarBuilder| PointTransformer::new(x.channels(), count(&params["classes"]), &config, vb);

    let (weights, parameters) = (Weights::read(folder.join(case.text("weights")))?, Parameters::new(0));
    let net = new(parameters.builder(DType::F32, case.device))?;
    parameters.load(&weights)?;
    let logits = net.forward_t(&x, train)?.features().clone();
    let constant = weights.build(DType::F32, case.device, new)?.forward_t(&x.detach(), train)?;
    assert_close(constant.features(), &logits, 2e-5)?;
    if train {
        case.put("loss", cross_entropy(&logits, case.input("labels"), &LossConfig::default().ignore_label(-1))?);
    }
    case.put("out.feats", logits);
    case.put_parameters(&parameters)
}
