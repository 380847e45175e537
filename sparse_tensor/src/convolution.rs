//! The convolution and its two gradients, on memory of any owner.

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::KernelMap;
use candle_minkowski_kernels::conv::{Kernel, Orientation, Precision, Weights};
use candle_minkowski_kernels::norm::Epilogue;
use candle_minkowski_kernels::{Context, Out, View};

/// The passes of a convolution over one kernel map. The gradients need only its input and kernel, never its output.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Which rows meet.
    pub map: KernelMap,
    /// How it multiplies.
    pub precision: Precision,
}

impl Convolution {
    /// The `[outputs, out]` products of `[inputs, in]` features, through the epilogue.
    pub fn forward<'a>(
        &self,
        context: &Context,
        x: &View,
        kernel: Kernel,
        epilogue: &Epilogue,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        let weights = Weights { kernel, orientation: Orientation::default(), precision: self.precision };
        self.map.exact_plan()?.convolve(context, x, weights, epilogue, out)
    }

    /// The `[inputs, in]` gradient of the features, plus `addend`, from that of the products.
    pub fn input_gradient<'a>(
        &self,
        context: &Context,
        gradient: &View,
        kernel: Kernel,
        addend: Option<View>,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        let (precision, reversed) = (self.differentiable()?, self.map.reversed());
        let (plan, mirrored) = reversed.plan()?;
        let weights = Weights { kernel, orientation: Orientation { transposed: true, mirrored }, precision };
        plan.convolve(context, gradient, weights, &Epilogue { residual: addend, ..Epilogue::default() }, out)
    }

    /// The `[offsets, in, out]` gradient of the kernel, in `f32` unless the features are `f64`.
    pub fn kernel_gradient<'a>(&self, context: &Context, x: &View, gradient: &View, out: Out<'a>) -> Result<View<'a>> {
        self.map.exact_plan()?.weight_gradient(context, x, gradient, self.differentiable()?, out)
    }

    fn differentiable(&self) -> Result<Precision> {
        if self.precision == Precision::Int8 {
            bail!("conv: int8 is for inference and has no gradient")
        }
        Ok(self.precision)
    }
}
