//! Convolutions.

use candle_core::{Result, Tensor};
use candle_minkowski_coordinate_map::{CoordinateMapKey, KernelMap, Target, Window, derive};
use candle_minkowski_kernels::channelwise;
use candle_minkowski_kernels::norm::{Epilogue, column_sums};

use crate::autograd::apply;
use crate::fused::{self, Shortcut, Stage};
use crate::op::{Gradients, Inputs, Op, Output};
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
        let inputs: Vec<_> = [self.features(), kernel].into_iter().chain(bias).collect();
        self.derived(Channelwise::NAME, key, || apply(Channelwise(map), &inputs))
    }

    fn product(&self, filter: &Filter, (key, map): (CoordinateMapKey, KernelMap)) -> Result<Self> {
        let features = fused::run(self, &[Stage::product(map, filter)], &Shortcut::None)?;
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

/// Takes the features, the kernel, and a bias if there is one.
struct Channelwise(KernelMap);

impl Op for Channelwise {
    const NAME: &'static str = "channelwise_conv";
    type Saved = ();

    fn forward(&self, inputs: Inputs) -> Result<(Tensor, ())> {
        let sums = channelwise::convolve(self.0.table()?, &inputs[0], &inputs[1])?;
        let Some(bias) = inputs.views.get(2) else { return Ok((sums, ())) };
        Ok((Epilogue { bias: Some(bias.clone()), ..Epilogue::default() }.apply(&sums.into())?, ()))
    }

    fn backward(&self, inputs: Inputs, (): &(), Output { gradient, .. }: Output) -> Result<Gradients> {
        Ok(vec![
            inputs.if_wanted(0, || channelwise::convolve(self.0.reversed().table()?, gradient, &inputs[1]))?,
            inputs.if_wanted(1, || channelwise::kernel_gradient(self.0.table()?, &inputs[0], gradient))?,
            inputs.views.get(2).map(|_| column_sums(gradient)).transpose()?,
        ])
    }
}
