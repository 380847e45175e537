//! The optimizer and the schedule that a config names.

use candle_core::backprop::GradStore;
use candle_minkowski::nn::{AdamW, AdamWConfig, GroupConfig, Parameters, Schedule, Sgd, SgdConfig, Weights};
use candle_nn::Optimizer;

use super::parts::Parts;
use crate::config;
use crate::{Config, Result};

pub struct Scheduled {
    optimizer: AnyOptimizer,
    schedule: Schedule,
}

/// candle's `Optimizer` cannot be a trait object, and knows nothing of saved state.
enum AnyOptimizer {
    AdamW(AdamW),
    Sgd(Sgd),
}

macro_rules! with_optimizer {
    ($any:expr, $optimizer:ident => $body:expr) => {
        match $any {
            AnyOptimizer::AdamW($optimizer) => $body,
            AnyOptimizer::Sgd($optimizer) => $body,
        }
    };
}

impl Scheduled {
    pub fn new(parameters: &Parameters, config: &Config, allow_unused: bool) -> Result<Self> {
        let (training, named, variables) = (&config.training, parameters.named_trainable(), parameters.trainable());
        let (rate, decay, steps) = (training.learning_rate, training.weight_decay, training.steps);
        let mut optimizer = match training.optimizer {
            config::Optimizer::AdamW => AnyOptimizer::AdamW(AdamW::new(
                variables,
                AdamWConfig::new(rate).weight_decay(decay).allow_unused(allow_unused),
            )?),
            config::Optimizer::Sgd => {
                let settings = SgdConfig::new(rate).momentum(0.9).weight_decay(decay).allow_unused(allow_unused);
                AnyOptimizer::Sgd(Sgd::new(variables, settings)?)
            }
        };
        let mut groups = Vec::new();
        for group in &training.groups {
            let parts = Parts::new(&group.parts, config)?;
            parts.check("training.groups", named.keys().map(String::as_str))?;
            groups.push((parts, group));
        }
        for (name, variable) in named {
            let own = || groups.iter().rev().filter(|(parts, _)| parts.contain(&name)).map(|(_, group)| group);
            let settings = GroupConfig::default()
                .rate_factor(own().find_map(|group| group.rate_factor).unwrap_or(1.0))
                .weight_decay(own().find_map(|group| group.weight_decay).unwrap_or(decay));
            with_optimizer!(&mut optimizer, optimizer => optimizer.set_group(&[variable], settings))?;
        }
        let schedule = match training.schedule {
            config::Schedule::Cosine => Schedule::cosine(rate, steps).warmup((training.warmup * steps as f64) as usize),
            config::Schedule::OneCycle => Schedule::one_cycle(rate, steps, training.warmup),
        };
        Ok(Self { optimizer, schedule })
    }

    /// Takes the step that follows `done` earlier ones, and returns its rate.
    pub fn step(&mut self, gradients: &GradStore, done: usize) -> Result<f64> {
        match (self.schedule.momentum(done), &mut self.optimizer) {
            (Some(momentum), AnyOptimizer::AdamW(optimizer)) => optimizer.set_momentum(momentum),
            (Some(momentum), AnyOptimizer::Sgd(optimizer)) => optimizer.set_momentum(momentum)?,
            (None, _) => {}
        }
        let rate = self.schedule.rate(done);
        with_optimizer!(&mut self.optimizer, optimizer => {
            optimizer.set_learning_rate(rate);
            optimizer.step(gradients)?;
        });
        Ok(rate)
    }

    pub fn state(&self) -> Result<Weights> {
        Ok(with_optimizer!(&self.optimizer, optimizer => optimizer.state()?))
    }

    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        Ok(with_optimizer!(&mut self.optimizer, optimizer => optimizer.load_state(state))?)
    }
}
