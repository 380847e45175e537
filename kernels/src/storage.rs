//! The memory behind tensors.

use std::cell::Cell;

use candle_core::{CpuStorage, CudaStorage, InplaceOp1, Layout, Result, Storage, Tensor, bail};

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
    let taken = Take(Cell::new(None));
    tensor.inplace_op1(&taken)?;
    taken.0.into_inner().ok_or_else(|| crate::check::unsupported_device(tensor.device()))
}

struct Take(Cell<Option<Storage>>);

impl InplaceOp1 for Take {
    fn name(&self) -> &'static str {
        "take"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        self.0.set(Some(Storage::Cpu(std::mem::replace(storage, CpuStorage::U8(Vec::new())))));
        Ok(())
    }

    fn cuda_fwd(&self, _storage: &mut CudaStorage, _: &Layout) -> Result<()> {
        #[cfg(feature = "cuda")]
        {
            let empty = crate::cuda::memory::empty_storage(&_storage.device)?;
            self.0.set(Some(Storage::Cuda(std::mem::replace(_storage, empty))));
        }
        Ok(())
    }
}
