//! A kernel map on one device, and the products over it.

use candle_core::{Device, Result, Tensor, bail};

use super::weights::{Packed, Weights};
use crate::coordinates::{CoordinateSet, Table};
use crate::lists::RowLists;
use crate::types::conv::Precision;
use crate::types::norm::Epilogue;
use crate::{Context, Out, View, check, cpu};

/// Which input row feeds which output row through which kernel offset, laid out for one device.
pub struct ConvPlan {
    inputs: usize,
    outputs: usize,
    offsets: usize,
    device: Device,
    layout: Layout,
}

enum Layout {
    Cpu(cpu::conv::PairLists),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::plan::Plan),
}

impl ConvPlan {
    /// Output `u` reads input `u + offset`, for each of the row-major `offsets`.
    pub fn between(input: &CoordinateSet, output: &CoordinateSet, offsets: &[i32]) -> Result<Self> {
        let dimension = input.stride.len();
        check::device("kernel_map", "the output map", &output.coordinates, input.device())?;
        if output.stride.len() != dimension || offsets.is_empty() || !offsets.len().is_multiple_of(dimension) {
            bail!("kernel_map: the two maps and the offsets must have one dimension")
        }
        let layout = match (&input.table, &output.table) {
            (Table::Cpu(from), Table::Cpu(to)) => Layout::Cpu(from.pairs(to, offsets, dimension)?),
            #[cfg(feature = "cuda")]
            (Table::Cuda(from), Table::Cuda(to)) => Layout::Cuda(from.neighbours(to, offsets)?),
            #[cfg(feature = "cuda")]
            _ => bail!("kernel_map: the two maps are on different devices"),
        };
        let (offsets, device) = (offsets.len() / dimension, input.device().clone());
        Ok(Self { inputs: input.rows(), outputs: output.rows(), offsets, device, layout })
    }

    /// Each row reads itself through the only offset: a matrix product.
    pub fn identity(rows: usize, device: &Device) -> Result<Self> {
        check::count("linear", "rows", &[rows])?;
        let layout = match device {
            Device::Cpu => Layout::Cpu(cpu::conv::PairLists::identity(rows)),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Layout::Cuda(crate::cuda::plan::Plan::identity(rows)),
            other => return Err(check::unsupported_device(other)),
        };
        Ok(Self { inputs: rows, outputs: rows, offsets: 1, device: device.clone(), layout })
    }

    /// `u32 [outputs, offsets]`: the input that each output reads through each offset, or [`MISSING`](crate::MISSING).
    pub fn table(&self) -> Result<Tensor> {
        check::count("kernel_map", "table entries", &[self.outputs, self.offsets])?;
        match &self.layout {
            Layout::Cpu(pairs) => pairs.table(),
            #[cfg(feature = "cuda")]
            Layout::Cuda(plan) => plan.table(&self.device),
        }
    }

    /// The inputs of each output, in the order of the offsets.
    pub fn lists(&self) -> Result<RowLists> {
        match &self.layout {
            Layout::Cpu(pairs) => pairs.lists().and_then(|(splits, index)| RowLists::new(&splits, &index, self.inputs)),
            #[cfg(feature = "cuda")]
            Layout::Cuda(_) => RowLists::from_table(&self.table()?, self.inputs),
        }
    }

    /// `out[i] = epilogue(sum over k of x[input of i through k] @ weights[k])`.
    pub fn convolve<'a>(
        &self,
        context: &Context,
        x: &View,
        weights: Weights,
        epilogue: &Epilogue,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        let (offsets, in_channels, out_channels) = weights.orientation.dims(weights.kernel.dims()?);
        let channels = self.check_rows("the features", x, self.inputs)?;
        if channels != in_channels {
            bail!("conv: the features have {channels} channels, but the kernel takes {in_channels}")
        }
        if offsets != self.offsets {
            bail!("conv: the kernel has {offsets} offsets, but its region has {}", self.offsets)
        }
        let (x, epilogue) = (x.packed()?, epilogue.checked(self.outputs, out_channels, x.dtype(), &self.device)?);
        weights.with_packed(context, &x, |packed| match (&self.layout, packed) {
            (Layout::Cpu(pairs), Packed::Cpu(packed)) => packed.convolve(context, pairs, &x, &epilogue, out),
            #[cfg(feature = "cuda")]
            (Layout::Cuda(plan), Packed::Cuda(packed)) => out.on_gpu(|| {
                crate::cuda::conv::convolve(
                    plan,
                    &x,
                    packed,
                    weights.orientation.mirrored,
                    weights.precision,
                    &epilogue,
                )
            }),
            #[cfg(feature = "cuda")]
            _ => bail!("conv: the kernel and its map are on different devices"),
        })?
    }

    /// The `[offsets, in, out]` gradient of the weights, in the wide type.
    pub fn weight_gradient<'a>(
        &self,
        context: &Context,
        x: &View,
        gradient: &View,
        precision: Precision,
        out: Out<'a>,
    ) -> Result<View<'a>> {
        self.check_rows("the features", x, self.inputs)?;
        self.check_rows("the gradient", gradient, self.outputs)?;
        check::dtype("conv", "the gradient", gradient, x.dtype())?;
        let (x, gradient) = (x.packed()?, gradient.packed()?);
        match (&self.layout, precision) {
            (Layout::Cpu(pairs), _) => cpu::conv::weight_gradient(context, pairs, &x, &gradient, out),
            #[cfg(feature = "cuda")]
            (Layout::Cuda(plan), precision) => {
                out.on_gpu(|| crate::cuda::conv::weight_gradient(plan, &x, &gradient, precision))
            }
        }
    }

    fn check_rows(&self, name: &str, tensor: &View, rows: usize) -> Result<usize> {
        let (_, channels) = check::matrix("conv", name, tensor)?;
        check::shape("conv", name, tensor, &[rows, channels])?;
        check::float("conv", name, tensor)?;
        check::device("conv", name, tensor, &self.device)?;
        Ok(channels)
    }
}
