//! A convolution and its gradients on memory that candle does not own.

use candle_core::{Device, Result, Tensor};
use candle_minkowski_coordinate_map::{CoordinateMapManager, MapConfig, Window};
use candle_minkowski_kernels::conv::Kernel;
use candle_minkowski_kernels::norm::Epilogue;
use candle_minkowski_kernels::{Context, Out, View};
use candle_minkowski_sparse_tensor::{Convolution, Precision};

#[test]
fn forward_and_backward_on_arrays() -> Result<()> {
    let manager = CoordinateMapManager::new(1)?;
    let key = manager.insert(&Tensor::new(&[[0, 7], [0, 8], [0, 20]], &Device::Cpu)?, &MapConfig::default())?.key;
    let convolution =
        Convolution { map: manager.kernel_map(&key, &key, &Window::cube([3]))?, precision: Precision::Native };
    let context = Context::default();

    // The left neighbour, the voxel itself and the right neighbour, into two channels.
    let weights = View::of(&[100f32, 0., 10., 1., 1., 2.], (3, 1, 2))?;
    let (x, kernel) = (View::of(&[1f32, 2., 3.], (3, 1))?, Kernel::Live(&weights));
    let epilogue = Epilogue { bias: Some(View::of(&[0.5f32, 0.], 2)?), ..Epilogue::default() };
    let mut y = [f32::NAN; 6];
    convolution.forward(&context, &x, kernel, &epilogue, Out::of(&mut y))?;
    assert_eq!(y, [12.5, 5., 120.5, 2., 30.5, 3.]);

    let upstream = View::of(&[1f32, 0., 0., 1., 1., 1.], (3, 2))?;
    let (mut of_x, mut of_weights) = ([f32::NAN; 3], [f32::NAN; 6]);
    convolution.input_gradient(&context, &upstream, kernel, None, Out::of(&mut of_x))?;
    convolution.kernel_gradient(&context, &x, &upstream, Out::of(&mut of_weights))?;
    assert_eq!((of_x, of_weights), ([10., 2., 11.], [0., 1., 4., 5., 2., 0.]));

    for wrong in [Out::of(&mut [0f32; 5]), Out::of(&mut [0f64; 6])] {
        let error = convolution.forward(&context, &x, kernel, &epilogue, wrong).unwrap_err();
        assert!(error.to_string().contains("the result is 6 of f32"), "{error}");
    }
    Ok(())
}
