//! A layer's randomness in training.

use std::sync::atomic::{AtomicU64, Ordering};

use candle_minkowski_sparse_tensor::Mode;

use crate::parameters::derive_seed;

/// Seeds that follow from a layer's own and the [step](Mode::step), or without one from its number of passes.
#[derive(Debug)]
pub(crate) struct Draws {
    seed: u64,
    passes: AtomicU64,
}

impl Draws {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, passes: AtomicU64::new(0) }
    }

    pub(crate) fn seek(&self, passes: u64) {
        self.passes.store(passes, Ordering::Relaxed);
    }

    pub(crate) fn next(&self, mode: &Mode) -> u64 {
        let (step, draws) = mode.draw(self.seed).unwrap_or_else(|| (self.passes.fetch_add(1, Ordering::Relaxed), 0));
        let seed = derive_seed(self.seed, &step.to_le_bytes());
        if draws == 0 { seed } else { derive_seed(seed, &draws.to_le_bytes()) }
    }
}
