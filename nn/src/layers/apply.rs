//! candle's modules as layers.

use std::any::Any;

use candle_core::{ModuleT, Result, Tensor};
use candle_minkowski_sparse_tensor::Features;

use crate::SparseModule;
use crate::module::no_products;

/// Any candle module, applied to the features as by [`Features::apply`].
///
/// A `candle_nn::BatchNorm` whose weight is frozen keeps its running statistics, as ours does. One that has no weight,
/// or that is hidden inside another module, moves them with `train` on.
#[derive(Clone, Debug)]
pub struct Apply<M>(pub M);

impl<X: Features, M: ModuleT + 'static> SparseModule<X> for Apply<M> {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        let frozen =
            |norm: &&candle_nn::BatchNorm| norm.weight_and_bias().is_some_and(|(weight, _)| !weight.track_op());
        match (&self.0 as &dyn Any).downcast_ref().filter(frozen).filter(|_| train) {
            Some(norm) => x.apply(&|features: &Tensor| with_spare_statistics(norm)?.forward_t(features, true)),
            None => x.apply(&|features: &Tensor| self.0.forward_t(features, train)),
        }
    }

    no_products!();
}

/// The same norm, with copies of its statistics to write to.
fn with_spare_statistics(norm: &candle_nn::BatchNorm) -> Result<candle_nn::BatchNorm> {
    let (mean, variance) = (norm.running_mean().detach(), norm.running_var().detach());
    match norm.weight_and_bias() {
        Some((weight, bias)) => {
            candle_nn::BatchNorm::new(mean.elem_count(), mean, variance, weight.clone(), bias.clone(), norm.eps())
        }
        None => candle_nn::BatchNorm::new_no_bias(mean.elem_count(), mean, variance, norm.eps()),
    }
}
