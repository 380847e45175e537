//! The parameters of a convolution or linear op.

use std::fmt;
use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_kernels::check;
use candle_minkowski_kernels::conv::{Int8Weights, Weights};

/// How a convolution multiplies. Half precision is chosen by the type of the features instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// In the features' type, summing in `f32` or `f64`.
    #[default]
    Native,
    /// A GPU rounds `f32` operands to 10 bits of mantissa, for its tensor cores. The CPU stays exact.
    Tf32,
    /// For inference on the CPU: 8-bit weights with a scale per output channel, and 8-bit features with a scale per row.
    /// The weights are rounded when this is chosen, and later changes to them have no effect.
    Int8,
}

/// A kernel with an optional bias, for [`conv`](crate::SparseTensor::conv) and [`linear`](crate::Features::linear).
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_coordinate_map::{Target, Window};
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let ones = Filter::new(Tensor::ones((3, 1, 1), DType::F32, &Device::Cpu)?, None)?;
/// assert_eq!(x.conv(&ones, &Window::cube([3]), &Target::Natural)?.features().to_vec2::<f32>()?, [[4.], [4.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter {
    pub(crate) kernel: Tensor,
    pub(crate) bias: Option<Tensor>,
    pub(crate) tf32: bool,
    pub(crate) int8: Option<Arc<Int8Weights>>,
    pub(crate) name: Arc<str>,
}

impl Filter {
    /// `kernel` is `[offsets, in, out]`, or `[in, out]` for one offset. `bias` has one value per output channel.
    ///
    /// The offsets may span several axes, which count as one in row-major order.
    /// Both have the features' type, or are `f32` for half-precision features.
    pub fn new(kernel: Tensor, bias: Option<Tensor>) -> Result<Self> {
        let &[.., _, columns] = kernel.dims() else {
            bail!("conv: the kernel must be [offsets, in, out] or [in, out], not {:?}", kernel.dims())
        };
        check::float("conv", "the kernel", &kernel)?;
        if let Some(bias) = &bias {
            check::float("conv", "the bias", bias)?;
            check::shape("conv", "the bias", bias, &[1, columns][2 - bias.rank().clamp(1, 2)..])?;
            check::device("conv", "the bias", bias, kernel.device())?;
        }
        Ok(Self { kernel, bias, tf32: false, int8: None, name: "conv".into() })
    }

    /// The name under which a profile and error messages show this filter.
    pub fn named(self, name: &str) -> Self {
        if name.is_empty() { self } else { Self { name: name.into(), ..self } }
    }

    /// Chooses how the filter multiplies.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        let quantize = || Int8Weights::new(Weights::new(&self.stacked()?)).map(Arc::new);
        self.int8 = (precision == Precision::Int8).then(quantize).transpose()?;
        self.tf32 = precision == Precision::Tf32;
        Ok(())
    }

    /// The kernel, as it was given.
    pub fn kernel(&self) -> &Tensor {
        &self.kernel
    }

    /// The bias, as it was given.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// The kernel as `[offsets, in, out]`, outside the graph.
    pub(crate) fn stacked(&self) -> Result<Tensor> {
        let (kernel, rank) = (self.kernel.detach(), self.kernel.rank());
        match rank {
            2 => kernel.unsqueeze(0),
            3 => Ok(kernel),
            // Flattening a view copies it, which is fastest along the axis that is contiguous.
            _ if kernel.stride()[rank - 2] == 1 => kernel.t()?.flatten_to(rank - 3)?.t(),
            _ => kernel.flatten_to(rank - 3),
        }
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({:?}, {:?}, bias: {})", self.name, self.kernel.dims(), self.bias.is_some())
    }
}
