//! A result that was computed before candle asks for it.

use candle_core::{CpuStorage, CudaStorage, Result, Shape, Storage, Tensor, bail};
use candle_minkowski_kernels::storage;
use parking_lot::Mutex;

/// The storage of a node, until the node's forward pass hands it over.
pub(super) struct Value {
    pub(super) name: &'static str,
    storage: Mutex<Option<Storage>>,
    shape: Shape,
}

impl Value {
    /// Takes the storage out of `tensor`, which the op called `name` has made.
    pub(super) fn new(name: &'static str, tensor: Tensor) -> Result<Self> {
        Ok(Self { name, shape: tensor.shape().clone(), storage: Mutex::new(Some(storage::take(tensor)?)) })
    }

    pub(super) fn on_cpu(&self) -> Result<(CpuStorage, Shape)> {
        match self.storage.lock().take() {
            Some(Storage::Cpu(storage)) => Ok((storage, self.shape.clone())),
            _ => bail!("{}: the arguments are on different devices", self.name),
        }
    }

    pub(super) fn on_cuda(&self) -> Result<(CudaStorage, Shape)> {
        match self.storage.lock().take() {
            Some(Storage::Cuda(storage)) => Ok((storage, self.shape.clone())),
            _ => bail!("{}: the arguments are on different devices", self.name),
        }
    }
}
