//! The memory behind tensors.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use candle_core::{CpuStorage, CudaStorage, Device, InplaceOp1, Layout, Result, Storage, Tensor, bail};
use parking_lot::Mutex;

/// Makes the process's allocator keep what is freed, so that the next tensor does not wait for fresh pages.
///
/// By default glibc hands each large block back to the system. Call this at the start of a program that runs network
/// after network: its memory then stays at its peak. With another C library or global allocator, nothing changes.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes the allocator's lock, and these settings affect only later calls.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, -1);
    }
}

/// Moves the memory out of a tensor that a kernel has just returned, so that an autograd node can own it uncopied.
///
/// No other handle to `tensor` may exist: it would be left with empty storage.
pub fn take(tensor: Tensor) -> Result<Storage> {
    if tensor.layout().contiguous_offsets() != Some((0, tensor.elem_count())) {
        bail!("only a whole, contiguous tensor can give up its storage")
    }
    // candle takes the strides of some empty shapes for a broadcast, which it will not change in place.
    let tensor = if tensor.elem_count() == 0 { Tensor::zeros(0, tensor.dtype(), tensor.device())? } else { tensor };
    let empty = match tensor.device() {
        Device::Cpu => Storage::Cpu(CpuStorage::U8(Vec::new())),
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => Storage::Cuda(crate::cuda::memory::empty_storage(device)?),
        other => return Err(crate::check::unsupported_device(other)),
    };
    exchange(&tensor, ManuallyDrop::new(empty))
}

/// A tensor on the CPU whose memory is taken out in the end, unless someone has asked to keep it.
pub(crate) struct Temporary(Mutex<Option<Tensor>>);

impl Temporary {
    pub(crate) fn new(tensor: &Tensor) -> Option<Arc<Self>> {
        tensor.device().is_cpu().then(|| Arc::new(Self(Mutex::new(Some(tensor.clone())))))
    }

    pub(crate) fn keep(&self) {
        *self.0.lock() = None;
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(Ok(Storage::Cpu(storage))) = self.0.get_mut().take().map(take) {
            crate::cpu::spares::give(storage);
        }
    }
}

/// Puts `storage` behind a tensor, and returns what was there. After a failure, `storage` has not been dropped.
pub(crate) fn exchange(tensor: &Tensor, storage: ManuallyDrop<Storage>) -> Result<Storage> {
    let held = Exchange(RefCell::new(storage));
    tensor.inplace_op1(&held).map(|()| ManuallyDrop::into_inner(held.0.into_inner()))
}

struct Exchange(RefCell<ManuallyDrop<Storage>>);

impl InplaceOp1 for Exchange {
    fn name(&self) -> &'static str {
        "exchange"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        let Storage::Cpu(held) = &mut **self.0.borrow_mut() else { bail!("the storage is of another device") };
        std::mem::swap(storage, held);
        Ok(())
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, _: &Layout) -> Result<()> {
        let Storage::Cuda(held) = &mut **self.0.borrow_mut() else { bail!("the storage is of another device") };
        std::mem::swap(storage, held);
        Ok(())
    }
}

/// The elements of the memory behind a tensor, which are none once it has been taken.
#[cfg(feature = "dlpack")]
pub(crate) fn len(tensor: &Tensor) -> usize {
    let count = || {
        with_number!(tensor.dtype(), T => match &*tensor.storage_and_layout().0 {
            Storage::Cpu(storage) => storage.as_slice::<T>().map(<[T]>::len),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => storage.as_cuda_slice::<T>().map(|slice| slice.len()),
            _ => Ok(0),
        })
    };
    count().unwrap_or(0)
}
