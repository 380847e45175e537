//! How a pass runs. It travels with the features, so no module has to pass it on.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use candle_core::{Device, Result};
use candle_minkowski_coordinate_map::{CoordinateMapManager, Pass};
use candle_minkowski_kernels::Context;
use parking_lot::Mutex;

use crate::{AllReduce, Precision, Profiler};

/// How a pass runs: its precision, whether it records a graph, its step, its replicas and its profiler.
///
/// Give it to the input with [`with_mode`](crate::Features::with_mode). The result of an op has the mode of its first
/// operand, and a tensor that is made with `x.manager()` has that of `x`, so it reaches every layer of any module.
/// What a mode leaves unset is up to the layers.
///
/// ```
/// # use candle_core::{Device, Tensor, Var};
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32, 0.3]], &Device::Cpu)?, &Tensor::new(&[[0, 4]], &Device::Cpu)?)?;
/// let filter = Filter::new(Var::new(&[[0f32], [1.]], &Device::Cpu)?.into_inner(), None)?;
///
/// let y = x.with_mode(Mode::default().precision(Precision::Int8).record(false)).linear(&filter)?;
/// assert_eq!((y.features() * 127.0)?.round()?.to_vec2::<f32>()?, [[38.]]);
/// assert!(!y.features().track_op());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Mode {
    pub(crate) precision: Option<Precision>,
    unrecorded: bool,
    step: Option<Arc<Step>>,
    pub(crate) replicas: Option<Arc<dyn AllReduce>>,
    profiler: Option<Profiler>,
    pub(crate) context: Arc<Context>,
}

struct Step {
    number: u64,
    /// How often each seed has been drawn from.
    draws: Mutex<HashMap<u64, u64>>,
}

impl Mode {
    /// How every convolution and linear layer multiplies, whatever it was set to itself.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Whether ops record a graph for the backward pass, as by default.
    pub fn record(self, record: bool) -> Self {
        Self { unrecorded: !record, ..self }
    }

    /// The training step, from which dropout draws its masks, so that a resumed run has those of an unbroken one.
    pub fn step(self, step: u64) -> Self {
        Self { step: Some(Arc::new(Step { number: step, draws: Mutex::default() })), ..self }
    }

    /// Declares the rows to be one share of a batch, so that batch norms take their statistics over all of it.
    pub fn replicas(self, replicas: Arc<dyn AllReduce>) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Times each layer, op and map, forward and backward.
    pub fn profiler(self, profiler: &Profiler) -> Self {
        Self { profiler: Some(profiler.clone()), ..self }
    }

    /// Whether ops record a graph.
    pub fn records(&self) -> bool {
        !self.unrecorded
    }

    /// Takes the precision and the step of `fallback` where it has none.
    #[doc(hidden)]
    pub fn or(self, fallback: Self) -> Self {
        Self { precision: self.precision.or(fallback.precision), step: self.step.or(fallback.step), ..self }
    }

    /// The step, if it is set, and how often `seed` has been drawn from in it before.
    #[doc(hidden)]
    pub fn draw(&self, seed: u64) -> Option<(u64, u64)> {
        let step = self.step.as_ref()?;
        Some((step.number, *step.draws.lock().entry(seed).and_modify(|draws| *draws += 1).or_default()))
    }

    /// The mode of the tensor whose handle this is. Riding on the handle, it survives `on_map` and `insert`.
    pub(crate) fn of(manager: &CoordinateMapManager) -> Self {
        manager.holder::<Self>().cloned().unwrap_or_default()
    }

    pub(crate) fn timed<R>(
        &self,
        name: impl FnOnce() -> String,
        device: &Device,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        match &self.profiler {
            Some(profiler) => profiler.timed(&name(), device, work),
            None => work(),
        }
    }
}

impl Pass for Mode {
    fn time(&self, name: &dyn Fn() -> String, device: &Device, build: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.timed(name, device, build)
    }
}

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mode")
            .field("precision", &self.precision)
            .field("record", &self.records())
            .field("step", &self.step.as_ref().map(|step| step.number))
            .field("replicas", &self.replicas.is_some())
            .field("profiler", &self.profiler.is_some())
            .finish()
    }
}
