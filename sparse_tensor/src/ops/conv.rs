//! Convolutions.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::{CoordinateMapKey, KernelMap, Target, Window, derive};
use candle_minkowski_kernels::lists::{channelwise, channelwise_gradient};
use candle_minkowski_kernels::norm::{Epilogue, column_sums};

use crate::autograd::attach;
use crate::fused::{self, Shortcut, Stage};
use crate::{Features, Filter, SparseTensor};

impl SparseTensor {
    /// `out[u] = bias + sum over k of self[u + offset_k] @ kernel[k]`, over the inputs that exist.
    ///
    /// The output's tensor stride is this one times the window's stride.
    pub fn conv(&self, filter: &Filter, window: &Window, target: &Target) -> Result<Self> {
        self.product(filter, self.connect(window, target, false)?)
    }

    /// `out[v + offset_k] += self[v] @ kernel[k]`, plus the bias. With [`Target::Expanded`] it is generative.
    ///
    /// The output's tensor stride is this one divided by the window's stride.
    pub fn conv_transpose(&self, filter: &Filter, window: &Window, target: &Target) -> Result<Self> {
        self.product(filter, self.connect(window, target, true)?)
    }

    /// Like [`conv`](Self::conv), but each channel keeps to itself: `kernel` is `[offsets, channels]`.
    pub fn channelwise_conv(
        &self,
        kernel: &Tensor,
        bias: Option<&Tensor>,
        window: &Window,
        target: &Target,
    ) -> Result<Self> {
        let (key, map) = self.connect(window, target, false)?;
        self.derived("channelwise_conv", key, || {
            let mut output = channelwise(map.table()?, self.features(), kernel)?;
            if bias.is_some() {
                output = Epilogue { bias: bias.cloned(), ..Epilogue::default() }.apply(&output)?;
            }
            let inputs: Vec<_> = [self.features(), kernel].into_iter().chain(bias).collect();
            attach("channelwise_conv", &inputs, output, move |saved| {
                let (x, kernel, gradient) = (&saved.inputs[0], &saved.inputs[1], saved.gradient);
                Ok(vec![
                    saved.if_wanted(0, || channelwise(map.reversed().table()?, gradient, kernel))?,
                    saved.if_wanted(1, || channelwise_gradient(map.table()?, x, gradient))?,
                    saved.inputs.get(2).map(|_| column_sums(gradient)).transpose()?,
                ])
            })
        })
    }

    fn product(&self, filter: &Filter, (key, map): (CoordinateMapKey, KernelMap)) -> Result<Self> {
        let features = fused::run(self.manager(), self.features(), vec![Stage::product(map, filter)], Shortcut::None)?;
        Self::on_map(features, &key, self.manager())
    }

    pub(crate) fn connect(
        &self,
        window: &Window,
        target: &Target,
        transposed: bool,
    ) -> Result<(CoordinateMapKey, KernelMap)> {
        derive::connect(self.manager(), self.key(), window, target, transposed, self.device())
    }
}
