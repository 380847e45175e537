//! Batch normalisation.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_sparse_tensor::fused::{self, Shortcut, Stage, Statistics, Update};
use candle_minkowski_sparse_tensor::{Features, SparseTensor};
use candle_nn::VarBuilder;
use candle_nn::init::{ONE, ZERO};

use super::per_channel;
use crate::module::no_products;
use crate::names::Name;
use crate::role::Role;
use crate::{Activation, SparseModule};

/// The settings of a [`BatchNorm`]; the defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct BatchNormConfig {
    eps: f64,
    momentum: f64,
    affine: bool,
}

impl Default for BatchNormConfig {
    fn default() -> Self {
        Self { eps: 1e-5, momentum: 0.1, affine: true }
    }
}

impl BatchNormConfig {
    /// Added to the variance; 1e-5 by default.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The share of each batch in the running statistics; 0.1 by default.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether there are a weight and a bias, as by default.
    pub fn affine(self, affine: bool) -> Self {
        Self { affine, ..self }
    }
}

/// Normalises each channel over all rows of all batch items.
///
/// Training changes `running_mean`, `running_var` and `num_batches_tracked` in place, if they are variables and the
/// model is not frozen. A batch of one row leaves the variance alone. Gradients also pass through the norm when it is
/// not training.
///
/// ```
/// # use candle_core::{DType, Device, Tensor};
/// # use candle_minkowski_nn::*;
/// # use candle_minkowski_sparse_tensor::*;
/// let x = SparseTensor::new(Tensor::new(&[[1f32], [3.]], &Device::Cpu)?, &Tensor::new(&[[0, 4], [0, 5]], &Device::Cpu)?)?;
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let norm = BatchNorm::new(1, BatchNormConfig::default().momentum(0.5), vb)?;
/// assert!(norm.forward_t(&x, true)?.features().sum_all()?.abs()?.to_scalar::<f32>()? < 1e-6);
/// assert_eq!(norm.running_mean().to_vec1::<f32>()?, [1.]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// As it is in training.
    norm: fused::BatchNorm,
    /// Tells an optimizer over a whole `VarMap` that the statistics need no gradient.
    _names: [Option<Arc<Name>>; 2],
}

impl BatchNorm {
    /// `MinkowskiBatchNorm`, with its tensors under `bn`.
    pub fn new(channels: usize, config: BatchNormConfig, vb: VarBuilder) -> Result<Self> {
        Self::torch(channels, config, vb.pp("bn"))
    }

    /// The same layer under the names of `torch.nn.BatchNorm1d`, which spconv models use.
    pub fn torch(channels: usize, config: BatchNormConfig, vb: VarBuilder) -> Result<Self> {
        let BatchNormConfig { eps, momentum, affine } = config;
        if !(eps > 0.0 && eps.is_finite() && (0.0..=1.0).contains(&momentum)) {
            bail!("batch_norm: eps must be positive and the momentum from 0 to 1, not {eps} and {momentum}")
        }
        let vector = |name, init| per_channel(channels, name, init, &vb);
        let (mean, variance) = (vector("running_mean", ZERO)?, vector("running_var", ONE)?);
        let affine = affine.then(|| Result::Ok((vector("weight", ONE)?, vector("bias", ZERO)?))).transpose()?;
        let steps = vb.get_with_hints_dtype((), "num_batches_tracked", ZERO, DType::I64)?.detach();
        let statistics = match mean.is_variable() && variance.is_variable() && !Role::Twin.is_that_of(&vb) {
            _ if Role::Frozen.is_that_of(&vb) => Statistics::Running,
            true => Statistics::Tracked(Update { momentum, steps }),
            false => Statistics::Batch,
        };
        let name = |tensor: &Tensor, name| tensor.is_variable().then(|| Name::give(tensor, &vb.pp(name).prefix()));
        Ok(Self {
            _names: [name(&mean, "running_mean"), name(&variance, "running_var")],
            norm: fused::BatchNorm { mean: mean.detach(), variance: variance.detach(), eps, affine, statistics },
        })
    }

    /// `activation(norm(x) + residual)` in one pass, for a residual on the same map.
    pub fn forward_residual(
        &self,
        x: &SparseTensor,
        residual: &SparseTensor,
        activation: Activation,
        train: bool,
    ) -> Result<SparseTensor> {
        if !x.has_rows_of(residual)? {
            bail!("batch_norm: the residual is on the map {:?}, not on {:?}", residual.key(), x.key())
        }
        let (fused, rest) = if activation == Activation::Gelu { (None, activation) } else { activation.split() };
        let (stage, shortcut) =
            (self.after(Stage::default(), train).activated(fused), Shortcut::Given(residual.features().clone()));
        rest.forward(&x.with_features(fused::run(x, &[stage], &shortcut)?)?)
    }

    /// The running mean.
    pub fn running_mean(&self) -> &Tensor {
        &self.norm.mean
    }

    /// The running, unbiased variance.
    pub fn running_var(&self) -> &Tensor {
        &self.norm.variance
    }

    /// The norm and an activation after a `stage`, in one op where that can be.
    pub(crate) fn finishing<X: Features>(&self, x: &X, stage: Stage, activation: Activation, train: bool) -> Result<X> {
        let (fused, rest) = activation.split();
        rest.forward(&x.through(self.after(stage, train).activated(fused))?)
    }

    pub(crate) fn after(&self, stage: Stage, train: bool) -> Stage {
        let norm = self.norm.clone();
        stage.normalized(if train { norm } else { fused::BatchNorm { statistics: Statistics::Running, ..norm } })
    }
}

impl<X: Features> SparseModule<X> for BatchNorm {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        x.through(self.after(Stage::default(), train))
    }

    no_products!();
}
