//! Gather and multiply: every convolution, linear layer, and their gradients.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::coordinates::{CoordinateSet, Table};
use crate::norm::Epilogue;
use crate::rows::packed;
use crate::{check, cpu};

pub use crate::cpu::conv::Int8Weights;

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
    Cuda(crate::cuda::conv::SortedTable),
}

/// The `[offsets, in, out]` weights of a convolution, and how to read them.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// In the features' type, or in its wide type.
    pub tensor: &'a Tensor,
    /// Each offset's matrix is stored as `[out, in]`.
    pub transposed: bool,
    /// The offsets are stored from last to first.
    pub mirrored: bool,
    /// A GPU may round `f32` operands to TF32.
    pub tf32: bool,
}

impl<'a> Weights<'a> {
    /// Weights that are used as they are stored.
    pub fn new(tensor: &'a Tensor) -> Self {
        Self { tensor, transposed: false, mirrored: false, tf32: false }
    }

    /// The offsets, input channels and output channels.
    pub(crate) fn dims(&self) -> Result<(usize, usize, usize)> {
        let (offsets, rows, columns) = self.tensor.dims3()?;
        Ok(if self.transposed { (offsets, columns, rows) } else { (offsets, rows, columns) })
    }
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
            (Table::Cuda(table), _) => Layout::Cuda(crate::cuda::conv::between(input, table, output, offsets)?),
            #[cfg(feature = "cuda")]
            _ => bail!("kernel_map: the two maps are on different devices"),
        };
        let (offsets, device) = (offsets.len() / dimension, input.device().clone());
        Ok(Self { inputs: input.rows(), outputs: output.rows(), offsets, device, layout })
    }

    /// Output `i` reads input `table[i, k]` through offset `k`, unless there is no such input.
    pub fn from_table(table: &Tensor, inputs: usize) -> Result<Self> {
        let (outputs, offsets) = check::matrix("kernel_map", "the table", table)?;
        check::dtype("kernel_map", "the table", table, DType::U32)?;
        check::count("kernel_map", "rows", &[inputs.max(outputs)])?;
        let (table, device) = (packed(table)?, table.device().clone());
        let layout = match &device {
            Device::Cpu => Layout::Cpu(cpu::conv::PairLists::from_table(&table, inputs)?),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Layout::Cuda(crate::cuda::conv::from_table(&table, inputs)?),
            other => return Err(check::unsupported_device(other)),
        };
        Ok(Self { inputs, outputs, offsets, device, layout })
    }

    /// Each row reads itself through the only offset: a matrix product.
    pub fn identity(rows: usize, device: &Device) -> Result<Self> {
        check::count("linear", "rows", &[rows])?;
        let layout = match device {
            Device::Cpu => Layout::Cpu(cpu::conv::PairLists::identity(rows)),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Layout::Cuda(crate::cuda::conv::SortedTable::identity(rows)),
            other => return Err(check::unsupported_device(other)),
        };
        Ok(Self { inputs: rows, outputs: rows, offsets: 1, device: device.clone(), layout })
    }

    /// The plan as the `u32 [outputs, offsets]` table of [`from_table`](Self::from_table).
    pub fn table(&self) -> Result<Tensor> {
        check::count("kernel_map", "table entries", &[self.outputs, self.offsets])?;
        match &self.layout {
            Layout::Cpu(pairs) => pairs.table(),
            #[cfg(feature = "cuda")]
            Layout::Cuda(table) => table.unsorted(&self.device),
        }
    }

    /// `out[i] = epilogue(sum over k of x[input of i through k] @ weights[k])`.
    pub fn convolve(&self, x: &Tensor, weights: Weights, epilogue: &Epilogue) -> Result<Tensor> {
        // A transposed view is read as it is stored.
        let turned = !weights.tensor.is_contiguous() && weights.tensor.stride().get(1) == Some(&1);
        let tensor = packed(&if turned { weights.tensor.detach().transpose(1, 2)? } else { weights.tensor.clone() })?;
        let weights = Weights { tensor: &tensor, transposed: weights.transposed != turned, ..weights };
        check::device("conv", "the kernel", &tensor, &self.device)?;
        if tensor.dtype() != x.dtype() && tensor.dtype() != check::wide(x.dtype()) {
            bail!("conv: {} features do not go with {} weights", x.dtype().as_str(), tensor.dtype().as_str())
        }
        let (x, epilogue) = self.checked(x, weights.dims()?, epilogue)?;
        match &self.layout {
            Layout::Cpu(pairs) => cpu::conv::convolve(pairs, &x, weights, &epilogue),
            #[cfg(feature = "cuda")]
            Layout::Cuda(table) => crate::cuda::conv::convolve(table, &x, weights, &epilogue),
        }
    }

    /// Like [`convolve`](Self::convolve), with each row of `x` rounded to 8 bits and integer products.
    pub fn convolve_int8(&self, x: &Tensor, weights: &Int8Weights, epilogue: &Epilogue) -> Result<Tensor> {
        let (x, epilogue) = self.checked(x, weights.dims(), epilogue)?;
        match &self.layout {
            Layout::Cpu(pairs) => weights.convolve(pairs, &x, &epilogue),
            #[cfg(feature = "cuda")]
            Layout::Cuda(_) => bail!("conv: int8 runs on the CPU only; on a GPU use f16 or bf16"),
        }
    }

    /// The `[offsets, in, out]` gradient of the weights, in the wide type.
    pub fn weight_gradient(&self, x: &Tensor, gradient: &Tensor, _tf32: bool) -> Result<Tensor> {
        self.check_rows("the features", x, self.inputs)?;
        self.check_rows("the gradient", gradient, self.outputs)?;
        check::dtype("conv", "the gradient", gradient, x.dtype())?;
        let (x, gradient) = (packed(x)?, packed(gradient)?);
        match &self.layout {
            Layout::Cpu(pairs) => cpu::conv::weight_gradient(pairs, &x, &gradient),
            #[cfg(feature = "cuda")]
            Layout::Cuda(table) => crate::cuda::conv::weight_gradient(table, &x, &gradient, _tf32),
        }
    }

    fn checked(&self, x: &Tensor, dims: (usize, usize, usize), epilogue: &Epilogue) -> Result<(Tensor, Epilogue)> {
        let (offsets, in_channels, out_channels) = dims;
        let channels = self.check_rows("the features", x, self.inputs)?;
        if channels != in_channels {
            bail!("conv: the features have {channels} channels, but the kernel takes {in_channels}")
        }
        if offsets != self.offsets {
            bail!("conv: the kernel has {offsets} offsets, but its region has {}", self.offsets)
        }
        Ok((packed(x)?, epilogue.checked(self.outputs, out_channels, x.dtype(), &self.device)?))
    }

    fn check_rows(&self, name: &str, tensor: &Tensor, rows: usize) -> Result<usize> {
        let (_, channels) = check::matrix("conv", name, tensor)?;
        check::shape("conv", name, tensor, &[rows, channels])?;
        check::float("conv", name, tensor)?;
        check::device("conv", name, tensor, &self.device)?;
        Ok(channels)
    }
}

/// The name of the instruction set that `f32` convolutions use on this CPU.
pub fn cpu_instruction_set() -> &'static str {
    cpu::conv::instruction_set()
}
