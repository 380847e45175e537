//! Makes an [`Op`] a node of candle's graph.
//!
//! A candle custom op takes at most three tensors and computes on raw storage, once per device. Here the op runs on
//! views, and its result is wrapped afterwards, for any number of inputs: the node holds its first tracked input and a
//! chain of empty nodes, each of which hands one more input its gradient.

mod direct;
mod relay;
mod value;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use candle_core::{CpuStorage, CudaStorage, CustomOp1, CustomOp2, DType, Layout, Result, Shape, Tensor, bail};
use candle_minkowski_kernels::{Recycling, View, rows};
use parking_lot::Mutex;

pub use self::direct::backward;
use self::relay::{Mailbox, Relay};
use self::value::Value;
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
        // Counting the posts of a GPU's op would wait for the device.
        let mailbox = output.device().is_cpu().then(Arc::<Mailbox>::default);
        let op = Arc::new(Recorded { views, wanted, backward, mailbox: mailbox.clone(), waiting: Mutex::default() });
        let node = |index: usize, value: Tensor, rest: Option<Tensor>| {
            let (input, relay) = (tensors[index].borrow(), Relay::of(tensors[index].borrow()));
            let (handle, posts_to) = relay.map(|relay| (relay.handle, relay.mailbox)).unzip();
            let (input, value) = (handle.as_ref().unwrap_or(input), Value::new(O::NAME, value)?);
            let node = Node { op: op.clone(), index, leads: index == first, posts_to, value };
            match rest {
                // candle comes to a left operand last. So it adds up all weights' gradients in one run, and its threads,
                // which spin for a while after each addition, do not hold up our kernels.
                Some(rest) => rest.apply_op2(input, node),
                None => input.apply_op1(node),
            }
        };
        let link = |rest, &index| node(index, Tensor::zeros(0, DType::F32, output.device())?, rest).map(Some);
        let chain = others.iter().rev().try_fold(None, link)?;
        match mailbox {
            Some(mailbox) => Relay { handle: node(first, relay::token()?, chain)?, mailbox }.publish(O::NAME, output),
            None => node(first, output, chain),
        }
    }
}

type Backward = dyn Fn(Inputs, Output) -> Result<Gradients> + Send + Sync;

/// An op whose forward pass has run.
struct Recorded {
    views: Vec<View<'static>>,
    wanted: Vec<bool>,
    backward: Box<Backward>,
    /// Where the output's gradient arrives, if the leading node is a handle.
    mailbox: Option<Arc<Mailbox>>,
    /// Gradients between the leading node, which computes them all, and their own. Threads may share a graph.
    waiting: Mutex<HashMap<(ThreadId, usize), Tensor>>,
}

impl Recorded {
    fn differentiate(&self, output: &Tensor, gradient: &Tensor) -> Result<()> {
        let _recycling = Recycling::start();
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
    /// That of the input, if the node holds its handle.
    posts_to: Option<Arc<Mailbox>>,
    value: Value,
}

impl Node {
    fn input_gradient(&self, input: &Tensor, own: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        if self.leads {
            let (output, gradient) = match &self.op.mailbox {
                Some(mailbox) => mailbox.collect(gradient)?,
                None => (own, gradient.clone()),
            };
            self.op.differentiate(output, &gradient)?;
        }
        let Some(gradient) = self.op.waiting.lock().remove(&(thread::current().id(), self.index)) else {
            bail!("{}: argument {} has no gradient", self.value.name, self.index)
        };
        match &self.posts_to {
            Some(mailbox) => mailbox.post(gradient).map(Some),
            None => direct::offer(own, input, gradient),
        }
    }
}

impl CustomOp1 for Node {
    fn name(&self) -> &'static str {
        self.value.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.value.on_cpu()
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.value.on_cuda()
    }

    fn bwd(&self, input: &Tensor, output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.input_gradient(input, output, gradient)
    }
}

impl CustomOp2 for Node {
    fn name(&self) -> &'static str {
        self.value.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.value.on_cpu()
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.value.on_cuda()
    }

    fn bwd(
        &self,
        rest: &Tensor,
        input: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        Ok((Some(rest.detach()), self.input_gradient(input, output, gradient)?))
    }
}
