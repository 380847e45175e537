//! Passing gradients from one of our ops to the next without candle's help.
//!
//! candle adds each gradient to a fresh tensor of zeros, which in `bf16` would be nearly half of a training step on a
//! CPU. So there an op's node is a *handle* of one element, and its output a second node on top of that. Our ops link to
//! the handle. They post their gradient in its [`Mailbox`] and give candle a 1, so the handle's gradient counts the post.
//! The output's node does the same for candle's own ops.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, ThreadId};

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Tensor, TensorId, bail};
use candle_minkowski_kernels::View;
use candle_minkowski_kernels::elementwise::{Operator, combine};
use parking_lot::Mutex;

use super::value::Value;

/// The relay of each output that is alive. A tensor has no other place for it.
static RELAYS: LazyLock<Mutex<HashMap<TensorId, Relay>>> = LazyLock::new(Mutex::default);

/// What stands for an op's output in the graph.
#[derive(Clone)]
pub(super) struct Relay {
    pub(super) handle: Tensor,
    pub(super) mailbox: Arc<Mailbox>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// The output's id, and its values outside the graph.
    output: OnceLock<(TensorId, Tensor)>,
    /// Threads may share a graph.
    posted: Mutex<HashMap<ThreadId, Vec<Tensor>>>,
}

/// The value of a handle, and the gradient that stands for one post.
pub(super) fn token() -> Result<Tensor> {
    Tensor::new(1f64, &Device::Cpu)
}

impl Relay {
    /// The relay of `tensor`, if it is the output of one of our ops on the CPU.
    pub(super) fn of(tensor: &Tensor) -> Option<Self> {
        RELAYS.lock().get(&tensor.id()).cloned()
    }

    /// `values` as the output that this relay stands for.
    pub(super) fn publish(self, name: &'static str, values: Tensor) -> Result<Tensor> {
        let node = OutputNode { value: Value::new(name, values)?, mailbox: self.mailbox.clone() };
        let output = self.handle.apply_op1(node)?;
        self.mailbox.output.get_or_init(|| (output.id(), output.detach()));
        RELAYS.lock().insert(output.id(), self);
        Ok(output)
    }
}

impl Mailbox {
    /// Keeps a gradient of the output, and returns the one for the handle.
    pub(super) fn post(&self, gradient: Tensor) -> Result<Tensor> {
        self.posted.lock().entry(thread::current().id()).or_default().push(gradient);
        token()
    }

    /// The output and its gradient: the sum of the last `count` posts. Earlier ones are left from a pass that failed.
    pub(super) fn collect(&self, count: &Tensor) -> Result<(&Tensor, Tensor)> {
        let mut posted = self.posted.lock().remove(&thread::current().id()).unwrap_or_default();
        let stale = posted.len().saturating_sub(count.to_scalar::<f64>()? as usize);
        let mut posted = posted.drain(stale..);
        let (Some((_, output)), Some(first)) = (self.output.get(), posted.next()) else {
            bail!("an op's output got no gradient")
        };
        let width = output.dims().last().map_or(1, |&width| width.max(1));
        let rows = |gradient: Tensor| View::from(gradient).packed()?.reshape((output.elem_count() / width, width));
        let add = |sum, next| combine(&rows(sum)?, Operator::Add, &rows(next)?, None)?.reshape(output.shape());
        Ok((output, posted.try_fold(first, add)?))
    }
}

struct OutputNode {
    value: Value,
    mailbox: Arc<Mailbox>,
}

impl CustomOp1 for OutputNode {
    fn name(&self) -> &'static str {
        self.value.name
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.value.on_cpu()
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.mailbox.post(gradient.clone()).map(Some)
    }
}

impl Drop for OutputNode {
    fn drop(&mut self) {
        // Dropping a handle may drop further outputs, so the lock must be free by then.
        let relay = self.mailbox.output.get().and_then(|(id, _)| RELAYS.lock().remove(id));
        drop(relay);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_failed_pass_posted_is_not_counted_and_a_relay_goes_with_its_output() -> Result<()> {
        let values = |value: f32| Tensor::full(value, (2, 3), &Device::Cpu)?.contiguous();
        let (handle, mailbox) = (candle_core::Var::from_tensor(&token()?)?.into_inner(), Arc::<Mailbox>::default());
        let output = Relay { handle, mailbox: mailbox.clone() }.publish("test", values(0.)?)?;
        mailbox.post(values(100.)?)?;
        let count = (mailbox.post(values(1.)?)? + mailbox.post(values(2.)?)?)?;
        assert_eq!(mailbox.collect(&count)?.1.to_vec2::<f32>()?, [[3.; 3]; 2]);
        assert!(mailbox.collect(&count).is_err());

        let id = output.id();
        assert!(Relay::of(&output).is_some());
        drop(output);
        assert!(!RELAYS.lock().contains_key(&id));
        Ok(())
    }
}
