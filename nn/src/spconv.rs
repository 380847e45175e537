//! spconv's convolutions, under its parameter names and layouts. Each is a [`Conv`], so it fuses like any other.
//!
//! `weight` is `[out, k0, k1, ..., in]` and `bias` `[out]`. Coordinates here are never divided: spconv's index is ours
//! over the tensor stride. Insert the input with [`MapConfig::spatial_shape`](candle_minkowski_coordinate_map::MapConfig::spatial_shape),
//! or make it with [`TensorField::voxelize_within`](candle_minkowski_sparse_tensor::TensorField::voxelize_within).
//!
//! ```
//! # use candle_core::{DType, Device, Tensor};
//! # use candle_minkowski_coordinate_map::Window;
//! # use candle_minkowski_nn::{Parameters, spconv};
//! # use candle_minkowski_sparse_tensor::{Reduction, TensorField};
//! let (vb, window) = (Parameters::new(0).builder(DType::F32, &Device::Cpu), Window::cube([3; 2]).stride(2).padding(1));
//! let points = TensorField::new(Tensor::ones((1, 4), DType::F32, &Device::Cpu)?, &Tensor::new(&[[0f32, 2.5, 7.1]], &Device::Cpu)?)?;
//! let x = points.voxelize_within([8, 8], Reduction::Average)?;
//! let coarse = spconv::strided(4, 8, window.clone(), vb.pp("down"))?.forward(&x)?;
//! assert_eq!(coarse.key().spatial_shape(), Some(vec![4, 4]));
//! assert_eq!(spconv::inverse(8, 4, window, vb.pp("up"))?.forward(&coarse)?.key(), x.key());
//! # Ok::<(), candle_core::Error>(())
//! ```

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::{Target, Window};
use candle_nn::VarBuilder;

use crate::layers::torch::{Layout, cube_sizes, torch_filter};
use crate::{Conv, ConvConfig};

/// `SubMConv`: the outputs are the inputs, and the kernel is centred. Sizes must be odd and the stride 1.
pub fn submanifold(
    in_channels: usize,
    out_channels: usize,
    config: impl Into<ConvConfig>,
    vb: VarBuilder,
) -> Result<Conv> {
    let config: ConvConfig = config.into();
    let (sizes, strides) = (cube_sizes(&config.window)?, config.window.strides()?);
    if sizes.iter().any(|size| size % 2 == 0) || strides.iter().any(|&stride| stride != 1) {
        bail!("a submanifold convolution needs odd sizes and stride 1, not {sizes:?} and {strides:?}")
    }
    let window = config.window.clone().centred();
    build(in_channels, out_channels, window, &config, Target::Natural, vb)
}

/// `SparseConv`: an output wherever the window of a dense convolution holds an input. The padding defaults to 0.
pub fn strided(in_channels: usize, out_channels: usize, config: impl Into<ConvConfig>, vb: VarBuilder) -> Result<Conv> {
    let config: ConvConfig = config.into();
    let window = config.window.clone().padded_by_default();
    build(in_channels, out_channels, window, &config, Target::Bounded, vb)
}

/// `SparseInverseConv`: back to the input of the [`strided`] convolution with the same window.
pub fn inverse(in_channels: usize, out_channels: usize, config: impl Into<ConvConfig>, vb: VarBuilder) -> Result<Conv> {
    Ok(Conv { transposed: true, ..strided(in_channels, out_channels, config, vb)? })
}

/// `SparseConvTranspose`: an output wherever a dense transposed convolution reaches from an input.
///
/// The input's tensor stride must be a multiple of the window's stride, as it is after a [`strided`] layer.
pub fn transposed(
    in_channels: usize,
    out_channels: usize,
    config: impl Into<ConvConfig>,
    vb: VarBuilder,
) -> Result<Conv> {
    Ok(Conv { target: Target::ExpandedWithin, ..inverse(in_channels, out_channels, config, vb)? })
}

fn build(
    in_channels: usize,
    out_channels: usize,
    window: Window,
    config: &ConvConfig,
    target: Target,
    vb: VarBuilder,
) -> Result<Conv> {
    if config.target != Target::Natural {
        bail!("spconv's convolutions choose their own output, so {:?} cannot be their target", config.target)
    }
    let filter = torch_filter([in_channels, out_channels], config, Layout::Spconv, &vb)?;
    Ok(Conv { filter, window, target, transposed: false })
}
