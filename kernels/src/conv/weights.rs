//! The weights of a product: live ones are packed for each, and constants once.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};
use parking_lot::Mutex;

use crate::types::conv::{Matrices, Orientation, Precision};
use crate::types::view::Source;
use crate::{Context, Operand, View, check, cpu, rows};

/// `[..., in, out]` weights, whose leading axes count as one of offsets, in row-major order.
#[derive(Clone, Copy)]
pub enum Kernel<'a> {
    /// They may have changed since the last product.
    Live(&'a View<'a>),
    /// They never change.
    Constant(&'a Constant),
}

/// A kernel, and how a product reads and multiplies it.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// In the features' type, or in its wide type.
    pub kernel: Kernel<'a>,
    /// The order of its offsets and channels.
    pub orientation: Orientation,
    /// The rounding that is allowed.
    pub precision: Precision,
}

/// Weights that are known never to change, with each packing that a product has asked for.
///
/// The CPU holds no other copy than these, so that a model takes the memory of its weights once.
pub struct Constant {
    dims: (usize, usize, usize),
    dtype: DType,
    device: Device,
    original: Original,
    packings: Mutex<Vec<(Format, Orientation, Arc<Packed>)>>,
}

enum Original {
    /// For features of the weights' own type, which loses nothing.
    Packed(Arc<Packed>),
    Plain(Tensor),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Cpu(cpu::conv::Kind),
    #[cfg(feature = "cuda")]
    Cuda(DType),
}

/// Weights as one device's kernels read them for one number format.
pub(super) enum Packed {
    Cpu(cpu::conv::Packed),
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::pack::Packed),
}

impl Format {
    fn new(context: &Context, device: &Device, features: DType, precision: Precision) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::Cpu(cpu::conv::Kind::for_features(context, features, precision))),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Ok(Self::Cuda(features)),
            other => Err(check::unsupported_device(other)),
        }
    }

    fn pack(self, context: &Context, kernel: &View, orientation: Orientation, scratch: bool) -> Result<Packed> {
        let matrices = matrices(kernel, orientation)?;
        match self {
            Self::Cpu(kind) => cpu::conv::Packed::new(context, &matrices, kind, scratch).map(Packed::Cpu),
            #[cfg(feature = "cuda")]
            Self::Cuda(dtype) => crate::cuda::pack::pack(&matrices, dtype).map(Packed::Cuda),
        }
    }
}

fn stacked_dims(dims: &[usize]) -> Result<(usize, usize, usize)> {
    match dims {
        [offsets @ .., channels, columns] => Ok((offsets.iter().product(), *channels, *columns)),
        _ => bail!("conv: the kernel must be [offsets, in, out] or [in, out], not {dims:?}"),
    }
}

/// A tensor whose input channels are contiguous is read as it is stored, transposed.
fn matrices<'a>(kernel: &View<'a>, orientation: Orientation) -> Result<Matrices<'a>> {
    let (stored, transposed) = match kernel.source() {
        Source::Tensor(tensor) if !tensor.is_contiguous() && tensor.stride().iter().nth_back(1) == Some(&1) => {
            (tensor.t()?.into(), !orientation.transposed)
        }
        _ => (kernel.clone(), orientation.transposed),
    };
    let values = stored.packed()?.reshape(stacked_dims(stored.dims())?)?;
    Ok(Matrices { values, orientation: Orientation { transposed, ..orientation } })
}

impl Kernel<'_> {
    /// The offsets, input channels and output channels.
    pub fn dims(self) -> Result<(usize, usize, usize)> {
        match self {
            Self::Live(values) => stacked_dims(values.dims()),
            Self::Constant(constant) => Ok(constant.dims),
        }
    }

    fn dtype_and_device(&self) -> (DType, &Device) {
        match self {
            Self::Live(values) => (values.dtype(), values.device()),
            Self::Constant(constant) => (constant.dtype, &constant.device),
        }
    }

    /// Requires that products with this kernel can have this precision.
    pub fn check_precision(self, precision: Precision) -> Result<()> {
        let ((dtype, device), (_, channels, _)) = (self.dtype_and_device(), self.dims()?);
        match precision {
            Precision::Int8 if !device.is_cpu() => bail!("int8 runs on the CPU only; on a GPU use f16 or bf16"),
            Precision::Int8 if dtype == DType::F64 => bail!("int8 takes f32, bf16 or f16, not f64"),
            Precision::Int8 if channels > cpu::conv::MAX_INT8_CHANNELS => {
                bail!("int8: {channels} input channels are more than the limit of {}", cpu::conv::MAX_INT8_CHANNELS)
            }
            _ => Ok(()),
        }
    }
}

impl Weights<'_> {
    /// Calls `product` with the weights packed for the features `x`.
    pub(super) fn with_packed<R>(self, context: &Context, x: &View, product: impl FnOnce(&Packed) -> R) -> Result<R> {
        let (dtype, device) = self.kernel.dtype_and_device();
        check::same_device("conv", "the kernel", device, x.device())?;
        if dtype != x.dtype() && dtype != check::wide(x.dtype()) {
            bail!("conv: {} features do not go with {} weights", x.dtype().as_str(), dtype.as_str())
        }
        self.kernel.check_precision(self.precision)?;
        let format = Format::new(context, device, x.dtype(), self.precision)?;
        match self.kernel {
            Kernel::Constant(constant) => Ok(product(&*constant.packed(context, format, self.orientation)?)),
            Kernel::Live(values) => {
                let packed = format.pack(context, values, self.orientation, true)?;
                let result = product(&packed);
                match packed {
                    Packed::Cpu(packed) => packed.recycle(context),
                    #[cfg(feature = "cuda")]
                    Packed::Cuda(_) => {}
                }
                Ok(result)
            }
        }
    }
}

impl Constant {
    /// The present values of `kernel`, which it does not share.
    pub fn new(kernel: &Tensor) -> Result<Self> {
        check::float("conv", "the kernel", kernel)?;
        let (dims, dtype, device) = (stacked_dims(kernel.dims())?, kernel.dtype(), kernel.device().clone());
        let (original, packings) = if device.is_cpu() {
            let (context, orientation) = (Context::default(), Orientation::default());
            let format = Format::new(&context, &device, dtype, Precision::Native)?;
            let packed = Arc::new(format.pack(&context, &kernel.into(), orientation, false)?);
            (Original::Packed(packed.clone()), vec![(format, orientation, packed)])
        } else {
            (Original::Plain(rows::copy(kernel)?), Vec::new())
        };
        Ok(Self { dims, dtype, device, original, packings: Mutex::new(packings) })
    }

    /// Live kernels for the length of one pass over `x`, or `None` where a product had better pack its own.
    ///
    /// A GPU packs them all in one launch, and with `has_gradient` also transposed.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn for_pass(kernels: &[&Tensor], x: &Tensor, has_gradient: bool) -> Result<Option<Vec<Self>>> {
        #[cfg(feature = "cuda")]
        {
            let fits = |kernel: &&Tensor| {
                kernel.device().same_device(x.device()) && [x.dtype(), check::wide(x.dtype())].contains(&kernel.dtype())
            };
            if x.device().is_cuda() && kernels.iter().all(fits) {
                return Self::packed_together(kernels, x.dtype(), has_gradient).map(Some);
            }
        }
        Ok(None)
    }

    #[cfg(feature = "cuda")]
    fn packed_together(kernels: &[&Tensor], features: DType, has_gradient: bool) -> Result<Vec<Self>> {
        let both = [false, true].map(|transposed| Orientation { transposed, mirrored: false });
        let orientations = &both[..1 + usize::from(has_gradient)];
        let all = kernels.iter().flat_map(|&kernel| orientations.iter().map(move |&way| matrices(&kernel.into(), way)));
        let mut packed = crate::cuda::pack::pack_all(&all.collect::<Result<Vec<_>>>()?, features)?.into_iter();
        let constant = |kernel: &&Tensor| {
            let own = orientations.iter().zip(&mut packed);
            let packings =
                own.map(|(&way, packed)| (Format::Cuda(features), way, Arc::new(Packed::Cuda(packed)))).collect();
            let (dims, dtype, device) = (stacked_dims(kernel.dims())?, kernel.dtype(), kernel.device().clone());
            Ok(Self { dims, dtype, device, original: Original::Plain(kernel.detach()), packings: Mutex::new(packings) })
        };
        kernels.iter().map(constant).collect()
    }

    /// A copy of the `[offsets, in, out]` values.
    pub fn values(&self) -> Result<Tensor> {
        match &self.original {
            Original::Plain(values) => rows::copy(values)?.reshape(self.dims),
            Original::Packed(packed) => match &**packed {
                Packed::Cpu(packed) => packed.unpack(self.dtype),
                #[cfg(feature = "cuda")]
                Packed::Cuda(_) => bail!("a GPU's packed weights cannot be read back"),
            },
        }
    }

    /// Packs outside the lock. Two racing threads both do, and keep the first of their equal results.
    fn packed(&self, context: &Context, format: Format, orientation: Orientation) -> Result<Arc<Packed>> {
        // A GPU's kernels mirror as they read.
        let orientation = Orientation { mirrored: orientation.mirrored && self.device.is_cpu(), ..orientation };
        let find = |packings: &[(Format, Orientation, Arc<Packed>)]| {
            packings.iter().find(|known| (known.0, known.1) == (format, orientation)).map(|known| known.2.clone())
        };
        if let Some(packed) = find(&self.packings.lock()) {
            return Ok(packed);
        }
        let values = if let Original::Plain(values) = &self.original { values.clone() } else { self.values()? };
        let packed = Arc::new(format.pack(context, &values.into(), orientation, false)?);
        let mut packings = self.packings.lock();
        Ok(find(&packings).unwrap_or_else(|| {
            packings.push((format, orientation, packed.clone()));
            packed
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_packed_once_per_format_and_gives_its_values_back() -> Result<()> {
        let (context, values) = (Context::default(), Tensor::arange(0f32, 2. * 3. * 37., &Device::Cpu)?);
        for dtype in [DType::F32, DType::F64, DType::BF16, DType::F16] {
            let kernel = values.reshape((2, 3, 37))?.to_dtype(dtype)?;
            let (constant, x) = (Constant::new(&kernel)?, View::from(&kernel));
            assert_eq!(constant.values()?.ne(&kernel)?.max_all()?.to_scalar::<u8>()?, 0);
            let address = |transposed, precision| {
                let orientation = Orientation { transposed, mirrored: false };
                let weights = Weights { kernel: Kernel::Constant(&constant), orientation, precision };
                weights.with_packed(&context, &x, |packed| std::ptr::from_ref(packed).addr())
            };
            let mut uses = vec![(false, Precision::Native), (true, Precision::Native)];
            uses.extend((dtype != DType::F64).then_some((false, Precision::Int8)));
            for &(transposed, precision) in &uses {
                assert_eq!(address(transposed, precision)?, address(transposed, precision)?);
            }
            assert_eq!(constant.packings.lock().len(), uses.len());
        }
        Ok(())
    }
}
