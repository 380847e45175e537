//! Each op of the MinkowskiEngine and spconv cases, through the public API.

use std::path::Path;

use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use serde_json::Value;

use crate::minkowski_case::{Case, sorted};

pub fn run(description: &Value, folder: &Path, device: &Device) -> Option<Result<()>> {
    let op = description["op"].as_str()?;
    let compute: fn(&mut Case, &str) -> Result<()> = match op {
        "conv" | "conv_transpose" | "generative_conv_transpose" | "channelwise_conv" => windowed,
        "sum_pool" | "avg_pool" | "max_pool" | "pool_transpose" => windowed,
        "global_sum_pool" | "global_avg_pool" | "global_max_pool" | "batch_norm" | "instance_norm" | "prune" => unary,
        "broadcast_add" | "broadcast_mul" | "broadcast_copy" | "broadcast_cat" | "sparse_tensor" | "to_sparse" => unary,
        "union" | "add" | "sub" | "mul" | "div" => combined,
        "field_sparse" | "field_slice" | "field_cat_slice" | "field_interpolate" => field,
        "field_splat" | "field_splat_interpolate" => field,
        "spconv_subm" | "spconv_conv" | "spconv_inverse" => like_spconv,
        "kernel_offsets" => kernel_offsets,
        "kernel_map" => kernel_map,
        "interpolate" => interpolate,
        "sparse_quantize" => quantize,
        "dense" => dense,
        "minkunet" => return Some(Case::open(description, folder, device).and_then(|case| minkunet(case, folder))),
        _ => return None,
    };
    Some(
        Case::open(description, folder, device)
            .and_then(|mut case| compute(&mut case, op).and_then(|()| case.verify(1e-5))),
    )
}

fn window(case: &Case) -> Window {
    let sizes = case.axes("kernel_size");
    let region = if case.text("region") == "cross" { Window::cross(sizes) } else { Window::cube(sizes) };
    region.stride(case.axes("stride")).dilation(case.axes("dilation"))
}

fn pooling(op: &str) -> Pooling {
    match op.trim_start_matches("global_") {
        "sum_pool" => Pooling::Sum,
        "avg_pool" => Pooling::Average,
        _ => Pooling::Max,
    }
}

fn reduction(case: &Case) -> Reduction {
    match case.text("mode") {
        "first" => Reduction::First,
        "sum" => Reduction::Sum,
        "max" => Reduction::Max,
        _ => Reduction::Average,
    }
}

fn windowed(case: &mut Case, op: &str) -> Result<()> {
    let step = |(own, stride): (usize, usize)| if op.contains("transpose") { own / stride } else { own * stride };
    let out_stride: Vec<_> = case.axes("in_tensor_stride").into_iter().zip(case.axes("stride")).map(step).collect();
    let insert = |coordinates| case.manager.insert(coordinates, &MapConfig::default().tensor_stride(&out_stride[..]));
    case.inputs.get("existing.coords").map(insert).transpose()?;
    let x = case.sparse("in")?;
    let target = match case.text("out_map") {
        "given" => Target::Map(insert(case.input("target.coords"))?.key),
        "expand" => Target::Expanded,
        _ if op.starts_with("generative") => Target::Expanded,
        _ => Target::Existing,
    };
    let (channels, vb) = (["in_channels", "out_channels"].map(|name| case.number(name)), case.builder());
    let config = ConvConfig::new(window(case)).bias(case.param("bias") == true).target(target.clone());
    let layer: Box<dyn SparseModule> = match op {
        "conv" => Box::new(Conv::new(channels[0], channels[1], config, vb)?),
        "conv_transpose" | "generative_conv_transpose" => {
            Box::new(Conv::transposed(channels[0], channels[1], config, vb)?)
        }
        "channelwise_conv" => Box::new(ChannelwiseConv::new(channels[0], config, vb)?),
        "pool_transpose" => Box::new(Pool::transposed(window(case)).target(target)),
        _ => Box::new(Pool::new(pooling(op), window(case)).target(target)),
    };
    case.put_sparse(&layer.forward_t(&x, true)?, false)
}

fn unary(case: &mut Case, op: &str) -> Result<()> {
    let x = || case.sparse("in");
    let global = || case.sparse_with("global", &MapConfig::default().tensor_stride(0), Reduction::First);
    let y = match op {
        "broadcast_add" => x()?.broadcast(Broadcast::Add, &global()?)?,
        "broadcast_mul" => x()?.broadcast(Broadcast::Mul, &global()?)?,
        "broadcast_copy" => x()?.broadcast(Broadcast::Copy, &global()?)?,
        "broadcast_cat" => x()?.broadcast(Broadcast::Concat, &global()?)?,
        "prune" => x()?.prune(case.input("mask"))?,
        "sparse_tensor" => case.sparse_with("in", &MapConfig::default(), reduction(case))?,
        "instance_norm" => GroupNorm::instance(x()?.channels(), case.builder())?.forward_t(&x()?, true)?,
        "batch_norm" => {
            let [eps, momentum] = ["eps", "momentum"].map(|name| case.param(name).as_f64().unwrap());
            let config = BatchNormConfig::default().eps(eps).momentum(momentum).affine(case.param("affine") == true);
            BatchNorm::new(x()?.channels(), config, case.builder())?.forward_t(&x()?, case.param("train") == true)?
        }
        "to_sparse" => {
            let config = FromDenseConfig::default().channel_axis(case.text("format").find('C').unwrap());
            SparseTensor::from_dense(case.input("dense"), &config.keep_zeros(case.param("keep_zeros") == true))?
        }
        _ => x()?.global_pool(pooling(op))?,
    };
    case.put_sparse(&y, false)
}

fn combined(case: &mut Case, op: &str) -> Result<()> {
    let operands = case.param("operands").as_array().unwrap().iter().map(|name| case.sparse(name.as_str().unwrap()));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let (a, b) = (&operands[0], &operands[1]);
    let y = match op {
        "add" => a + b,
        "sub" => a - b,
        "mul" => a * b,
        "div" => a / b,
        _ => SparseTensor::union(&operands.iter().collect::<Vec<_>>()),
    };
    case.put_sparse(&y?, false)
}

fn field(case: &mut Case, op: &str) -> Result<()> {
    let points =
        TensorField::with_manager(case.input("field.feats").clone(), case.input("field.coords"), &case.manager)?;
    let y = match op {
        "field_sparse" => {
            return case.put_sparse(&points.voxelize_at(case.axes("tensor_stride"), reduction(case))?, false);
        }
        "field_splat" => return case.put_sparse(&points.splat()?, false),
        "field_slice" => points.slice(&case.sparse("in")?)?,
        "field_cat_slice" => points.cat_slice(&case.sparse("in")?)?,
        "field_interpolate" => points.interpolate(&case.sparse("in")?, MissingCorners::Zero)?,
        _ => points.interpolate(&points.splat()?, MissingCorners::Zero)?,
    };
    case.put("out.feats", y.features().clone());
    Ok(())
}

fn interpolate(case: &mut Case, _: &str) -> Result<()> {
    case.put("out.feats", case.sparse("in")?.interpolate(case.input("query"), MissingCorners::Zero)?);
    Ok(())
}

fn quantize(case: &mut Case, _: &str) -> Result<()> {
    let size = case.param("quantization_size");
    let size: Vec<f64> = size.as_f64().map_or_else(|| serde_json::from_value(size.clone()).unwrap(), |size| vec![size]);
    let voxels = sparse_quantize(case.input("points"), &size)?;
    case.put("voxel_feats", case.input("feats").index_select(&voxels.unique, 0)?);
    if let Some(labels) = case.inputs.get("labels").cloned() {
        case.put(
            "voxel_labels",
            labels.to_device(&Device::Cpu)?.index_select(&voxels.unique.to_device(&Device::Cpu)?, 0)?,
        );
        case.put(
            "voxel_labels_ignoring_conflicts",
            voxels.labels(&labels, case.param("ignore_label").as_i64().unwrap())?,
        );
    }
    case.put("voxels", voxels.coordinates);
    case.put("index", voxels.unique);
    case.put("inverse", voxels.inverse);
    Ok(())
}

fn dense(case: &mut Case, _: &str) -> Result<()> {
    let mut config = ToDenseConfig::default().contract_stride(case.param("contract_stride") == true);
    if let Ok(origin) = serde_json::from_value::<Vec<i32>>(case.param("min_coordinate").clone()) {
        config = config.origin(origin);
    }
    if case.param("shape").is_array() {
        config = config.batch_size(case.axes("shape")[0]).shape(&case.axes("shape")[2..]);
    }
    case.put("dense", case.sparse("in")?.to_dense(&config)?);
    Ok(())
}

fn kernel_offsets(case: &mut Case, _: &str) -> Result<()> {
    case.put("offsets", Tensor::new(window(case).offsets(case.axes("tensor_stride"))?, &Device::Cpu)?);
    Ok(())
}

fn kernel_map(case: &mut Case, _: &str) -> Result<()> {
    let config = MapConfig::default().tensor_stride(case.axes("in_tensor_stride"));
    let input = case.manager.insert(case.input("in.coords"), &config)?.key;
    let output = case.manager.stride(&input, case.axes("stride"))?;
    let table = case.manager.kernel_map(&input, &output, &window(case))?.table()?.to_vec2::<u32>()?;
    let (coordinates, order) = sorted(&case.manager.coordinates(&output)?)?;
    let of_row = |(rank, &row): (u32, &u32)| {
        (0..).zip(&table[row as usize]).map(move |(offset, &input)| vec![offset, input, rank])
    };
    let mut pairs: Vec<_> = (0..).zip(&order).flat_map(of_row).filter(|pair| pair[1] != u32::MAX).collect();
    pairs.sort();
    case.put("out.coords", Tensor::new(coordinates, &Device::Cpu)?);
    case.put("pairs", Tensor::new(pairs, &Device::Cpu)?);
    Ok(())
}

fn like_spconv(case: &mut Case, op: &str) -> Result<()> {
    let window = window(case).padding(case.axes("padding"));
    let (from, to, vb) = (case.number("in_channels"), case.number("out_channels"), case.builder());
    let config = ConvConfig::new(window.clone()).bias(case.param("bias") == true);
    let bounded = MapConfig::default().spatial_shape(case.axes("in_spatial_shape"));
    let y = match op {
        "spconv_subm" => spconv::submanifold(from, to, config, vb)?.forward(&case.sparse_with(
            "in",
            &bounded,
            Reduction::First,
        )?)?,
        "spconv_conv" => {
            spconv::strided(from, to, config, vb)?.forward(&case.sparse_with("in", &bounded, Reduction::First)?)?
        }
        _ => spconv::inverse(from, to, config, vb)?.forward(&after_strided(case, window)?)?,
    };
    case.put_sparse(&y, true)
}

/// The input of an inverse convolution, on the map that the strided one makes of `existing.coords`.
fn after_strided(case: &Case, window: Window) -> Result<SparseTensor> {
    let (fine, shape) =
        (case.input("existing.coords"), case.stored("out.spatial_shape").to_dtype(DType::I64)?.to_vec1::<i64>()?);
    let config = MapConfig::default().spatial_shape(shape.iter().map(|&len| len as usize).collect::<Vec<_>>());
    let ones = Tensor::ones((fine.dim(0)?, 1), DType::F32, case.device)?;
    let down = spconv::strided(1, 1, window, Parameters::new(0).frozen_builder(DType::F32, case.device))?;
    let coarse = down.forward(&SparseTensor::insert(ones, fine, &case.manager, &config, Reduction::First)?)?;
    let mut own = coarse.coordinates()?.to_vec2::<i32>()?;
    own.iter_mut().for_each(|row| {
        row[1..].iter_mut().zip(coarse.tensor_stride()).for_each(|(value, &step)| *value /= step as i32)
    });
    let given = case.input("in.coords").to_vec2::<i32>()?;
    assert_eq!(own.len(), given.len());
    let order = own.iter().map(|row| given.iter().position(|other| other == row).expect("the maps agree") as u32);
    coarse.with_features(case.input("in.feats").index_select(&Tensor::from_iter(order, case.device)?, 0)?)
}

fn minkunet(mut case: Case, folder: &Path) -> Result<()> {
    let [layers, planes] = ["layers", "planes"].map(|name| case.axes(name).try_into().unwrap());
    let config = MinkUNetConfig::new(layers, planes).stem(case.number("stem"), 5);
    let (channels, classes, train) = (case.number("in_channels"), case.number("classes"), case.param("train") == true);
    let x = case.sparse("in")?;

    let from_pth = Weights::read(folder.join(case.text("weights_pth")))?;
    let frozen = from_pth.build(DType::F32, case.device, |vb| MinkUNet::new(channels, classes, &config, vb))?;
    let folded = frozen.forward_t(&x.detach(), train)?;

    let parameters = Parameters::new(0);
    let net = MinkUNet::new(channels, classes, &config, parameters.builder(DType::F32, case.device))?;
    parameters.load(&Weights::read(folder.join(case.text("weights")))?)?;
    let logits = net.forward_t(&x, train)?;
    crate::common::assert_close(folded.features(), logits.features(), 1e-5)?;
    case.put_sparse(&logits, false)?;
    if train {
        let ignore = LossConfig::default().ignore_label(case.param("ignore_label").as_i64().unwrap());
        case.put("loss", cross_entropy(logits.features(), case.input("labels"), &ignore)?);
    }
    case.put_parameters(&parameters)?;
    case.verify(1e-4)
}
