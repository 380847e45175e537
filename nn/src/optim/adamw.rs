//! Adam with decoupled weight decay.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var, bail};
use candle_minkowski_kernels::optim::{self, AdamStep};
use candle_minkowski_sparse_tensor::backward;
use candle_nn::Optimizer;

use super::all_usable;
use super::slots::{GroupConfig, Slots};
use crate::Weights;

/// The settings of [`AdamW`]; the defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct AdamWConfig {
    learning_rate: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    allow_unused: bool,
}

impl AdamWConfig {
    /// The defaults at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01, allow_unused: false }
    }

    /// The decay of the mean and of the mean square of the gradient; 0.9 and 0.999 by default.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Added to the root mean square; 1e-8 by default.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The share of a parameter that a step takes away, per unit of learning rate; 0.01 by default.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Whether a step may leave out a variable that got no gradient. By default that is an error, which names it.
    pub fn allow_unused(self, allow_unused: bool) -> Self {
        Self { allow_unused, ..self }
    }

    fn checked(self) -> Result<Self> {
        let Self { learning_rate, betas, eps, weight_decay, .. } = self;
        if !(all_usable(&[learning_rate, eps, weight_decay]) && betas.iter().all(|beta| (0.0..1.0).contains(beta))) {
            bail!(
                "AdamW: the betas must be from 0 to below 1, and the learning rate and the rest finite and not negative: {self:?}"
            )
        }
        Ok(self)
    }
}

/// Adam with decoupled weight decay. It keeps an `f32` value of each half-precision variable, so that small steps add up.
///
/// ```
/// # use candle_core::{Device, Var};
/// # use candle_minkowski_nn::{AdamW, AdamWConfig};
/// # use candle_nn::Optimizer;
/// let x = Var::new(&[5f32], &Device::Cpu)?;
/// let mut adam = AdamW::new(vec![x.clone()], AdamWConfig::new(0.5).weight_decay(0.0))?;
/// adam.backward_step(&x.sqr()?)?;
/// assert!((x.to_vec1::<f32>()?[0] - 4.5).abs() < 1e-6);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
pub struct AdamW {
    config: AdamWConfig,
    slots: Slots,
}

impl Optimizer for AdamW {
    type Config = AdamWConfig;

    fn new(variables: Vec<Var>, config: AdamWConfig) -> Result<Self> {
        Ok(Self { config: config.checked()?, slots: Slots::new(variables, &["exp_avg", "exp_avg_sq"])? })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let AdamWConfig { learning_rate, betas, eps, weight_decay, allow_unused } = self.config.checked()?;
        let numbers = |step, group: GroupConfig| {
            let learning_rate = learning_rate * group.rate_factor;
            let [first, second] = betas.map(|beta| 1.0 - beta.powf(step as f64));
            AdamStep {
                keep: 1.0 - learning_rate * group.weight_decay.unwrap_or(weight_decay),
                rate: learning_rate / first,
                betas,
                second_scale: 1.0 / second,
                eps,
            }
        };
        self.slots.step(gradients, allow_unused, numbers, optim::adamw)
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

impl AdamW {
    /// Gives some of its variables their own rate or weight decay. That is a setting, and no part of the state.
    pub fn set_group(&mut self, variables: &[Var], group: GroupConfig) -> Result<()> {
        self.slots.set_group(variables, group)
    }

    /// Sets the first beta, for a schedule that [cycles it](crate::Schedule::momentum).
    pub fn set_momentum(&mut self, beta: f64) {
        self.config.betas[0] = beta;
    }

    /// A copy of the moments and step counts, named by each variable's position.
    pub fn state(&self) -> Result<Weights> {
        self.slots.state()
    }

    /// Continues from the [`state`](Self::state) of an optimizer over the same variables in the same order.
    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        self.slots.load(state)
    }
}
