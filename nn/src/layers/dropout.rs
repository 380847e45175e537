//! Dropout.

use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::Result;
use candle_minkowski_sparse_tensor::Features;

use crate::SparseModule;
use crate::module::no_products;
use crate::parameters::derive_seed;

/// Dropout whose masks follow from a seed and the [step](candle_minkowski_sparse_tensor::Mode::step), on every device.
///
/// Where the mode has no step, the layer counts its own training passes.
#[derive(Debug)]
pub struct Dropout {
    probability: f64,
    seed: u64,
    passes: AtomicU64,
}

impl Dropout {
    /// Zeroes this share of the elements in training. Give each layer its own seed.
    pub fn new(probability: f64, seed: u64) -> Self {
        Self { probability, seed, passes: AtomicU64::new(0) }
    }

    /// [`SparseModule::seek`], whichever kind of tensor the layer is used on.
    pub fn seek(&self, passes: u64) {
        self.passes.store(passes, Ordering::Relaxed);
    }
}

impl<X: Features> SparseModule<X> for Dropout {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        if !train {
            return Ok(x.clone());
        }
        let (step, draws) =
            x.mode().draw(self.seed).unwrap_or_else(|| (self.passes.fetch_add(1, Ordering::Relaxed), 0));
        let seed = derive_seed(self.seed, &step.to_le_bytes());
        x.dropout(self.probability, if draws == 0 { seed } else { derive_seed(seed, &draws.to_le_bytes()) })
    }

    no_products!();

    fn seek(&self, passes: u64) {
        Self::seek(self, passes);
    }
}
