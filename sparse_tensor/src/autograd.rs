//! Makes a kernel's result a node of candle's graph.
//!
//! A candle custom op takes at most three tensors and computes on raw storage, once per device. Here an op calls the
//! kernels on tensors, and [`attach`] wraps the result with its backward pass, for any number of inputs: the node holds
//! its first tracked input and a chain of empty nodes, each of which hands one more input its gradient.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use candle_core::{CpuStorage, CudaStorage, CustomOp1, CustomOp2, DType, Layout, Result, Shape, Storage, Tensor, bail};
use candle_minkowski_kernels::{rows, storage};
use parking_lot::Mutex;

/// What a backward pass works from. No tensor in it is tracked.
pub(crate) struct Saved<'a> {
    /// In the order given to [`attach`].
    pub(crate) inputs: &'a [Tensor],
    pub(crate) output: &'a Tensor,
    /// The gradient of the output.
    pub(crate) gradient: &'a Tensor,
    wanted: &'a [bool],
}

impl Saved<'_> {
    /// Whether input `index` needs a gradient.
    pub(crate) fn wants(&self, index: usize) -> bool {
        self.wanted[index]
    }

    /// The gradient of input `index`, computed only if it is needed.
    pub(crate) fn if_wanted(&self, index: usize, gradient: impl FnOnce() -> Result<Tensor>) -> Result<Option<Tensor>> {
        self.wants(index).then(gradient).transpose()
    }
}

type Backward = dyn Fn(Saved) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// `output` as a function of `inputs`.
///
/// `output` must be fresh from a kernel, with no other handle to its storage, because the node takes that over.
/// `backward` returns a gradient for each input that [`Saved::wants`]; each is given its input's shape and type here.
pub(crate) fn attach(
    name: &'static str,
    inputs: &[&Tensor],
    output: Tensor,
    backward: impl Fn(Saved) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<Tensor> {
    let wanted: Vec<_> = inputs.iter().map(|input| input.track_op()).collect();
    let tracked: Vec<_> = (0..inputs.len()).filter(|&index| wanted[index]).collect();
    let Some((&first, others)) = tracked.split_first() else { return Ok(output) };
    let detached = inputs.iter().map(|input| input.detach()).collect();
    let op = Arc::new(Op { name, inputs: detached, wanted, backward: Box::new(backward), waiting: Mutex::default() });
    let node = |index: usize, value: Tensor, rest: Option<Tensor>| {
        let shape = value.shape().clone();
        let node = Node {
            op: op.clone(),
            index,
            leads: index == first,
            value: Mutex::new(Some(storage::take(value)?)),
            shape,
        };
        match rest {
            Some(rest) => inputs[index].apply_op2(&rest, node),
            None => inputs[index].apply_op1(node),
        }
    };
    let link = |rest, &index| node(index, Tensor::zeros(0, DType::F32, output.device())?, rest).map(Some);
    let chain = others.iter().rev().try_fold(None, link)?;
    node(first, output, chain)
}

struct Op {
    name: &'static str,
    inputs: Vec<Tensor>,
    wanted: Vec<bool>,
    backward: Box<Backward>,
    /// Gradients between the leading node, which computes them all, and their own. Threads may share a graph.
    waiting: Mutex<HashMap<(ThreadId, usize), Tensor>>,
}

impl Op {
    fn differentiate(&self, output: &Tensor, gradient: &Tensor) -> Result<()> {
        let (output, gradient) = (&output.detach(), &rows::packed(gradient)?);
        let gradients = (self.backward)(Saved { inputs: &self.inputs, output, gradient, wanted: &self.wanted })?;
        for (index, (gradient, input)) in gradients.into_iter().zip(&self.inputs).enumerate() {
            if let Some(gradient) = gradient.filter(|_| self.wanted[index]) {
                let gradient = rows::cast(&gradient, input.dtype())?.reshape(input.shape())?;
                self.waiting.lock().insert((thread::current().id(), index), gradient);
            }
        }
        Ok(())
    }
}

struct Node {
    op: Arc<Op>,
    /// The input that this node holds.
    index: usize,
    leads: bool,
    value: Mutex<Option<Storage>>,
    shape: Shape,
}

impl Node {
    fn on_cpu(&self) -> Result<(CpuStorage, Shape)> {
        match self.value.lock().take() {
            Some(Storage::Cpu(storage)) => Ok((storage, self.shape.clone())),
            _ => bail!("{}: the arguments are on different devices", self.op.name),
        }
    }

    fn on_cuda(&self) -> Result<(CudaStorage, Shape)> {
        match self.value.lock().take() {
            Some(Storage::Cuda(storage)) => Ok((storage, self.shape.clone())),
            _ => bail!("{}: the arguments are on different devices", self.op.name),
        }
    }

    fn input_gradient(&self, output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        if self.leads {
            self.op.differentiate(output, gradient)?;
        }
        match self.op.waiting.lock().remove(&(thread::current().id(), self.index)) {
            None => bail!("{}: argument {} has no gradient", self.op.name, self.index),
            found => Ok(found),
        }
    }
}

impl CustomOp1 for Node {
    fn name(&self) -> &'static str {
        self.op.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.on_cpu()
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.on_cuda()
    }

    fn bwd(&self, _: &Tensor, output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.input_gradient(output, gradient)
    }
}

impl CustomOp2 for Node {
    fn name(&self) -> &'static str {
        self.op.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.on_cpu()
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.on_cuda()
    }

    fn bwd(
        &self,
        _: &Tensor,
        rest: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        Ok((self.input_gradient(output, gradient)?, Some(rest.detach())))
    }
}
