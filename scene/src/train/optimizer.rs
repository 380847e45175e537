//! The optimizer that a config names.

use candle_core::backprop::GradStore;
use candle_core::{Result, Var};
use candle_minkowski::nn::{AdamW, AdamWConfig, Sgd, SgdConfig, Weights};
use candle_nn::Optimizer;

use crate::config::{self, Training};

/// candle's `Optimizer` cannot be a trait object, and knows nothing of saved state.
pub enum AnyOptimizer {
    AdamW(AdamW),
    Sgd(Sgd),
}

impl AnyOptimizer {
    pub fn new(variables: Vec<Var>, training: &Training, allow_unused: bool) -> Result<Self> {
        let (rate, decay) = (training.learning_rate, training.weight_decay);
        match training.optimizer {
            config::Optimizer::AdamW => {
                AdamW::new(variables, AdamWConfig::new(rate).weight_decay(decay).allow_unused(allow_unused))
                    .map(Self::AdamW)
            }
            config::Optimizer::Sgd => {
                Sgd::new(variables, SgdConfig::new(rate).momentum(0.9).weight_decay(decay).allow_unused(allow_unused))
                    .map(Self::Sgd)
            }
        }
    }

    pub fn step(&mut self, gradients: &GradStore, rate: f64) -> Result<()> {
        fn step(optimizer: &mut impl Optimizer, gradients: &GradStore, rate: f64) -> Result<()> {
            optimizer.set_learning_rate(rate);
            optimizer.step(gradients)
        }
        match self {
            Self::AdamW(optimizer) => step(optimizer, gradients, rate),
            Self::Sgd(optimizer) => step(optimizer, gradients, rate),
        }
    }

    pub fn state(&self) -> Result<Weights> {
        match self {
            Self::AdamW(optimizer) => optimizer.state(),
            Self::Sgd(optimizer) => optimizer.state(),
        }
    }

    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        match self {
            Self::AdamW(optimizer) => optimizer.load_state(state),
            Self::Sgd(optimizer) => optimizer.load_state(state),
        }
    }
}
