//! Sums over the GPUs of several processes, through NCCL.

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::nccl::{result, sys};
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use parking_lot::Mutex;

use super::memory::{address, output_like, stream};
use crate::{check, rows};

/// One process's part in an NCCL communicator.
pub struct Nccl {
    /// NCCL takes one call at a time.
    communicator: Mutex<Communicator>,
    device: Device,
}

struct Communicator(sys::ncclComm_t);

// SAFETY: a communicator may be used from any thread, and the mutex keeps them apart.
unsafe impl Send for Communicator {}

fn failed(error: result::NcclError) -> Error {
    Error::msg(format!("NCCL failed: {:?}", error.0))
}

impl Nccl {
    /// What one process makes, and all pass to [`join`](Self::join).
    pub fn new_id() -> Result<[u8; 128]> {
        Ok(result::get_uniqueid().map_err(failed)?.internal.map(|byte| byte as u8))
    }

    /// Returns once all `size` processes have called it, each with a GPU of its own.
    pub fn join(id: [u8; 128], rank: usize, size: usize, device: &Device) -> Result<Self> {
        stream(device.as_cuda_device()?).context().bind_to_thread().w()?;
        let (mut handle, id) = (std::ptr::null_mut(), sys::ncclUniqueId { internal: id.map(|byte| byte as _) });
        // SAFETY: it writes one handle, and checks the rank against the size.
        unsafe { result::comm_init_rank(&mut handle, size as i32, id, rank as i32) }.map_err(failed)?;
        Ok(Self { communicator: Mutex::new(Communicator(handle)), device: device.clone() })
    }

    /// The sum over all processes of an `f32` or `f64` tensor, which has the same size in each.
    pub fn sum(&self, values: &Tensor) -> Result<Tensor> {
        check::device("all_reduce", "the values", values, &self.device)?;
        let kind = match values.dtype() {
            DType::F32 => sys::ncclDataType_t::ncclFloat32,
            DType::F64 => sys::ncclDataType_t::ncclFloat64,
            other => bail!("all_reduce takes f32 or f64, not {other:?}"),
        };
        let (values, sums, stream) =
            (rows::packed(values)?, output_like(values)?, stream(self.device.as_cuda_device()?));
        let (from, to, add) = (address(&values)? as _, address(&sums)? as _, sys::ncclRedOp_t::ncclSum);
        stream.context().bind_to_thread().w()?;
        // SAFETY: both tensors have this many elements of this type, and are freed in the order of this stream.
        unsafe {
            result::all_reduce(
                from,
                to,
                sums.elem_count(),
                kind,
                add,
                self.communicator.lock().0,
                stream.cu_stream().cast(),
            )
        }
        .map_err(failed)?;
        Ok(sums)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle afterwards. Aborting does not wait for a process that has failed.
        let _ = unsafe { result::comm_abort(self.0) };
    }
}
