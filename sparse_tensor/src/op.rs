//! What an op is, apart from any autograd.

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::View;

/// A forward and a backward pass on borrowed inputs. [`autograd`](crate::autograd) makes a candle op of any.
pub(crate) trait Op: Send + Sync + 'static {
    const NAME: &'static str;

    /// What the backward pass needs besides the inputs.
    type Saved: Send + Sync + 'static;

    /// The output, in memory that nothing else shares.
    fn forward(&self, inputs: Inputs) -> Result<(Tensor, Self::Saved)>;

    /// A gradient for each input that is wanted, with as many elements as that input, in any float type.
    fn backward(&self, inputs: Inputs, saved: &Self::Saved, output: Output) -> Result<Gradients>;
}

/// One per input, in their order.
pub(crate) type Gradients = Vec<Option<Tensor>>;

/// The operands of an op, the same in both passes.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) views: &'a [View<'a>],
    /// Which of them need a gradient.
    pub(crate) wanted: &'a [bool],
}

/// An op's output, as its backward pass gets it.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    /// Read only by an op that ends in a rectifier.
    pub(crate) values: &'a View<'a>,
    pub(crate) gradient: &'a View<'a>,
}

impl Inputs<'_> {
    /// The gradient of input `index`, computed only if it is needed.
    pub(crate) fn if_wanted(self, index: usize, gradient: impl FnOnce() -> Result<Tensor>) -> Result<Option<Tensor>> {
        self.wanted[index].then(gradient).transpose()
    }
}

impl<'a> std::ops::Index<usize> for Inputs<'a> {
    type Output = View<'a>;

    fn index(&self, index: usize) -> &View<'a> {
        &self.views[index]
    }
}
