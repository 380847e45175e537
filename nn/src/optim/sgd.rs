//! Stochastic gradient descent.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var, bail};
use candle_minkowski_kernels::optim::{self, SgdStep};
use candle_minkowski_sparse_tensor::backward;
use candle_nn::Optimizer;

use super::all_usable;
use super::slots::{GroupConfig, Slots};
use crate::Weights;

/// The settings of [`Sgd`].
#[derive(Clone, Copy, Debug)]
pub struct SgdConfig {
    learning_rate: f64,
    momentum: f64,
    weight_decay: f64,
    allow_unused: bool,
}

impl SgdConfig {
    /// No momentum and no weight decay.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, momentum: 0.0, weight_decay: 0.0, allow_unused: false }
    }

    /// The decay of the velocity.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// The share of a parameter that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Whether a step may leave out a variable that got no gradient. By default that is an error, which names it.
    pub fn allow_unused(self, allow_unused: bool) -> Self {
        Self { allow_unused, ..self }
    }

    fn checked(self) -> Result<Self> {
        if !all_usable(&[self.learning_rate, self.momentum, self.weight_decay]) {
            bail!("Sgd: the learning rate and the other settings must be finite and not negative: {self:?}")
        }
        Ok(self)
    }
}

/// Stochastic gradient descent with momentum, as in PyTorch. It keeps an `f32` value of each half-precision variable.
///
/// ```
/// # use candle_core::{Device, Var};
/// # use candle_minkowski_nn::{Sgd, SgdConfig};
/// # use candle_nn::Optimizer;
/// let x = Var::new(&[5f32], &Device::Cpu)?;
/// Sgd::new(vec![x.clone()], SgdConfig::new(0.25))?.backward_step(&x.sqr()?)?;
/// assert_eq!(x.to_vec1::<f32>()?, [2.5]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Sgd {
    config: SgdConfig,
    slots: Slots,
}

impl Optimizer for Sgd {
    type Config = SgdConfig;

    fn new(variables: Vec<Var>, config: SgdConfig) -> Result<Self> {
        Ok(Self {
            config: config.checked()?,
            slots: Slots::new(variables, if config.momentum > 0.0 { &["momentum_buffer"] } else { &[] })?,
        })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let SgdConfig { learning_rate: rate, momentum, weight_decay, allow_unused } = self.config.checked()?;
        let numbers = |_, group: GroupConfig| SgdStep {
            rate: rate * group.rate_factor,
            momentum,
            weight_decay: group.weight_decay.unwrap_or(weight_decay),
        };
        self.slots.step(gradients, allow_unused, numbers, optim::sgd)
    }

    fn backward_step(&mut self, loss: &Tensor) -> Result<()> {
        self.step(&backward(loss)?)
    }

    fn learning_rate(&self) -> f64 {
        self.config.learning_rate
    }

    /// A rate that is negative or not finite makes the next step an error.
    fn set_learning_rate(&mut self, rate: f64) {
        self.config.learning_rate = rate;
    }
}

impl Sgd {
    /// Gives some of its variables their own rate or weight decay. That is a setting, and no part of the state.
    pub fn set_group(&mut self, variables: &[Var], group: GroupConfig) -> Result<()> {
        self.slots.set_group(variables, group)
    }

    /// Sets the momentum, for a schedule that [cycles it](crate::Schedule::momentum). It must have been made with one.
    pub fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        if self.config.momentum == 0.0 || momentum <= 0.0 {
            bail!("Sgd: a momentum cannot be turned on or off, but went from {} to {momentum}", self.config.momentum)
        }
        self.config.momentum = momentum;
        Ok(())
    }

    /// A copy of the velocities and step counts, named by each variable's position.
    pub fn state(&self) -> Result<Weights> {
        self.slots.state()
    }

    /// Continues from the [`state`](Self::state) of an optimizer over the same variables in the same order.
    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        self.slots.load(state)
    }
}
