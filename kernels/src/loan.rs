//! Tensors on another framework's memory, and results for it, through DLPack. Nothing is copied that need not be.

use std::mem::ManuallyDrop;

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor, Var, WithDType, bail};
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor};
pub use dlpark::legacy::Dlpack;
use dlpark::metadata::Dynamic;

use crate::{check, rows, storage};

const TYPES: [(DType, DLDataTypeCode); 9] = [
    (DType::F32, DLDataTypeCode::FLOAT),
    (DType::F64, DLDataTypeCode::FLOAT),
    (DType::F16, DLDataTypeCode::FLOAT),
    (DType::BF16, DLDataTypeCode::BFLOAT),
    (DType::U8, DLDataTypeCode::UINT),
    (DType::U32, DLDataTypeCode::UINT),
    (DType::I16, DLDataTypeCode::INT),
    (DType::I32, DLDataTypeCode::INT),
    (DType::I64, DLDataTypeCode::INT),
];

/// A tensor whose memory is someone else's. When the loan ends, the tensor and all its clones are left without any.
pub struct Loan {
    tensor: Tensor,
    /// `None` for a tensor without elements, which borrows nothing.
    owner: Option<Dlpack>,
}

/// The place of a GPU's memory, or `None` for the host's.
pub fn gpu_of(given: &Dlpack) -> Result<Option<usize>> {
    match given.validate().map_err(Error::wrap)?.device() {
        DLDevice { device_type: DLDeviceType::CPU | DLDeviceType::CUDAHOST, .. } => Ok(None),
        DLDevice { device_type: DLDeviceType::CUDA, device_id } => Ok(Some(device_id as usize)),
        _ => bail!("tensors must be on the CPU or on a CUDA device"),
    }
}

/// The type and the shape of `given`, and storage on its memory that must never be dropped, unless it has no elements.
fn describe(given: &Dlpack, device: &Device) -> Result<(DType, Vec<usize>, Option<ManuallyDrop<Storage>>)> {
    let own = given.validate().map_err(Error::wrap)?;
    let DLDataType { code, bits, lanes } = own.dtype();
    let is_it =
        |&(dtype, known): &(DType, _)| known == code && 8 * dtype.size_in_bytes() == usize::from(bits) && lanes == 1;
    let Some((dtype, _)) = TYPES.into_iter().find(is_it) else {
        bail!("tensors must hold floats, bytes or signed integers of 16 to 64 bits")
    };
    let (shape, len) = (own.shape().iter().map(|&len| len as usize).collect(), own.num_elements());
    let start = own.data_ptr().wrapping_byte_add(own.byte_offset() as usize).cast_mut();
    let place = if let candle_core::DeviceLocation::Cuda { gpu_id } = device.location() { Some(gpu_id) } else { None };
    if len == 0 {
        return Ok((dtype, shape, None));
    }
    // The stride of an axis of length 1 may be anything, which candle allows for too.
    let strides = own.strides_or_compact().map_err(Error::wrap)?.iter().map(|&stride| stride as usize).collect();
    if !candle_core::Layout::new(Vec::clone(&shape).into(), strides, 0).is_contiguous()
        || !start.addr().is_multiple_of(dtype.size_in_bytes())
        || gpu_of(given)? != place
    {
        bail!("a borrowed tensor must be contiguous, aligned and on {:?}", device.location())
    }
    let storage = with_number!(dtype, T => match device {
        // SAFETY: the owner keeps `len` aligned elements there. This vector is never grown or dropped, so the allocator
        // never sees it.
        Device::Cpu => Storage::Cpu(T::to_cpu_storage_owned(unsafe { Vec::from_raw_parts(start.cast(), len, len) })),
        #[cfg(feature = "cuda")]
        // SAFETY: likewise.
        Device::Cuda(device) => unsafe { crate::cuda::memory::borrowed::<T>(start.addr() as u64, len, device) },
        other => return Err(check::unsupported_device(other)),
    });
    Ok((dtype, shape, Some(ManuallyDrop::new(storage))))
}

impl Loan {
    /// Borrows a contiguous tensor of `device`, as a variable if its gradient is wanted.
    pub fn new(given: Dlpack, device: &Device, is_variable: bool) -> Result<Self> {
        Ok(match describe(&given, device)? {
            (_, shape, Some(storage)) => {
                let tensor =
                    Tensor::from_storage(ManuallyDrop::into_inner(storage), shape, BackpropOp::none(), is_variable);
                Self { tensor, owner: Some(given) }
            }
            (dtype, shape, None) if is_variable => {
                Self { tensor: Var::zeros(shape, dtype, device)?.into_inner(), owner: None }
            }
            (dtype, shape, None) => Self { tensor: Tensor::zeros(shape, dtype, device)?, owner: None },
        })
    }

    /// Puts memory behind the tensor of a loan that has ended.
    pub fn again(given: Dlpack, tensor: &Tensor) -> Result<Self> {
        let (dtype, shape, storage) = describe(&given, tensor.device())?;
        if (dtype, &shape[..]) != (tensor.dtype(), tensor.dims()) || (storage.is_some() && storage::len(tensor) > 0) {
            bail!("{dtype:?} {shape:?} cannot take the place of {:?} {:?}", tensor.dtype(), tensor.dims())
        }
        let Some(storage) = storage else { return Ok(Self { tensor: tensor.clone(), owner: None }) };
        storage::exchange(tensor, storage).map(|_| Self { tensor: tensor.clone(), owner: Some(given) })
    }

    /// The tensor.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        match self.owner.is_some().then(|| storage::take(self.tensor.clone())) {
            #[cfg(feature = "cuda")]
            Some(Ok(Storage::Cuda(borrowed))) => crate::cuda::memory::give_back(borrowed),
            // If it could not be taken out, it must outlive every handle.
            Some(Err(_)) => std::mem::forget((self.tensor.clone(), self.owner.take())),
            borrowed => std::mem::forget(borrowed),
        }
    }
}

/// Hands over the memory of results, whose other handles are left without any. Those that share theirs with each other
/// or with a loan are copied.
pub fn hand_over(results: &[Tensor], loans: &[Loan]) -> Result<Vec<Dlpack>> {
    let place = |tensor: &Tensor| std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0).addr();
    let places: Vec<_> = results.iter().chain(loans.iter().map(Loan::tensor)).map(place).collect();
    let own = |result: &Tensor| {
        let is_whole = result.layout().contiguous_offsets() == Some((0, storage::len(result)));
        let is_alone = places.iter().filter(|&&other| other == place(result)).count() == 1;
        if is_whole && is_alone { Ok(result.clone()) } else { rows::copy(result) }
    };
    results.iter().map(own).collect::<Result<Vec<_>>>()?.into_iter().map(export).collect()
}

fn export(tensor: Tensor) -> Result<Dlpack> {
    let (dtype, shape) = (tensor.dtype(), Vec::from_iter(tensor.dims().iter().map(|&len| len as i64)));
    let Some((_, code)) = TYPES.into_iter().find(|&(known, _)| known == dtype) else {
        bail!("DLPack takes no {dtype:?}")
    };
    let (place, mut storage) = (tensor.device().location(), Box::new(storage::take(tensor)?));
    let (start, device) = match (&mut *storage, place) {
        (Storage::Cpu(storage), _) => (start_of(storage)?, DLDevice::CPU),
        #[cfg(feature = "cuda")]
        (Storage::Cuda(storage), candle_core::DeviceLocation::Cuda { gpu_id }) => {
            (crate::cuda::memory::start(storage)? as *mut u8, DLDevice::cuda(gpu_id as i32))
        }
        _ => bail!("tensors must be on the CPU or on a CUDA device"),
    };
    let mut described = Dynamic::compact(shape).initialize_as::<DLManagedTensor>(storage).map_err(Error::wrap)?;
    described.set_data(start.cast()).set_device(device);
    described.set_dtype(DLDataType { code, bits: 8 * dtype.size_in_bytes() as u8, lanes: 1 });
    // SAFETY: the storage holds these elements in row-major order, and now lives as long as the description.
    Ok(unsafe { described.finish() })
}

fn start_of(storage: &mut CpuStorage) -> Result<*mut u8> {
    Ok(match storage {
        CpuStorage::F32(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::F64(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::F16(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::BF16(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::U8(elements) => elements.as_mut_ptr(),
        CpuStorage::U32(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::I16(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::I32(elements) => elements.as_mut_ptr().cast(),
        CpuStorage::I64(elements) => elements.as_mut_ptr().cast(),
        _ => bail!("DLPack takes no such type"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_out_and_comes_back_uncopied_and_no_handle_outlives_its_loan() -> Result<()> {
        let gpu = cfg!(feature = "cuda").then(|| Device::new_cuda(0)).transpose()?;
        for device in gpu.iter().chain([&Device::Cpu]) {
            let given =
                |values: &[f32; 2]| hand_over(&[Tensor::new(values, device)?], &[]).map(|mut all| all.remove(0));
            let loan = Loan::new(given(&[1.0, 2.0])?, device, true)?;
            let (kept, start) = (loan.tensor().clone(), |dlpack: &Dlpack| dlpack.validate().unwrap().data_ptr());
            assert_eq!(rows::copy(&kept)?.to_vec1::<f32>()?, [1.0, 2.0]);
            let echoed = hand_over(std::slice::from_ref(&kept), std::slice::from_ref(&loan))?;
            assert_ne!(start(&echoed[0]), start(loan.owner.as_ref().unwrap()));
            assert!(Loan::again(given(&[0.0; 2])?, &kept).is_err());

            drop(loan);
            assert!(rows::copy(&kept).is_err());
            let _again = Loan::again(given(&[3.0, 4.0])?, &kept)?;
            assert_eq!(rows::copy(&kept)?.to_vec1::<f32>()?, [3.0, 4.0]);
        }
        Ok(())
    }
}
