//! Convolutions on dense tensors.

use std::sync::Arc;

use candle_core::{Module, Result, Tensor, bail};
use candle_minkowski_coordinate_map::{Target, Window};
use candle_minkowski_sparse_tensor::{Filter, GridConvolution, Precision};
use candle_nn::VarBuilder;
use parking_lot::Mutex;

use super::torch::{Layout, torch_filter};
use crate::ConvConfig;

/// `torch.nn.Conv2d` or its transpose, in any dimension, on the sparse layers' kernels: for a bird's-eye neck.
///
/// It takes `[batch, channels, ...]` tensors of any float type, and has PyTorch's `weight` and `bias`. The padding
/// defaults to 0.
///
/// ```
/// # use candle_core::{DType, Device, Module, Tensor};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::{DenseConv, Parameters};
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let conv = DenseConv::new(4, 8, Window::cube([3; 2]).stride(2).padding(1), vb)?;
/// assert_eq!(conv.forward(&Tensor::ones((1, 4, 25, 22), DType::F32, &Device::Cpu)?)?.dims(), [1, 8, 13, 11]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DenseConv {
    filter: Filter,
    window: Window,
    /// Set for a transposed one.
    output_padding: Option<usize>,
    /// The maps for the last input's shape.
    last: Arc<Mutex<Option<GridConvolution>>>,
}

impl DenseConv {
    /// `Conv1d`, `Conv2d` or `Conv3d`.
    pub fn new(in_channels: usize, out_channels: usize, config: impl Into<ConvConfig>, vb: VarBuilder) -> Result<Self> {
        Self::build([in_channels, out_channels], config.into(), None, vb)
    }

    /// `ConvTranspose2d` and its kin, without groups. `output_padding` lengthens each axis, and is usually 0.
    pub fn transposed(
        in_channels: usize,
        out_channels: usize,
        config: impl Into<ConvConfig>,
        output_padding: usize,
        vb: VarBuilder,
    ) -> Result<Self> {
        Self::build([in_channels, out_channels], config.into(), Some(output_padding), vb)
    }

    fn build(channels: [usize; 2], config: ConvConfig, output_padding: Option<usize>, vb: VarBuilder) -> Result<Self> {
        if config.target != Target::Natural {
            bail!("a dense convolution has no target, but was given {:?}", config.target)
        }
        let layout = if output_padding.is_some() { Layout::DenseTransposed } else { Layout::Dense };
        let filter = torch_filter(channels, &config, layout, &vb)?;
        Ok(Self { filter, window: config.window.padded_by_default(), output_padding, last: Arc::default() })
    }

    /// Chooses how the layer multiplies. A plain tensor carries no mode.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.filter.set_precision(precision)
    }
}

impl Module for DenseConv {
    fn forward(&self, grid: &Tensor) -> Result<Tensor> {
        let known = self.last.lock().clone().filter(|maps| maps.suits(grid));
        let maps = known.map_or_else(|| GridConvolution::new(grid, &self.window, self.output_padding), Ok)?;
        *self.last.lock() = Some(maps.clone());
        maps.forward(grid, &self.filter)
    }
}
