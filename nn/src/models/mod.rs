//! Blocks and whole networks, under the module names of MinkowskiEngine's examples or of Pointcept.

pub(crate) mod block;
pub(crate) mod minkunet;
pub(crate) mod resnet;
mod spunet;
pub mod transformer;

use candle_core::Result;
use candle_minkowski_coordinate_map::Window;
use candle_nn::{Init, VarBuilder};

use crate::{BatchNorm, BatchNormConfig, Conv, ConvConfig, ConvNorm};

/// A convolution drawn as MinkowskiEngine's examples draw it: normal, with a variance of 2 over the fan-out. For a plain matrix
/// their routine takes the fan-in instead.
fn he_normal(in_channels: usize, out_channels: usize, window: Window) -> Result<ConvConfig> {
    let volume = window.volume()?;
    let is_matrix = window.is_pointwise()?;
    let fan = if is_matrix { in_channels } else { out_channels * volume };
    Ok(ConvConfig::new(window).init(Init::Randn { mean: 0.0, stdev: (2.0 / fan.max(1) as f64).sqrt() }))
}

/// A convolution under the first builder and its norm under the second.
fn conv_norm(channels: [usize; 2], window: Window, norm: BatchNormConfig, vbs: [VarBuilder; 2]) -> Result<ConvNorm> {
    let ([from, to], [conv_vb, norm_vb]) = (channels, vbs);
    Ok(ConvNorm::new(Conv::new(from, to, he_normal(from, to, window)?, conv_vb)?, BatchNorm::new(to, norm, norm_vb)?))
}

/// Every batch norm of Pointcept's networks.
fn pointcept_norm(channels: usize, vb: VarBuilder) -> Result<BatchNorm> {
    BatchNorm::torch(channels, BatchNormConfig::default().eps(1e-3).momentum(0.01), vb)
}
