//! Device memory, and the stream that orders the work on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::cuda_backend::cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, result, sys,
};
use candle_core::cuda_backend::{CudaDType, WrapErr};
use candle_core::op::BackpropOp;
use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, DType, Device, Error, InplaceOp1, Layout, Result, Shape, Storage, Tensor, bail,
};

use crate::Operand;

/// The handle that stands for another stream in each thread.
const PER_THREAD: usize = 2;

/// The one stream of all our work on a device.
///
/// `Device::new_cuda` gives each thread a stream of its own, which cudarc does not order against the others. CUDA's
/// legacy stream waits for all of those, and they for it, so a cached map or packed weight is safe on any thread.
pub(super) fn stream(device: &CudaDevice) -> Arc<CudaStream> {
    let own = device.cuda_stream();
    if own.cu_stream().addr() == PER_THREAD { own.context().default_stream() } else { own }
}

/// By default the pool hands its free memory back to the driver at every synchronisation.
fn keep_pool(context: &CudaContext) -> Result<()> {
    static KEPT: AtomicU64 = AtomicU64::new(0);
    let bit = 1 << (context.ordinal() % 64);
    if !context.has_async_alloc() || KEPT.fetch_or(bit, Ordering::Relaxed) & bit != 0 {
        return Ok(());
    }
    let (mut threshold, attribute) = (u64::MAX, sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    context.bind_to_thread().w()?;
    // SAFETY: the device is the context's, and this attribute is a u64.
    unsafe {
        let pool = result::device::get_mem_pool(context.cu_device()).w()?;
        result::mem_pool::set_attribute(pool, attribute, (&raw mut threshold).cast()).w()
    }
}

/// A tensor whose elements a kernel is about to write. Device memory is never borrowed as Rust values, so until then
/// they are merely arbitrary.
pub(crate) fn output(shape: impl Into<Shape>, dtype: DType, device: &Device) -> Result<Tensor> {
    allocate(shape.into(), dtype, device.as_cuda_device()?, false)
}

/// Like `Tensor::zeros`, on our stream.
pub(crate) fn zeros(shape: impl Into<Shape>, dtype: DType, device: &Device) -> Result<Tensor> {
    allocate(shape.into(), dtype, device.as_cuda_device()?, true)
}

fn allocate(shape: Shape, dtype: DType, device: &CudaDevice, is_zeroed: bool) -> Result<Tensor> {
    let bytes = shape.dims().iter().fold(dtype.size_in_bytes(), |bytes, &len| bytes.saturating_mul(len));
    let refusal =
        |cause: &dyn std::fmt::Display| Error::msg(format!("out of GPU memory for {} MiB more: {cause}", bytes >> 20));
    if bytes > isize::MAX as usize {
        return Err(refusal(&"that is beyond any address"));
    }
    let stream = stream(device);
    keep_pool(stream.context())?;
    let storage = with_number!(dtype, T => {
        // SAFETY: see `output`; every bit pattern is a valid number.
        let mut slice = unsafe { stream.alloc::<T>(shape.elem_count()) }.map_err(|error| refusal(&error))?;
        if is_zeroed && bytes > 0 {
            stream.memset_zeros(&mut slice).w()?;
        }
        CudaStorage::wrap_cuda_slice(slice, device.clone())
    });
    Ok(Tensor::from_storage(Storage::Cuda(storage), shape, BackpropOp::none(), false))
}

/// An [`output`] with the shape, type and device of `other`.
pub(crate) fn output_like(other: &impl Operand) -> Result<Tensor> {
    let other = other.source();
    output(other.shape(), other.dtype(), other.device())
}

/// That of the first element.
pub(super) fn address(tensor: &Tensor) -> Result<u64> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { bail!("a CUDA kernel was given a tensor on the CPU") };
    let start = with_number!(tensor.dtype(), T => {
        let slice = storage.as_cuda_slice::<T>()?;
        if slice.is_empty() && tensor.elem_count() > 0 {
            bail!("a CUDA kernel was given a tensor that has given up its memory")
        }
        slice.device_ptr(slice.stream()).0
    });
    Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
}

/// Where cudarc orders several streams by events, makes `stream` wait for what it must before it reads or writes these
/// tensors, and records that it has. So it is called before a launch, and again after.
pub(super) fn mark_uses(stream: &CudaStream, uses: &[(&Tensor, bool)]) -> Result<()> {
    for &(tensor, is_written) in uses.iter().filter(|_| stream.context().is_managing_stream_synchronization()) {
        if is_written && tensor.elem_count() > 0 {
            tensor.inplace_op1(&MarkWritten(stream))?;
        } else if let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 {
            with_number!(tensor.dtype(), T => drop(storage.as_cuda_slice::<T>()?.device_ptr(stream)));
        }
    }
    Ok(())
}

struct MarkWritten<'a>(&'a CudaStream);

impl InplaceOp1 for MarkWritten<'_> {
    fn name(&self) -> &'static str {
        "launch"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> Result<()> {
        bail!("a CUDA kernel was given a tensor on the CPU")
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, _: &Layout) -> Result<()> {
        use candle_core::backend::BackendStorage;
        with_number!(storage.dtype(), T => drop(storage.as_cuda_slice_mut::<T>()?.device_ptr_mut(self.0)));
        Ok(())
    }
}

/// The last `len` elements of a vector. candle would copy its whole storage.
pub(crate) fn read_last<T: CudaDType + DeviceRepr>(vector: &Tensor, len: usize) -> Result<Vec<T>> {
    let (storage, layout) = vector.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { bail!("a CUDA kernel was given a tensor on the CPU") };
    let end = layout.start_offset() + vector.elem_count();
    storage.device.clone_dtoh(&storage.as_cuda_slice::<T>()?.slice(end - len..end))
}

pub(crate) fn empty_storage(device: &CudaDevice) -> Result<CudaStorage> {
    Ok(CudaStorage::wrap_cuda_slice(stream(device).null::<u8>().w()?, device.clone()))
}

/// Storage on memory that is someone else's, for [`give_back`] and never to be dropped.
///
/// # Safety
/// The device must have `len` elements at `start` until then.
#[cfg(feature = "dlpack")]
pub(crate) unsafe fn borrowed<T: CudaDType>(start: u64, len: usize, device: &CudaDevice) -> Storage {
    // SAFETY: the caller's promise.
    Storage::Cuda(CudaStorage::wrap_cuda_slice(
        unsafe { stream(device).upgrade_device_ptr::<T>(start, len) },
        device.clone(),
    ))
}

/// Frees all of a storage but its memory.
#[cfg(feature = "dlpack")]
pub(crate) fn give_back(storage: CudaStorage) {
    macro_rules! leak {
        ($($variant:ident),+) => {
            match storage.slice {
                $(candle_core::cuda_backend::CudaStorageSlice::$variant(slice) => _ = slice.leak(),)+
                other => std::mem::forget(other),
            }
        };
    }
    leak!(F32, F64, F16, BF16, U8, U32, I16, I32, I64);
}

#[cfg(feature = "dlpack")]
pub(crate) fn start(storage: &CudaStorage) -> Result<u64> {
    with_number!(candle_core::backend::BackendStorage::dtype(storage), T => {
        let slice = storage.as_cuda_slice::<T>()?;
        Ok(slice.device_ptr(slice.stream()).0)
    })
}
