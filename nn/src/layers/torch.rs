//! Kernels that are stored as PyTorch's and spconv's layers store them.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::Window;
use candle_minkowski_sparse_tensor::Filter;
use candle_nn::VarBuilder;

use super::{filter, per_channel, permuted_filter, uniform_for, with_fans};
use crate::ConvConfig;

/// The axes of `weight`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// `[out, k0, k1, ..., in]`.
    Spconv,
    /// `[out, in, k0, k1, ...]`.
    Dense,
    /// `[in, out, k0, k1, ...]`.
    DenseTransposed,
}

pub(crate) fn cube_sizes(window: &Window) -> Result<&[usize]> {
    match window.cube_sizes() {
        Some(sizes) => Ok(sizes),
        None => bail!("spconv's convolutions and dense ones take a cube window, not {window:?}"),
    }
}

/// The filter of `weight` and `bias`, for these input and output channels.
pub(crate) fn torch_filter(
    channels: [usize; 2],
    config: &ConvConfig,
    layout: Layout,
    vb: &VarBuilder,
) -> Result<Filter> {
    let (sizes, volume) = (cube_sizes(&config.window)?, config.window.volume()?);
    let (inputs, outputs, axes) = (config.inputs_per_group(channels)?, channels[1], sizes.len());
    // The shape, the first of the window's axes in it, and those of the inputs and outputs.
    let (shape, first, channel_axes) = match layout {
        Layout::Spconv => ([&[outputs], sizes, &[inputs]].concat(), 1, [axes + 1, 0]),
        Layout::Dense => ([&[outputs, inputs], sizes].concat(), 2, [1, 0]),
        Layout::DenseTransposed if config.groups > 1 => bail!("a dense transposed convolution takes no groups"),
        Layout::DenseTransposed => ([&[inputs, outputs], sizes].concat(), 2, [0, 1]),
    };
    let default = uniform_for(volume * if layout == Layout::DenseTransposed { outputs } else { inputs });
    let init = config.init.map_or(default, |init| with_fans(init, volume * inputs, volume * outputs));
    let weight = vb.get_with_hints(shape, "weight", init)?;
    let bias = config.bias.then(|| per_channel(outputs, "bias", default, vb)).transpose()?;
    let filter = if layout == Layout::Spconv && config.groups == 1 && config.window.is_pointwise()? {
        // spconv reads this weight's memory as `[in, out]`, whatever its shape says.
        filter(weight.reshape((inputs, outputs))?, bias, vb)
    } else {
        // Our first axis varies fastest, and their last.
        permuted_filter(weight, &Vec::from_iter((first..first + axes).rev().chain(channel_axes)), bias, vb)
    };
    filter?.grouped(config.groups)
}
