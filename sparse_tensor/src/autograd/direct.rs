//! A backward pass in which our ops hand each variable its gradient, where candle would add it to fresh zeros.

use std::cell::RefCell;
use std::collections::HashSet;

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};
use candle_minkowski_kernels::Recycling;

struct Pass {
    /// A pass that starts within this one, from another graph, keeps its gradients.
    nodes: HashSet<TensorId>,
    gradients: GradStore,
}

thread_local! {
    static PASS: RefCell<Option<Pass>> = const { RefCell::new(None) };
}

/// Puts the enclosing pass back, also after a panic.
struct Outer(Option<Pass>);

impl Drop for Outer {
    fn drop(&mut self) {
        PASS.set(self.0.take());
    }
}

/// The gradients of `loss.backward()`, with two passes less over each variable of a sparse op.
///
/// The optimizers' `backward_step` calls it.
///
/// ```
/// # use candle_core::{Device, Tensor, Var};
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[3f32]], &Device::Cpu)?, &Tensor::new(&[[0, 4]], &Device::Cpu)?)?;
/// let weight = Var::new(&[[2f32]], &Device::Cpu)?.into_inner();
/// let filter = Filter::new(weight.clone(), None)?;
/// let loss = (x.linear(&filter)?.linear(&filter)?.features() + &weight)?;
/// assert_eq!(backward(&loss)?.get(&weight).unwrap().to_vec2::<f32>()?, [[2. * 3. * 2. + 1.]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn backward(loss: &Tensor) -> Result<GradStore> {
    let nodes = loss.sorted_nodes().into_iter().map(Tensor::id).collect();
    let _outer = Outer(PASS.replace(Some(Pass { nodes, gradients: GradStore::default() })));
    let _recycling = Recycling::start();
    let mut gradients = loss.backward()?;
    gradients.extend(PASS.take().map(|pass| pass.gradients).unwrap_or_default())?;
    Ok(gradients)
}

/// Keeps the gradient that `node` has for its `input` if that is a variable of the pass, and otherwise returns it.
pub(super) fn offer(node: &Tensor, input: &Tensor, gradient: Tensor) -> Result<Option<Tensor>> {
    PASS.with_borrow_mut(|pass| {
        let Some(pass) = pass.as_mut().filter(|pass| input.is_variable() && pass.nodes.contains(&node.id())) else {
            return Ok(Some(gradient));
        };
        let sum = pass.gradients.remove(input).map_or(Ok(gradient.clone()), |earlier| earlier + gradient)?;
        pass.gradients.insert(input, sum);
        Ok(None)
    })
}
