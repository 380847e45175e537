//! One op for a chain of convolutions, batch norms and rectifiers with a shortcut: a single layer, or a whole block.
//!
//! candle keeps the output of every node, and adds each gradient to a fresh tensor of zeros. One node per block avoids
//! both: inference folds everything into the convolutions' epilogues, and training keeps only each norm's input.

mod backward;
mod forward;

use candle_core::{Result, Tensor, bail};
use candle_minkowski_coordinate_map::{AllReduce, CoordinateMapManager, KernelMap};
use candle_minkowski_kernels::norm::Norm;

use self::forward::Kept;
use crate::Filter;
use crate::autograd::attach;

/// A product, a batch norm and a rectifier, each optional.
#[derive(Clone, Default)]
pub struct Stage {
    product: Option<(KernelMap, Filter)>,
    norm: Option<BatchNorm>,
    slope: Option<f64>,
    repeated: bool,
}

/// The tensors of a batch norm, and how to use them.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// The running statistics and the affine parameters.
    pub running: Norm,
    /// Set in training, where the statistics come from the batch.
    pub update: Option<Update>,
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
    /// The chain's input through a stage with a norm.
    Projected(Box<Stage>),
    /// Another tensor.
    Given(Tensor),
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

    /// Adds a rectifier with this slope below zero.
    pub fn rectified(self, slope: Option<f64>) -> Self {
        Self { slope, ..self }
    }

    /// Marks a product as so cheap that the backward pass had better repeat it than keep its result. This has no effect
    /// on a stage that another follows.
    pub fn repeated(self, repeated: bool) -> Self {
        Self { repeated, ..self }
    }

    /// The kernel, its bias, and the norm's weight and bias: those that exist, in that order.
    fn parameters(&self) -> impl Iterator<Item = &Tensor> {
        let filter = self.product.iter().flat_map(|(_, filter)| std::iter::once(&filter.kernel).chain(&filter.bias));
        filter.chain(self.norm.iter().flat_map(|norm| norm.running.weight.iter().chain(&norm.running.bias)))
    }

    fn lean(&self, kept: Option<Kept>) -> Option<Kept> {
        kept.map(|kept| Kept { input: kept.input.filter(|_| !self.repeated), ..kept })
    }

    fn name(&self) -> &str {
        match (&self.product, &self.norm) {
            (Some((_, filter)), _) => &filter.name,
            (None, Some(_)) => "batch_norm",
            (None, None) => "activation",
        }
    }
}

/// Runs `stages` on `x`. All but the last need a norm, from whose input the backward pass recomputes their output.
pub fn run(manager: &CoordinateMapManager, x: &Tensor, stages: Vec<Stage>, shortcut: Shortcut) -> Result<Tensor> {
    let Some((last, inner)) = stages.split_last() else { bail!("a fused op needs a stage") };
    let (projection, given) = match &shortcut {
        Shortcut::Projected(stage) => (Some(&**stage), None),
        Shortcut::Given(tensor) => (None, Some(tensor)),
        Shortcut::None | Shortcut::Input => (None, None),
    };
    if inner.iter().chain(projection).any(|stage| stage.norm.is_none()) {
        bail!("only the last stage of a fused op can do without a norm")
    }
    if let Some(slope) =
        stages.iter().filter_map(|stage| stage.slope).find(|slope| !(0.0..f64::INFINITY).contains(slope))
    {
        bail!("leaky_relu: the slope must be finite and not negative, not {slope}")
    }
    let parameters = stages.iter().chain(projection).flat_map(Stage::parameters);
    let inputs: Vec<_> = std::iter::once(x).chain(parameters).chain(given).cloned().collect();
    let tracked = inputs.iter().any(Tensor::track_op);

    let (mut kept, mut flowing) = (Vec::new(), x.detach());
    for stage in inner {
        let (output, state) = forward::run(manager, stage, &flowing, None, tracked)?;
        flowing = output;
        kept.push(state);
    }
    let (residual, projected) = match projection {
        Some(stage) => {
            forward::run(manager, stage, x, None, tracked).map(|(output, state)| (Some(output), stage.lean(state)))?
        }
        None => (matches!(shortcut, Shortcut::Input).then_some(x).or(given).cloned(), None),
    };
    let (output, state) = forward::run(manager, last, &flowing, residual, tracked)?;
    kept.push(last.lean(state));

    let chain = backward::Chain { manager: manager.clone(), stages, kept, shortcut, projected };
    attach("conv", &inputs.iter().collect::<Vec<_>>(), output, move |saved| chain.gradients(&saved))
}

/// Sums `f64` values, and a count, over all processes.
pub(crate) fn sum_over(replicas: Option<&dyn AllReduce>, sums: Tensor, count: usize) -> Result<(Tensor, usize)> {
    let Some(replicas) = replicas else { return Ok((sums, count)) };
    let mut values = sums.flatten_all()?.to_vec1::<f64>()?;
    values.push(count as f64);
    replicas.sum(&mut values)?;
    let count = values.pop().unwrap_or_default() as usize;
    Ok((Tensor::from_vec(values, sums.shape(), sums.device())?, count))
}

/// Puts the name of the layer in front of an error.
fn in_layer<R>(stage: &Stage, result: Result<R>) -> Result<R> {
    result.map_err(|error| match &stage.product {
        Some((_, filter)) if &*filter.name != "conv" => candle_core::Error::msg(format!("{}: {error}", filter.name)),
        _ => error,
    })
}
