//! How a call from Python runs: on torch's tensors, device and number of threads, and without the GIL.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use candle_core::{Device, Error, Result, Tensor, bail};
use candle_minkowski_sparse_tensor::foreign::{self, Dlpack, OpenMp};
use dlpark::python::{ImportedDlpack, from_dlpack};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A tensor from `torch.utils.dlpack.to_dlpack`.
pub struct Capsule(pub Dlpack);

impl FromPyObject<'_, '_> for Capsule {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        match from_dlpack(object, None, None)? {
            ImportedDlpack::Legacy(tensor) => Ok(Self(tensor)),
            ImportedDlpack::Versioned(_) => Err(PyTypeError::new_err("this takes the capsule of `to_dlpack`")),
        }
    }
}

/// Without the backtrace that candle may have added.
pub fn raised(error: Error) -> PyErr {
    match error {
        Error::WithBacktrace { inner, .. } => raised(*inner),
        error => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The device of the first tensor. All tensors of one GPU need one handle to it.
pub fn device_of<'a>(mut tensors: impl Iterator<Item = &'a Dlpack>) -> Result<Device> {
    static GPUS: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    let Some(number) = tensors.next().map_or(Ok(None), foreign::gpu_of)? else { return Ok(Device::Cpu) };
    if !cfg!(feature = "cuda") {
        bail!(
            "this wheel of candle-minkowski has no CUDA kernels: move the tensors to the CPU, or build it with the `cuda` feature"
        )
    }
    let mut gpus = GPUS.lock();
    let device = gpus.get(&number).cloned().map_or_else(|| Device::new_cuda(number), Ok)?;
    Ok(gpus.entry(number).or_insert(device).clone())
}

/// torch's own threads, if it has those of OpenMP and this process is the one that first asked.
pub fn team() -> Option<OpenMp> {
    static TEAM: LazyLock<(u32, Option<OpenMp>)> =
        LazyLock::new(|| (std::process::id(), OpenMp::of_library(c"libtorch_cpu.so")));
    TEAM.1.filter(|_| TEAM.0 == std::process::id())
}

/// The pool for a process without a [`team`]. It is only locked under the GIL, which a `fork` holds too.
fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let (mut kept, process) = (POOL.lock(), std::process::id());
    // A forked child has the parent's pool without its threads.
    std::mem::forget(kept.take_if(|(owner, _)| *owner != process));
    if let Some((_, pool)) = kept.as_ref().filter(|(_, pool)| pool.current_num_threads() == threads) {
        return Ok(pool.clone());
    }
    let pool = Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::wrap)?);
    Ok(kept.insert((process, pool)).1.clone())
}

pub fn run<R: Send>(py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    static THREADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let threads = THREADS.import(py, "torch", "get_num_threads")?.call0()?.extract()?;
    if let Some(team) = team() {
        return py.detach(|| team.install(threads, work)).map_err(raised);
    }
    let pool = pool(threads).map_err(raised)?;
    py.detach(|| pool.install(work)).map_err(raised)
}

/// Tensors that have no gradient, from borrowed ones.
pub fn query<R: Send>(
    py: Python,
    given: Vec<Capsule>,
    work: impl FnOnce(&[Tensor]) -> Result<(Vec<Tensor>, R)> + Send,
) -> PyResult<(Vec<Dlpack>, R)> {
    let given: Vec<_> = given.into_iter().map(|capsule| capsule.0).collect();
    run(py, || {
        let device = device_of(given.iter())?;
        foreign::query(given, &device, work)
    })
}

/// [`query`] for tensors alone.
pub fn tensors(
    py: Python,
    given: Vec<Capsule>,
    work: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>> + Send,
) -> PyResult<Vec<Dlpack>> {
    Ok(query(py, given, |given| Ok((work(given)?, ())))?.0)
}
