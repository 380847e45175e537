//! A chain as the layers describe it.

use candle_core::Tensor;
use candle_minkowski_coordinate_map::KernelMap;

use super::Fused;
use crate::Filter;

/// A product, a batch norm and an activation, each optional.
#[derive(Clone, Default)]
pub struct Stage {
    pub(super) product: Option<(KernelMap, Filter)>,
    pub(super) norm: Option<BatchNorm>,
    pub(super) activation: Option<Fused>,
    pub(super) repeated: bool,
}

/// The tensors of a batch norm, and how to use them.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// The running mean.
    pub mean: Tensor,
    /// The running variance.
    pub variance: Tensor,
    /// Added to the variance.
    pub eps: f64,
    /// The weight and the bias.
    pub affine: Option<(Tensor, Tensor)>,
    /// What it normalises by.
    pub statistics: Statistics,
}

/// Which statistics a batch norm uses.
#[derive(Clone, Debug)]
pub enum Statistics {
    /// The running ones.
    Running,
    /// Those of the batch, leaving the running ones alone.
    Batch,
    /// Those of the batch, which also move the running ones.
    Tracked(Update),
}

/// How a training step changes a batch norm's running statistics, in place.
#[derive(Clone, Debug)]
pub struct Update {
    /// The share of the batch's statistics.
    pub momentum: f64,
    /// An `i64` scalar that counts the steps.
    pub steps: Tensor,
}

/// What is added to the last stage before its rectifier.
pub enum Shortcut {
    /// Nothing.
    None,
    /// The chain's input.
    Input,
    /// The chain's input through a stage with a norm and no rectifier.
    Projected(Box<Stage>),
    /// Another tensor.
    Given(Tensor),
}

impl Shortcut {
    pub(super) fn projection(&self) -> Option<&Stage> {
        if let Self::Projected(stage) = self { Some(stage) } else { None }
    }
}

impl Stage {
    /// A convolution over `map`.
    pub fn product(map: KernelMap, filter: &Filter) -> Self {
        Self { product: Some((map, filter.clone())), ..Self::default() }
    }

    /// Adds a batch norm.
    pub fn normalized(self, norm: BatchNorm) -> Self {
        Self { norm: Some(norm), ..self }
    }

    /// Adds an activation. A GELU needs a norm before it, and a chain of this stage alone.
    pub fn activated(self, activation: Option<Fused>) -> Self {
        Self { activation, ..self }
    }

    /// Marks a product as so cheap that the backward pass had better repeat it than keep its result. This has no effect
    /// on a stage that another follows.
    pub fn repeated(self, repeated: bool) -> Self {
        Self { repeated, ..self }
    }
}
