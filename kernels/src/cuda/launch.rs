//! Queueing a kernel, with arguments that `build/bindings.rs` has tied to its declaration.

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::sys::{self, CUevent_flags};
use candle_core::cuda_backend::cudarc::driver::{DeviceRepr, LaunchConfig, PushKernelArg};
use candle_core::{CudaDevice, DType, Device, Error, Result, Tensor, bail};

use super::{memory, timing};
use crate::types::view::Source;
use crate::{Operand, View};

/// The threads of a block, unless a kernel says otherwise. `common.cuh` has the same number.
pub(crate) const THREADS: usize = 256;
/// The rows that a block of [`Grid::tiles`] covers.
const TILE_ROWS: usize = 64;
/// The null pointer.
pub(crate) const NULL: &dyn Buffer = &None::<Tensor>;

/// A compiled `.cu` file.
pub(crate) struct Module {
    pub(crate) name: &'static str,
    pub(crate) ptx: &'static str,
    /// Whether it has each kernel once per type.
    pub(crate) is_typed: bool,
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

    /// The same blocks for each value of `blockIdx.y`.
    pub(crate) fn times(self, count: usize) -> Self {
        Self { blocks: [self.blocks[0], count, self.blocks[2]], ..self }
    }

    /// On the device of an operand, whose type is the kernel's `T`.
    pub(crate) fn on(self, operand: &impl Operand) -> Launch<'_> {
        let source = operand.source();
        Launch { grid: self, device: source.device(), dtype: source.dtype() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    grid: Grid,
    device: &'a Device,
    pub(crate) dtype: DType,
}

/// What a kernel can take for a pointer.
pub(crate) trait Buffer {
    /// `None` is the null pointer.
    fn tensor(&self) -> Result<Option<&Tensor>>;
}

impl Buffer for Tensor {
    fn tensor(&self) -> Result<Option<&Tensor>> {
        Ok(Some(self))
    }
}

impl Buffer for View<'_> {
    fn tensor(&self) -> Result<Option<&Tensor>> {
        match self.source() {
            Source::Tensor(tensor) => Ok(Some(tensor)),
            Source::Slice(_) => bail!("a CUDA kernel was given memory on the CPU"),
        }
    }
}

impl<B: Buffer> Buffer for Option<B> {
    fn tensor(&self) -> Result<Option<&Tensor>> {
        self.as_ref().map_or(Ok(None), B::tensor)
    }
}

impl<B: Buffer> Buffer for &B {
    fn tensor(&self) -> Result<Option<&Tensor>> {
        B::tensor(self)
    }
}

/// Every scalar takes eight bytes, so that the two sides cannot disagree on a size.
pub(crate) enum Argument<'a> {
    Word(u64),
    Pointer {
        buffer: &'a dyn Buffer,
        element: Option<DType>,
        is_written: bool,
    },
    /// `Numbers` in `common.cuh`, with its length.
    List(usize, Vec<Self>),
}

/// Room for the longest `Numbers`. The driver reads as much of it as the kernel declares.
#[repr(C)]
struct Words([u64; 48]);

// SAFETY: plain integers with a C layout.
unsafe impl DeviceRepr for Words {}

enum Value {
    Word(u64),
    Words(Box<Words>),
}

impl Launch<'_> {
    /// Queues a kernel. An empty grid does nothing.
    ///
    /// # Safety
    /// The arguments must be those of the kernel's declaration, and every tensor must hold all that it addresses.
    pub(crate) unsafe fn run(self, module: &Module, kernel: &str, arguments: &[Argument]) -> Result<()> {
        let (Grid { blocks, threads }, device) = (self.grid, self.device.as_cuda_device()?);
        let name = if module.is_typed { [kernel, "_", self.dtype.as_str()].concat() } else { kernel.into() };
        if blocks.contains(&0) {
            return Ok(());
        }
        if blocks[0] > i32::MAX as usize || blocks[1].max(blocks[2]) > usize::from(u16::MAX) {
            bail!("{name}: a grid of {blocks:?} blocks is more than CUDA allows")
        }
        let function =
            device.get_or_load_custom_func(&name, module.name, module.ptx).map_err(|e| explained(device, e))?;
        let (stream, mut uses) = (memory::stream(device), Vec::new());
        let values =
            arguments.iter().map(|argument| self.value(&name, argument, &mut uses)).collect::<Result<Vec<_>>>()?;
        let mut launch = stream.launch_builder(&function);
        for value in &values {
            match value {
                Value::Word(word) => launch.arg(word),
                Value::Words(words) => launch.arg(&**words),
            };
        }
        if timing::is_on() {
            launch.record_kernel_launch(CUevent_flags::CU_EVENT_DEFAULT);
        }
        let [grid_dim, block_dim] = [blocks, threads].map(|[x, y, z]| (x as u32, y as u32, z as u32));
        memory::mark_uses(&stream, &uses)?;
        // SAFETY: the caller's promise.
        let events = unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }.w()?;
        events.into_iter().for_each(|events| timing::enter(&name, blocks.iter().product(), events));
        memory::mark_uses(&stream, &uses)
    }

    /// `uses` gets each tensor, and whether it is written.
    fn value<'a>(self, kernel: &str, argument: &Argument<'a>, uses: &mut Vec<(&'a Tensor, bool)>) -> Result<Value> {
        match *argument {
            Argument::Word(word) => Ok(Value::Word(word)),
            Argument::Pointer { buffer, element, is_written } => {
                let Some(tensor) = buffer.tensor()? else { return Ok(Value::Word(0)) };
                if let Some(element) = element.filter(|&element| element != tensor.dtype()) {
                    bail!("{kernel} was given {:?} for a pointer to {element:?}", tensor.dtype())
                }
                if !tensor.device().same_device(self.device) {
                    bail!("{kernel} was given a tensor of another device")
                }
                uses.push((tensor, is_written));
                memory::address(tensor).map(Value::Word)
            }
            Argument::List(len, ref items) => {
                let mut words = Box::new(Words([0; _]));
                assert!(len <= words.0.len());
                for (at, item) in items.iter().enumerate() {
                    match (words.0[..len].get_mut(at), self.value(kernel, item, uses)?) {
                        (Some(slot), Value::Word(word)) => *slot = word,
                        _ => bail!("{kernel}: a CUDA kernel takes at most {len} axes or tensors"),
                    }
                }
                Ok(Value::Words(words))
            }
        }
    }
}

/// A failure to load a module, with its cause if that is the age of the GPU or of its driver.
fn explained(device: &CudaDevice, error: Error) -> Error {
    let mut driver = 0;
    // SAFETY: it writes one integer.
    let has_version = unsafe { sys::cuDriverGetVersion(&mut driver) }.result().is_ok();
    let version = |code: u32| format!("{}.{}", code / 1000, code % 1000 / 10);
    match device.cuda_stream().context().compute_capability() {
        Ok((major @ ..8, minor)) => Error::msg(format!(
            "this GPU has compute capability {major}.{minor}, but candle-minkowski needs 8.0 (A100, RTX 30) or later"
        )),
        _ if has_version && (driver as u32) < sys::CUDA_VERSION => Error::msg(format!(
            "this program was built with CUDA {}, but the driver ends at CUDA {}: update the driver, or build with \
             that toolkit ({error})",
            version(sys::CUDA_VERSION),
            version(driver as u32)
        )),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::ptx;

    #[test]
    fn a_tensor_of_the_wrong_type_or_device_is_not_launched_with() -> Result<()> {
        let [own, other] = [Device::new_cuda(0)?, Device::new_cuda(0)?];
        let right = Tensor::zeros(4, DType::U32, &own)?;
        // SAFETY: each has four elements of four bytes.
        let fill = |out: &Tensor| unsafe { ptx::rows::sequence(Grid::over(4).on(&right), 4, 2, out) };
        fill(&right)?;
        assert_eq!(right.to_vec1::<u32>()?, [0, 2, 4, 6]);
        let refusal = |dtype, device| fill(&Tensor::zeros(4, dtype, device).unwrap()).unwrap_err().to_string();
        assert!(refusal(DType::F32, &own).contains("given F32 for a pointer to U32"));
        assert!(refusal(DType::U32, &other).contains("another device"));
        Ok(())
    }
}
