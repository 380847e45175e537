//! Dropout.

use candle_core::Result;
use candle_minkowski_sparse_tensor::Features;

use crate::SparseModule;
use crate::draws::Draws;
use crate::module::no_products;

/// Dropout whose masks follow from a seed and the [step](candle_minkowski_sparse_tensor::Mode::step), on every device.
///
/// Where the mode has no step, the layer counts its own training passes.
#[derive(Debug)]
pub struct Dropout {
    probability: f64,
    of_rows: bool,
    draws: Draws,
}

impl Dropout {
    /// Zeroes this share of the elements in training. Give each layer its own seed.
    pub fn new(probability: f64, seed: u64) -> Self {
        Self { probability, of_rows: false, draws: Draws::new(seed) }
    }

    /// Drop path, for the end of a residual branch: zeroes whole rows.
    pub fn path(probability: f64, seed: u64) -> Self {
        Self { of_rows: true, ..Self::new(probability, seed) }
    }

    /// [`SparseModule::seek`], whichever kind of tensor the layer is used on.
    pub fn seek(&self, passes: u64) {
        self.draws.seek(passes);
    }
}

impl<X: Features> SparseModule<X> for Dropout {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        let drop = if self.of_rows { X::drop_path } else { X::dropout };
        if train { drop(x, self.probability, self.draws.next(&x.mode())) } else { Ok(x.clone()) }
    }

    no_products!();

    fn seek(&self, passes: u64) {
        Self::seek(self, passes);
    }
}
