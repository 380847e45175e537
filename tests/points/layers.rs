use candle_core::{DType, Device, Result, Tensor};
use candle_minkowski::nn::{Activation, Conv, ConvConfig, Parameters};
use candle_minkowski::points::nn::*;
use candle_minkowski::points::*;
use candle_minkowski::prelude::*;
use candle_minkowski::{SparseTensor, Window};

use crate::common::{assert_close, on_each_device, random, values};
use crate::random_points;

/// From points through voxels and a sparse layer, and back to the points.
fn mixed_model(points: &Points, parameters: &Parameters) -> Result<Tensor> {
    let (vb, size) = (parameters.builder(DType::F32, points.device()), 0.5);
    let config = ContinuousConvConfig::default().window_function(WindowFunction::Poly6).activation(Activation::Tanh);
    let first = ContinuousConv::new(2, 3, [2; 3], &config.clone().use_dense_layer_for_center(true), vb.pp("first"))?;
    let sparse = Conv::new(3, 3, ConvConfig::new(Window::cube([3; 3])), vb.pp("sparse"))?;
    let lattice = SparseConv::new(3, 3, 2, &SparseConvConfig::default(), vb.pp("lattice"))?;
    let last = ContinuousConv::new(3, 4, [2; 3], &config, vb.pp("last"))?;

    let x = first.forward(&random(&[points.len(), 2], 1, DType::F32, points.device())?, points, points, 1.0)?;
    let voxels = sparse.forward(&VoxelPooling::default().forward(&x, points, size)?.to_sparse()?)?;
    let (centres, x) = voxels.to_points(&ToPointsConfig::new(size).batch_size(points.batch_size()))?;
    last.forward(&lattice.forward(&x, &centres, &centres, size)?, &centres, points, 3.0 * size)
}

#[test]
fn point_layers_mix_with_sparse_layers_and_every_parameter_learns() -> Result<()> {
    let names = [
        "first.bias",
        "first.dense.weight",
        "first.kernel",
        "last.bias",
        "last.kernel",
        "lattice.bias",
        "lattice.kernel",
        "sparse.kernel",
    ];
    on_each_device(|device| {
        let points = Points::batched(&random(&[80, 3], 2, DType::F32, device)?, &[0, 30, 30, 80, 80])?;
        let parameters = Parameters::new(3);
        let gradients = mixed_model(&points, &parameters)?.backward()?;
        assert_eq!(parameters.named_trainable().into_keys().collect::<Vec<_>>(), names);
        for (name, variable) in parameters.named_trainable() {
            assert!(values(gradients.get(&variable).unwrap())?.iter().any(|&value| value != 0.0), "{name}");
        }
        Ok(())
    })
}

#[test]
fn no_points_give_no_rows_and_gradients_of_zero() -> Result<()> {
    on_each_device(|device| {
        let parameters = Parameters::new(3);
        let out = mixed_model(&random_points(0, 0, DType::F32, device)?, &parameters)?;
        assert_eq!(out.dims(), [0, 4]);
        // candle cannot start a backward pass from an empty tensor on a GPU.
        let gradients = out.pad_with_zeros(0, 0, 1)?.backward()?;
        for variable in parameters.trainable() {
            assert_eq!(values(gradients.get(&variable).unwrap())?, vec![0.0; variable.elem_count()]);
        }
        Ok(())
    })
}

#[test]
fn a_sparse_tensor_gives_the_centres_of_its_cells_item_by_item() -> Result<()> {
    on_each_device(|device| {
        let coordinates = Tensor::new(&[[2, 0, 0, 0], [0, -1, 2, 3], [2, 5, 0, 0]], device)?;
        let x = SparseTensor::new(Tensor::new(&[[1f32], [2.], [3.]], device)?, &coordinates)?;
        let pooled = candle_minkowski::nn::Pool::new(candle_minkowski::Pooling::Sum, Window::cube([2; 3]).stride(2))
            .forward_t(&x, false)?;
        let (points, features) = pooled.to_points(&ToPointsConfig::new(0.5).dtype(DType::F64))?;
        assert_eq!(points.row_splits(), [0, 1, 1, 3]);
        assert_eq!(points.positions().to_vec2::<f64>()?, [[-0.5, 1.5, 1.5], [0.5, 0.5, 0.5], [2.5, 0.5, 0.5]]);
        assert_eq!(values(&features)?, [2., 1., 3.]);
        Ok(())
    })
}

/// Open3D raises an exception here.
#[test]
fn a_window_uses_each_outputs_own_radius() -> Result<()> {
    let run = |device: &Device, extents: Extents| {
        let config = ContinuousConvConfig::default().window_function(WindowFunction::custom(|t| t.neg()?.exp()));
        let layer = ContinuousConv::new(2, 3, [3; 3], &config, Parameters::new(1).builder(DType::F32, device))?;
        let (inputs, outputs) = (random_points(60, 2, DType::F32, device)?, random_points(2, 3, DType::F32, device)?);
        layer.forward(&random(&[60, 2], 4, DType::F32, device)?, &inputs, &outputs, extents)
    };
    on_each_device(|device| {
        let each = run(device, (&Tensor::new(&[1.5f32, 2.5], device)?).into())?;
        assert_close(&each.get(0)?, &run(device, 1.5.into())?.get(0)?, 1e-6)?;
        assert_close(&each.get(1)?, &run(device, 2.5.into())?.get(1)?, 1e-6)
    })
}
