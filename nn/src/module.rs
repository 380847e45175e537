//! The trait of layers and models.

use std::io;

use candle_core::{Error, Result};
use candle_minkowski_sparse_tensor::{Features, Precision, Recycling, SparseTensor};

/// A layer or a model: candle's `ModuleT`, for a [`SparseTensor`] or a
/// [`TensorField`](candle_minkowski_sparse_tensor::TensorField).
///
/// A module of your own needs only `forward_t`. The [`Mode`](candle_minkowski_sparse_tensor::Mode) of its input reaches
/// its layers by itself.
pub trait SparseModule<X = SparseTensor> {
    /// With `train`, batch norms use the batch's statistics, and dropout is on.
    fn forward_t(&self, x: &X, train: bool) -> Result<X>;

    /// Runs the module for inference, also in the middle of its training: it records no graph, and folds each norm into
    /// its convolution.
    fn infer(&self, x: &X) -> Result<X>
    where
        X: Features,
    {
        let (_recycling, mode) = (Recycling::start(), x.mode());
        Ok(self.forward_t(&x.with_mode(mode.clone().record(false)), false)?.detach().with_mode(mode))
    }

    /// Chooses how the module's products multiply where the mode does not. A module may pass it to some layers only.
    ///
    /// By default this is an error, since it cannot reach them.
    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        if precision == Precision::Native {
            return Ok(());
        }
        let message = format!(
            "{} has no `set_precision`; give the precision with its input, as in \
             `x.with_mode(Mode::default().precision(Precision::{precision:?}))`",
            std::any::type_name::<Self>()
        );
        Err(Error::Io(io::Error::new(io::ErrorKind::Unsupported, message)))
    }

    /// Sets the number of training passes so far, from which dropout draws where the mode has no step.
    fn seek(&self, _passes: u64) {}
}

/// Whether this came from the default `set_precision`. The kind is all that an error of candle's lets us match on.
pub(crate) fn lacks_set_precision(error: &Error) -> bool {
    matches!(error, Error::Io(error) if error.kind() == io::ErrorKind::Unsupported)
}

/// `set_precision` for a layer that multiplies no matrices.
macro_rules! no_products {
    () => {
        fn set_precision(&mut self, _: candle_minkowski_sparse_tensor::Precision) -> candle_core::Result<()> {
            Ok(())
        }
    };
}

pub(crate) use no_products;
