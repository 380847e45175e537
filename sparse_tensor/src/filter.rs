//! The parameters of a convolution or linear op.

use std::fmt;
use std::sync::{Arc, OnceLock};

use candle_core::{D, Result, Shape, Tensor, bail};
use candle_minkowski_kernels::conv::{Constant, Kernel};
use candle_minkowski_kernels::{check, rows};

use crate::{Mode, Precision};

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
    pub(crate) kernel: Stored,
    /// The tensor of which a live kernel is a view, and the axes that make it one.
    pub(crate) origin: Option<(Tensor, Vec<usize>)>,
    bias: Option<Tensor>,
    pub(crate) groups: usize,
    precision: Precision,
    never_int8: bool,
    pub(crate) name: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) enum Stored {
    Live(Tensor),
    Constant {
        packed: Arc<Constant>,
        shape: Shape,
        /// Made only for [`Filter::kernel`].
        unpacked: OnceLock<Tensor>,
    },
}

impl Filter {
    /// `kernel` is `[offsets, in, out]`, or `[in, out]` for one offset. `bias` has one value per output channel.
    ///
    /// The offsets may span several axes, which count as one in row-major order.
    /// Both have the features' type, or are `f32` for half-precision features. Each product reads them as they
    /// are then.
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
        Ok(Self {
            kernel: Stored::Live(kernel),
            origin: None,
            bias,
            groups: 1,
            precision: Precision::Native,
            never_int8: false,
            name: None,
        })
    }

    /// [`new`](Self::new) of `stored.permute(axes)`, with a faster way for the gradient back to `stored`.
    pub fn permuted(stored: Tensor, axes: &[usize], bias: Option<Tensor>) -> Result<Self> {
        let filter = Self::new(stored.permute(axes)?, bias)?;
        Ok(Self { origin: Some((stored, axes.to_vec())), ..filter })
    }

    /// Like [`new`](Self::new), with the values as they are now. The kernel is then packed only once for each number
    /// format, which makes inference faster. Neither may ask for a gradient.
    pub fn constant(kernel: Tensor, bias: Option<Tensor>) -> Result<Self> {
        if bias.iter().chain([&kernel]).any(Tensor::track_op) {
            bail!("conv: a constant filter has no gradient; call `detach` to make that explicit")
        }
        let filter = Self::new(kernel.clone(), bias.as_ref().map(rows::copy).transpose()?)?;
        let (packed, shape) = (Arc::new(Constant::new(&kernel)?), kernel.shape().clone());
        Ok(Self { kernel: Stored::Constant { packed, shape, unpacked: OnceLock::new() }, ..filter })
    }

    /// Cuts the channels into `groups` runs, each of which sees only its own. The kernel's inputs are those of one run.
    pub fn grouped(self, groups: usize) -> Result<Self> {
        if groups == 1 {
            return Ok(Self { groups, ..self });
        }
        let (kernel, outputs) = (self.kernel().clone(), self.kernel().dim(D::Minus1)?);
        if groups == 0 || outputs < groups || !outputs.is_multiple_of(groups) {
            bail!("conv: {outputs} output channels cannot be cut into {groups} groups")
        }
        Ok(Self { kernel: Stored::Live(kernel), groups, ..self })
    }

    /// The name under which a profile and error messages show this filter.
    pub fn named(self, name: &str) -> Self {
        Self { name: (!name.is_empty()).then(|| name.into()), ..self }
    }

    /// Keeps the filter in the features' type where [`Precision::Int8`] is asked for. That suits the first and the last
    /// layer of a network, which are a tiny share of the work and the most sensitive to rounding.
    pub fn never_int8(self) -> Self {
        Self { never_int8: true, ..self }
    }

    /// Chooses how the filter multiplies where the [`Mode`] does not.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        match &self.kernel {
            Stored::Live(kernel) => Kernel::Live(&kernel.into()).check_precision(self.allowed(precision))?,
            Stored::Constant { packed, .. } => Kernel::Constant(packed).check_precision(self.allowed(precision))?,
        }
        self.precision = precision;
        Ok(())
    }

    /// The kernel, in the shape in which it was given.
    pub fn kernel(&self) -> &Tensor {
        match &self.kernel {
            Stored::Live(kernel) => kernel,
            Stored::Constant { packed, shape, unpacked } => unpacked.get_or_init(|| {
                packed
                    .values()
                    .and_then(|values| values.reshape(shape))
                    .expect("there is memory for a copy of the kernel")
            }),
        }
    }

    /// The bias, in the shape in which it was given.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    pub(crate) fn precision_in(&self, mode: &Mode) -> Precision {
        self.allowed(mode.precision.unwrap_or(self.precision))
    }

    fn allowed(&self, precision: Precision) -> Precision {
        if self.never_int8 && precision == Precision::Int8 { Precision::Native } else { precision }
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = match &self.kernel {
            Stored::Live(kernel) => kernel.shape(),
            Stored::Constant { shape, .. } => shape,
        };
        write!(f, "Filter({:?}, {shape:?}, bias: {})", self.name.as_deref().unwrap_or("conv"), self.bias.is_some())
    }
}
