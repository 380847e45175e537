//! Allocating, launching and reading back on candle's device and stream.

use candle_core::cuda_backend::cudarc::driver::{DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg};
use candle_core::cuda_backend::{CudaDType, WrapErr};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, DType, Device, Error, Result, Shape, Storage, Tensor, bail};

use crate::types::view::Source;
use crate::{Operand, View};

/// The threads of a block, unless a kernel says otherwise. `common.cuh` has the same number.
pub(crate) const THREADS: usize = 256;
/// The rows that a block of [`Grid::tiles`] covers.
const TILE_ROWS: usize = 64;

/// A compiled `.cu` file.
pub(crate) struct Module {
    pub(crate) name: &'static str,
    pub(crate) ptx: &'static str,
}

/// The blocks of a launch and the threads of each.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) blocks: [usize; 3],
    pub(crate) threads: [usize; 3],
}

impl Grid {
    /// At least one thread per item; a kernel finds its own with `thread_index()`.
    pub(crate) fn over(items: usize) -> Self {
        Self::blocks(items.div_ceil(THREADS), THREADS)
    }

    pub(crate) fn blocks(blocks: usize, threads: usize) -> Self {
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1] }
    }

    /// For a matrix: a thread keeps its `tile_column()` and visits some rows with `FOR_TILE_ROWS`.
    pub(crate) fn tiles(rows: usize, columns: usize) -> Self {
        Self { blocks: [rows.div_ceil(TILE_ROWS), columns.div_ceil(32), 1], threads: [32, THREADS / 32, 1] }
    }
}

/// A small array by value: `Numbers` in `common.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Numbers([u64; 12]);

// SAFETY: plain integers with a C layout.
unsafe impl DeviceRepr for Numbers {}

impl Numbers {
    pub(crate) fn new<A: Argument>(values: impl IntoIterator<Item = A>) -> Result<Self> {
        let mut numbers = Self::default();
        for (at, value) in values.into_iter().enumerate() {
            match (numbers.0.get_mut(at), value.value()?) {
                (Some(slot), Value::Word(word)) => *slot = word,
                _ => bail!("a CUDA kernel takes at most 12 axes"),
            }
        }
        Ok(numbers)
    }
}

pub(crate) enum Value {
    Word(u64),
    Numbers(Numbers),
}

/// A kernel argument. All but [`Numbers`] take eight bytes, so that the two sides cannot disagree on a size: a tensor
/// is a pointer (null for `None`), an integer or `bool` a `u64` or `i64`, and a float an `f64`.
pub(crate) trait Argument {
    fn value(&self) -> Result<Value>;
}

macro_rules! scalar_arguments {
    ($($type:ty: $bits:expr),+) => {$(
        impl Argument for $type {
            fn value(&self) -> Result<Value> {
                Ok(Value::Word($bits(*self)))
            }
        }
    )+};
}

scalar_arguments!(u64: u64::from, bool: u64::from, f64: f64::to_bits, usize: |n| n as u64, i64: |n| n as u64, i32: |n| n as u64);

impl Argument for Numbers {
    fn value(&self) -> Result<Value> {
        Ok(Value::Numbers(*self))
    }
}

impl Argument for Tensor {
    /// The address of the first element.
    fn value(&self) -> Result<Value> {
        let (storage, layout) = self.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("a CUDA kernel was given a tensor on the CPU") };
        let stream = storage.device.cuda_stream();
        let start = with_number!(self.dtype(), T => storage.as_cuda_slice::<T>()?.device_ptr(&stream).0);
        Ok(Value::Word(start + (layout.start_offset() * self.dtype().size_in_bytes()) as u64))
    }
}

impl Argument for View<'_> {
    fn value(&self) -> Result<Value> {
        match self.source() {
            Source::Tensor(tensor) => tensor.value(),
            Source::Slice(_) => bail!("a CUDA kernel was given memory on the CPU"),
        }
    }
}

impl<A: Argument> Argument for Option<A> {
    fn value(&self) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Word(0)), A::value)
    }
}

impl<A: Argument> Argument for &A {
    fn value(&self) -> Result<Value> {
        A::value(self)
    }
}

/// The name of a kernel in a file that is compiled per type.
pub(crate) fn typed(name: &str, dtype: DType) -> String {
    format!("{name}_{}", dtype.as_str())
}

impl Module {
    /// Queues a kernel on the device's stream. An empty grid does nothing.
    ///
    /// # Safety
    /// The arguments must match the kernel's parameters in number, order and type, and every tensor must be on
    /// `device` and hold all that the kernel addresses with this grid.
    pub(crate) unsafe fn launch(
        &self,
        name: &str,
        device: &Device,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let Grid { blocks, threads } = grid;
        if blocks.contains(&0) {
            return Ok(());
        }
        if blocks[0] > i32::MAX as usize || blocks[1].max(blocks[2]) > usize::from(u16::MAX) {
            bail!("{name}: a grid of {blocks:?} blocks is more than CUDA allows")
        }
        let device = device.as_cuda_device()?;
        let function =
            device.get_or_load_custom_func(name, self.name, self.ptx).map_err(|error| too_old(device, error))?;
        let values = arguments.iter().map(|argument| argument.value()).collect::<Result<Vec<_>>>()?;
        let mut launch = function.builder();
        for value in &values {
            match value {
                Value::Word(word) => launch.arg(word),
                Value::Numbers(numbers) => launch.arg(numbers),
            };
        }
        let [grid_dim, block_dim] = [blocks, threads].map(|[x, y, z]| (x as u32, y as u32, z as u32));
        // SAFETY: the caller's promise.
        unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }.w().map(drop)
    }
}

/// Explains a failure to load a module, if the GPU's age is the cause.
fn too_old(device: &CudaDevice, error: Error) -> Error {
    match device.cuda_stream().context().compute_capability() {
        Ok((major @ ..8, minor)) => Error::msg(format!(
            "this GPU has compute capability {major}.{minor}, but candle-minkowski needs 8.0 (A100, RTX 30) or later"
        )),
        _ => error,
    }
}

/// A tensor whose elements a kernel is about to write. Device memory is never borrowed as Rust values, so until then
/// they are merely arbitrary.
pub(crate) fn output(shape: impl Into<Shape>, dtype: DType, device: &Device) -> Result<Tensor> {
    let (shape, device) = (shape.into(), device.as_cuda_device()?);
    let bytes = shape.dims().iter().fold(dtype.size_in_bytes(), |bytes, &len| bytes.saturating_mul(len));
    let refusal =
        |cause: &dyn std::fmt::Display| Error::msg(format!("out of GPU memory for {} MiB more: {cause}", bytes >> 20));
    if bytes > isize::MAX as usize {
        return Err(refusal(&"that is beyond any address"));
    }
    let storage = with_number!(dtype, T => {
        // SAFETY: see above; every bit pattern is a valid number.
        let slice = unsafe { device.cuda_stream().alloc::<T>(shape.elem_count()) }.map_err(|error| refusal(&error))?;
        CudaStorage::wrap_cuda_slice(slice, device.clone())
    });
    Ok(Tensor::from_storage(Storage::Cuda(storage), shape, BackpropOp::none(), false))
}

/// An [`output`] with the shape, type and device of `other`.
pub(crate) fn output_like(other: &impl Operand) -> Result<Tensor> {
    let other = other.source();
    output(other.shape(), other.dtype(), other.device())
}

/// The last `len` elements of a vector. candle would copy its whole storage.
pub(crate) fn read_last<T: CudaDType + DeviceRepr>(vector: &Tensor, len: usize) -> Result<Vec<T>> {
    let (storage, layout) = vector.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { bail!("a CUDA kernel was given a tensor on the CPU") };
    let end = layout.start_offset() + vector.elem_count();
    storage.device.clone_dtoh(&storage.as_cuda_slice::<T>()?.slice(end - len..end))
}

pub(crate) fn empty_storage(device: &CudaDevice) -> Result<CudaStorage> {
    Ok(CudaStorage::wrap_cuda_slice(device.cuda_stream().null::<u8>().w()?, device.clone()))
}
