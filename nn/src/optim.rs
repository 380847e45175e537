//! Optimizers that update each parameter in one pass, and whose state can be saved.

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_minkowski_kernels::check::wide;
use candle_minkowski_kernels::optim::{self, AdamStep, SgdStep};
use candle_minkowski_kernels::rows;
use candle_nn::Optimizer;

use crate::Weights;

/// The settings of [`AdamW`]; the defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct AdamWConfig {
    learning_rate: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
}

impl AdamWConfig {
    /// The defaults at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01 }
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
}

/// Adam with decoupled weight decay. Its state is `f32` for half-precision parameters.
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
        let AdamWConfig { learning_rate, betas, eps, weight_decay } = config;
        if !(all_usable(&[learning_rate, eps, weight_decay]) && betas.iter().all(|beta| (0.0..1.0).contains(beta))) {
            bail!("AdamW: the betas must be from 0 to below 1, and the rest finite and not negative: {config:?}")
        }
        Ok(Self { config, slots: Slots::new(variables, &["exp_avg", "exp_avg_sq"])? })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let AdamWConfig { learning_rate, betas, eps, weight_decay } = self.config;
        self.slots.step(gradients, |slot, gradient| {
            let [first, second] = betas.map(|beta| 1.0 - beta.powf(slot.steps as f64));
            let step = AdamStep {
                keep: 1.0 - learning_rate * weight_decay,
                rate: learning_rate / first,
                betas,
                second_scale: 1.0 / second,
                eps,
            };
            optim::adamw(&slot.variable, gradient, [&slot.state[0], &slot.state[1]], step)
        })
    }

    fn learning_rate(&self) -> f64 {
        self.config.learning_rate
    }

    fn set_learning_rate(&mut self, rate: f64) {
        self.config.learning_rate = rate;
    }
}

impl AdamW {
    /// A copy of the moments and step counts, named by each variable's position.
    pub fn state(&self) -> Result<Weights> {
        self.slots.state()
    }

    /// Continues from the [`state`](Self::state) of an optimizer over the same variables in the same order.
    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        self.slots.load(state)
    }
}

/// The settings of [`Sgd`].
#[derive(Clone, Copy, Debug)]
pub struct SgdConfig {
    learning_rate: f64,
    momentum: f64,
    weight_decay: f64,
}

impl SgdConfig {
    /// No momentum and no weight decay.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, momentum: 0.0, weight_decay: 0.0 }
    }

    /// The decay of the velocity.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// The share of a parameter that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

/// Stochastic gradient descent with momentum, as in PyTorch.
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
        if !all_usable(&[config.learning_rate, config.momentum, config.weight_decay]) {
            bail!("Sgd: the settings must be finite and not negative: {config:?}")
        }
        Ok(Self {
            config,
            slots: Slots::new(variables, if config.momentum > 0.0 { &["momentum_buffer"] } else { &[] })?,
        })
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let SgdConfig { learning_rate: rate, momentum, weight_decay } = self.config;
        let step = SgdStep { rate, momentum, weight_decay };
        self.slots.step(gradients, |slot, gradient| optim::sgd(&slot.variable, gradient, slot.state.first(), step))
    }

    fn learning_rate(&self) -> f64 {
        self.config.learning_rate
    }

    fn set_learning_rate(&mut self, rate: f64) {
        self.config.learning_rate = rate;
    }
}

impl Sgd {
    /// A copy of the velocities and step counts, named by each variable's position.
    pub fn state(&self) -> Result<Weights> {
        self.slots.state()
    }

    /// Continues from the [`state`](Self::state) of an optimizer over the same variables in the same order.
    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        self.slots.load(state)
    }
}

fn all_usable(settings: &[f64]) -> bool {
    settings.iter().all(|value| (0.0..f64::INFINITY).contains(value))
}

/// The float variables of an optimizer, each with its state.
#[derive(Debug)]
struct Slots {
    names: &'static [&'static str],
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    variable: Var,
    state: Vec<Tensor>,
    /// The steps in which the variable had a gradient.
    steps: i64,
}

impl Slots {
    fn new(variables: Vec<Var>, names: &'static [&'static str]) -> Result<Self> {
        let slot = |variable: Var| {
            let state =
                names.iter().map(|_| Tensor::zeros(variable.shape(), wide(variable.dtype()), variable.device()));
            Ok(Slot { state: state.collect::<Result<_>>()?, variable, steps: 0 })
        };
        let slots = variables.into_iter().filter(|variable| variable.dtype().is_float()).map(slot);
        Ok(Self { names, slots: slots.collect::<Result<_>>()? })
    }

    fn step(&mut self, gradients: &GradStore, update: impl Fn(&Slot, &Tensor) -> Result<()>) -> Result<()> {
        if self.slots.iter().all(|slot| gradients.get(&slot.variable).is_none()) {
            bail!(
                "none of the optimizer's {} variables has a gradient: build the model from `Parameters::builder`, and \
                 before the optimizer",
                self.slots.len()
            )
        }
        for slot in &mut self.slots {
            if let Some(gradient) = gradients.get(&slot.variable) {
                slot.steps += 1;
                update(slot, gradient)?;
            }
        }
        Ok(())
    }

    fn tensors(&self) -> impl Iterator<Item = (String, &Tensor)> {
        let slots = self.slots.iter().enumerate();
        slots.flat_map(|(at, slot)| self.names.iter().map(move |name| format!("{at}.{name}")).zip(&slot.state))
    }

    fn state(&self) -> Result<Weights> {
        let mut state =
            self.tensors().map(|(name, tensor)| Ok((name, rows::copy(tensor)?))).collect::<Result<Weights>>()?;
        state.insert("steps", Tensor::from_iter(self.slots.iter().map(|slot| slot.steps), &Device::Cpu)?);
        Ok(state)
    }

    fn load(&mut self, state: &Weights) -> Result<()> {
        let (own, steps_shape) = (self.tensors().collect::<Vec<_>>(), self.slots.len().into());
        state.check_against(
            own.iter().map(|(name, tensor)| (name.as_str(), tensor.shape())).chain([("steps", &steps_shape)]),
        )?;
        let steps = state.copy_of("steps", DType::I64, &Device::Cpu)?.to_vec1::<i64>()?;
        if let Some(wrong) = steps.iter().find(|steps| !(0..i64::MAX / 2).contains(steps)) {
            bail!("the optimizer's state claims {wrong} steps")
        }
        let loaded = own.iter().map(|(name, tensor)| state.copy_of(name, tensor.dtype(), tensor.device()));
        let mut loaded = loaded.collect::<Result<Vec<_>>>()?.into_iter();
        for (slot, steps) in self.slots.iter_mut().zip(steps) {
            (slot.state, slot.steps) = (loaded.by_ref().take(self.names.len()).collect(), steps);
        }
        Ok(())
    }
}
