//! Makes an [`Op`] a node of candle's graph.
//!
//! A candle custom op takes at most three tensors and computes on raw storage, once per device. Here the op runs on
//! views, and its result is wrapped afterwards, for any number of inputs: the node holds its first tracked input and a
//! chain of empty nodes, each of which hands one more input its gradient.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use candle_core::{CpuStorage, CudaStorage, CustomOp1, CustomOp2, DType, Layout, Result, Shape, Storage, Tensor, bail};
use candle_minkowski_kernels::{View, rows, storage};
use parking_lot::Mutex;

use crate::op::{Gradients, Inputs, Op, Output};

/// `op` of `inputs`, in the graph if any of them is.
pub(crate) fn apply(op: impl Op, inputs: &[&Tensor]) -> Result<Tensor> {
    let recording = Recording::new(inputs, true);
    let (output, saved) = op.forward(recording.inputs())?;
    recording.finish(op, saved, output)
}

/// The two halves of [`apply`], for a caller that also needs what the forward pass saved.
pub(crate) struct Recording<'a, T> {
    tensors: &'a [T],
    views: Vec<View<'static>>,
    wanted: Vec<bool>,
}

impl<'a, T: Borrow<Tensor>> Recording<'a, T> {
    /// Without `record`, no input counts as tracked.
    pub(crate) fn new(tensors: &'a [T], record: bool) -> Self {
        let each = tensors.iter().map(|tensor| (View::from(tensor.borrow()), record && tensor.borrow().track_op()));
        let (views, wanted) = each.unzip();
        Self { tensors, views, wanted }
    }

    pub(crate) fn inputs(&self) -> Inputs<'_> {
        Inputs { views: &self.views, wanted: &self.wanted }
    }

    /// `output` as a function of the inputs. The node takes its storage over.
    pub(crate) fn finish<O: Op>(self, op: O, saved: O::Saved, output: Tensor) -> Result<Tensor> {
        let Self { tensors, views, wanted } = self;
        let tracked: Vec<_> = (0..tensors.len()).filter(|&index| wanted[index]).collect();
        let Some((&first, others)) = tracked.split_first() else { return Ok(output) };
        let backward: Box<Backward> = Box::new(move |inputs, output| op.backward(inputs, &saved, output));
        let op = Arc::new(Recorded { name: O::NAME, views, wanted, backward, waiting: Mutex::default() });
        let node = |index: usize, value: Tensor, rest: Option<Tensor>| {
            let (shape, value) = (value.shape().clone(), Mutex::new(Some(storage::take(value)?)));
            let (input, node) =
                (tensors[index].borrow(), Node { op: op.clone(), index, leads: index == first, value, shape });
            match rest {
                Some(rest) => input.apply_op2(&rest, node),
                None => input.apply_op1(node),
            }
        };
        let link = |rest, &index| node(index, Tensor::zeros(0, DType::F32, output.device())?, rest).map(Some);
        let chain = others.iter().rev().try_fold(None, link)?;
        node(first, output, chain)
    }
}

type Backward = dyn Fn(Inputs, Output) -> Result<Gradients> + Send + Sync;

/// An op whose forward pass has run.
struct Recorded {
    name: &'static str,
    views: Vec<View<'static>>,
    wanted: Vec<bool>,
    backward: Box<Backward>,
    /// Gradients between the leading node, which computes them all, and their own. Threads may share a graph.
    waiting: Mutex<HashMap<(ThreadId, usize), Tensor>>,
}

impl Recorded {
    fn differentiate(&self, output: &Tensor, gradient: &Tensor) -> Result<()> {
        let output = Output { values: &output.into(), gradient: &View::from(gradient).packed()? };
        let gradients = (self.backward)(Inputs { views: &self.views, wanted: &self.wanted }, output)?;
        for (index, (gradient, input)) in gradients.into_iter().zip(&self.views).enumerate() {
            if let Some(gradient) = gradient.filter(|_| self.wanted[index]) {
                let gradient = rows::cast(&gradient, input.dtype())?.reshape(input.dims())?;
                self.waiting.lock().insert((thread::current().id(), index), gradient);
            }
        }
        Ok(())
    }
}

struct Node {
    op: Arc<Recorded>,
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
