//! Wrong arguments are refused by name, and each limit holds from both sides.

mod common;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_minkowski::nn::loss::{LossConfig, cross_entropy};
use candle_minkowski::nn::*;
use candle_minkowski::prelude::*;
use candle_minkowski::*;
use common::{assert_error, devices, on_each_device, values};

fn ones(shape: &[usize], device: &Device) -> Tensor {
    Tensor::ones(shape, DType::F32, device).unwrap()
}

fn at<const N: usize>(coordinates: &[[i32; 2]; N], device: &Device) -> Result<SparseTensor> {
    SparseTensor::new(ones(&[N, 2], device), &Tensor::new(coordinates, device)?)
}

#[test]
fn coordinates() -> Result<()> {
    on_each_device(|device| {
        let manager = CoordinateMapManager::new(1)?;
        let insert = |rows: &[[i32; 2]; 2], config: MapConfig| manager.insert(&Tensor::new(rows, device)?, &config);
        assert_error(
            insert(&[[0, 2], [0, 3]], MapConfig::default().tensor_stride(2)),
            &["row 1", "[0, 3]", "stride [2]"],
        );
        assert_error(insert(&[[0, 2], [-1, 3]], MapConfig::default()), &["row 1", "negative"]);
        assert_error(insert(&[[0, 0], [1, 3]], MapConfig::default().tensor_stride(0)), &["row 1", "stride [0]"]);
        assert_error(
            insert(&[[0, 2], [0, 4]], MapConfig::default().spatial_shape(4)),
            &["[0, 4]", "spatial shape [4]"],
        );
        let key = insert(&[[0, 2], [0, 3]], MapConfig::default().spatial_shape(4).name("a"))?.key;
        assert_eq!(manager.key(2, "a")?, manager.stride(&key, 2)?);
        assert_error(insert(&[[0, 2], [0, 3]], MapConfig::default().name("a")), &["already", "\"a\""]);
        assert_error(manager.key(1, "b"), &["no map", "\"b\""]);
        assert_error(SparseTensor::new(ones(&[2, 1], device), &ones(&[2, 2], device)), &["i32", "f32"]);
        assert_error(SparseTensor::new(ones(&[3, 1], device), &manager.coordinates(&key)?), &["3 rows", "have 2"]);
        for wrong in [[0.0, f32::NAN], [0.0, f32::INFINITY], [0.0, 3e9], [0.5, 1.0], [-1.0, 1.0]] {
            assert_error(
                TensorField::new(ones(&[2, 1], device), &Tensor::new(&[[0.0, 0.0], wrong], device)?),
                &["row 1"],
            );
        }
        assert_error(sparse_quantize(&ones(&[2, 3], device), &[0.0]), &["voxel size"]);
        Ok(())
    })
}

#[test]
fn broadcast() -> Result<()> {
    on_each_device(|device| {
        let x = at(&[[0, 0], [0, 1], [2, 0]], device)?;
        let (manager, global) = (x.manager(), x.global_pool(Pooling::Sum)?);
        let stranger = at(&[[0, 0], [2, 0]], device)?.global_pool(Pooling::Sum)?;
        assert_error(x.broadcast(Broadcast::Add, &stranger), &["broadcast", "does not have the key"]);
        assert_error(SparseTensor::on_map(ones(&[2, 2], device), stranger.key(), manager), &["does not have the key"]);
        assert_error(global.with_features(ones(&[2, 2, 1], device)), &["2-D", "[2, 2, 1]"]);
        assert_error(SparseTensor::on_map(ones(&[4, 2], device), x.key(), manager), &["4 rows", "have 3"]);
        let of_items = |items: &[i32]| {
            let coordinates =
                Tensor::from_iter(items.iter().flat_map(|&item| [item, 0]), device)?.reshape((items.len(), 2))?;
            SparseTensor::insert(
                ones(&[items.len(), 2], device),
                &coordinates,
                manager,
                &MapConfig::default().tensor_stride(0),
                Reduction::First,
            )
        };
        assert_error(x.broadcast(Broadcast::Copy, &of_items(&[0, 1, 2])?), &["3 rows", "2 batch items"]);
        assert_error(x.broadcast(Broadcast::Copy, &of_items(&[0, 1])?), &["[0, 2]", "[0, 1]"]);
        let wider = global.with_features(ones(&[2, 3], device))?;
        for mode in [Broadcast::Add, Broadcast::Mul] {
            assert_error(x.broadcast(mode, &wider), &["2 channels", "have 3"]);
        }
        assert_eq!(x.broadcast(Broadcast::Concat, &wider)?.channels(), 5);
        assert_error(x.broadcast(Broadcast::Add, &global.to_dtype(DType::F64)?), &["f32", "f64"]);
        Ok(())
    })
}

#[test]
fn ops() -> Result<()> {
    on_each_device(|device| {
        let (x, other) = (at(&[[0, 0], [0, 1]], device)?, at(&[[0, 0], [0, 1]], device)?);
        let conv = |shape: &[usize], window: Window| {
            x.conv(&Filter::new(ones(shape, device), None)?, &window, &Target::Natural)
        };
        assert_error(conv(&[3, 5, 4], Window::cube([3])), &["2 channels", "takes 5"]);
        assert_error(conv(&[2, 2, 4], Window::cube([3])), &["2 offsets", "has 3"]);
        assert_error(conv(&[9, 2, 4], Window::cube([3, 3])), &["2 axes", "have 1"]);
        assert_error(conv(&[3, 2, 4], Window::cube([3]).stride(0)), &["stride [0]"]);
        assert_error(conv(&[2, 2, 4], Window::cross([2])), &["odd"]);
        assert_error(conv(&[2, 2, 4], Window::custom([[1], [1]])), &["repeated"]);
        assert_error(x.pool_transpose(&Window::cube([2]).stride(2), &Target::Natural), &["stride [2]", "[1]"]);
        assert_error(x.pool(Pooling::Sum, &Window::cube([2]), &Target::Bounded), &["spatial shape"]);
        assert_error(SparseTensor::cat(&[&x, &other]), &["one map", "different managers"]);
        assert_error(&x + &other, &["share one manager"]);
        assert_error(x.prune(&Tensor::zeros(3, DType::U8, device)?), &["mask", "[2]", "[3]"]);
        assert_error(x.group_norm(3, 1e-5, None), &["2 channels", "3 groups"]);
        assert_error(x.leaky_relu(-1.0), &["slope"]);
        assert_error(x.dropout(1.5, 0), &["1.5"]);
        assert_error(
            cross_entropy(x.features(), &Tensor::new(&[0i64, 7], device)?, &LossConfig::default()),
            &["such as 7", "2 classes"],
        );
        let layer = Conv::new(5, 4, Window::cube([3]), Parameters::new(0).builder(DType::F32, device).pp("encoder.0"))?;
        assert_error(layer.forward(&x), &["encoder.0", "takes 5"]);
        Ok(())
    })
}

#[test]
fn mixed_devices() -> Result<()> {
    for gpu in devices().iter().skip(1) {
        let x = at(&[[0, 0], [0, 1]], &Device::Cpu)?;
        let (there, both) = (x.to_device(gpu)?, ["Cpu", "Cuda"]);
        assert_error(SparseTensor::new(there.features().clone(), &x.coordinates()?), &both);
        assert_error(there.linear(&Filter::new(ones(&[2, 2], &Device::Cpu), None)?), &both);
        assert_error(there.broadcast(Broadcast::Add, &x.global_pool(Pooling::Sum)?), &both);
        assert_error(&there + &x, &both);
        assert_error(Filter::new(ones(&[2, 2], gpu), None)?.set_precision(Precision::Int8), &["CPU only"]);
        assert!(Device::new_cuda(99).is_err());
        assert_eq!(values((&there + &there)?.features())?, [2.0; 4]);
    }
    Ok(())
}

#[test]
fn int8_says_that_it_has_no_gradient() -> Result<()> {
    let mut filter = Filter::new(Var::ones((2, 2), DType::F32, &Device::Cpu)?.into_inner(), None)?;
    filter.set_precision(Precision::Int8)?;
    assert_error(at(&[[0, 0]], &Device::Cpu)?.linear(&filter)?.features().backward(), &["int8", "no gradient"]);
    Ok(())
}

#[test]
fn the_ends_of_i32_do_not_wrap() -> Result<()> {
    on_each_device(|device| {
        let (x, window) = (at(&[[0, i32::MAX], [0, i32::MIN], [0, i32::MAX - 1]], device)?, Window::cube([3]));
        assert_eq!(
            values(x.pool(Pooling::Sum, &window, &Target::Natural)?.features())?,
            [2.0, 2.0, 1.0, 1.0, 2.0, 2.0]
        );
        let halved = x.pool(Pooling::Sum, &window.clone().stride(2), &Target::Natural)?;
        assert_eq!(halved.coordinates()?.to_vec2::<i32>()?, [[0, i32::MAX - 1], [0, i32::MIN]]);
        assert_eq!(values(halved.features())?, [2.0, 2.0, 1.0, 1.0]);
        assert_error(x.pool(Pooling::Sum, &window, &Target::Expanded), &["range of i32"]);
        assert_error(x.pool(Pooling::Sum, &window.stride(3), &Target::Natural), &["range of i32"]);
        Ok(())
    })
}

#[test]
fn limits() -> Result<()> {
    assert_eq!(CoordinateMapManager::new(8)?.dimension(), 8);
    assert_error(CoordinateMapManager::new(9), &["1 to 8"]);
    assert_error(CoordinateMapManager::new(0), &["1 to 8"]);

    assert_eq!(Window::cube([255, 257]).volume()?, 65_535);
    assert_error(Window::cube([256, 256]).volume(), &["65536", "limit"]);
    assert_error(Window::cube([usize::MAX; 8]).volume(), &["limit"]);

    let x = at(&[[0, 0]], &Device::Cpu)?;
    assert_eq!(x.manager().stride(x.key(), 1 << 30)?.tensor_stride(), [1 << 30]);
    assert_error(x.manager().stride(&x.manager().stride(x.key(), 1 << 30)?, 2), &["tensor stride", "1073741824"]);
    assert_eq!(Window::custom([[i32::MAX]]).offsets(1)?, [[i32::MAX]]);
    assert_error(Window::custom([[1 << 30]]).offsets(2), &["range of i32"]);

    let empty = x.with_features(Tensor::zeros((1, 0), DType::F32, &Device::Cpu)?)?;
    let grid = |batch_size| empty.to_dense(&ToDenseConfig::default().shape(2).batch_size(batch_size));
    assert_eq!(grid((1 << 31) - 1)?.dims(), [(1 << 31) - 1, 0, 2]);
    assert_error(grid(1 << 31), &["cells", "4294967294"]);

    let quantized = |channels| Filter::new(ones(&[channels, 1], &Device::Cpu), None)?.set_precision(Precision::Int8);
    quantized(133_144)?;
    assert_error(quantized(133_145), &["133144"]);
    Ok(())
}

#[test]
fn no_gradient_or_setting_is_dropped_in_silence() -> Result<()> {
    let (x, parameters) = (at(&[[0, 0], [0, 1]], &Device::Cpu)?, Parameters::new(0));
    let tracked = x.with_features(Var::from_tensor(x.features())?.into_inner())?;
    let fused = Apply(candle_nn::LayerNorm::new(ones(&[2], &Device::Cpu), ones(&[2], &Device::Cpu), 1e-5));
    assert_error(fused.forward_t(&tracked, true), &["no gradient", "layer_norm_slow"]);
    fused.forward_t(&x, false)?;

    let positions = Var::zeros((2, 2), DType::F32, &Device::Cpu)?;
    assert_error(TensorField::new(x.features().clone(), &positions), &["no gradient for the positions"]);
    assert_error(x.interpolate(&positions, MissingCorners::Zero), &["no gradient for the positions"]);

    let vb = parameters.frozen_builder(DType::F32, &Device::Cpu);
    let loss = Linear::new(2, 1, true, vb.clone())?.forward(&x)?.features().sum_all()?;
    assert_error(
        Sgd::new(parameters.trainable(), SgdConfig::new(0.1))?.backward_step(&loss),
        &["none of", "2 variables"],
    );

    let expanding = ConvConfig::new(Window::cube([3])).target(Target::Expanded);
    assert_error(spconv::submanifold(2, 2, expanding, vb), &["Expanded", "target"]);
    assert_error(Pool::global(Pooling::Max).target(Target::Expanded).forward(&x), &["no target"]);
    Ok(())
}
