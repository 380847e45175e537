//! The trait of layers and models.

use candle_core::Result;
use candle_minkowski_sparse_tensor::{Precision, SparseTensor};

/// A layer or a model: candle's `ModuleT`, for a [`SparseTensor`] or a
/// [`TensorField`](candle_minkowski_sparse_tensor::TensorField).
pub trait SparseModule<X = SparseTensor> {
    /// With `train`, batch norms use and track the batch's statistics, and dropout is on.
    fn forward_t(&self, x: &X, train: bool) -> Result<X>;

    /// Chooses how the module's convolutions multiply. A model passes it on to its layers; by default nothing changes.
    fn set_precision(&mut self, _precision: Precision) -> Result<()> {
        Ok(())
    }

    /// Continues as if `passes` training passes had run, so that a resumed run drops out what an unbroken one would.
    /// A model passes it on to its [`Dropout`](crate::Dropout) layers.
    fn seek(&self, _passes: u64) {}
}

/// Modules that run one after the other.
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::{Activation, Conv, Parameters, Sequential};
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let net: Sequential = Sequential::new().then(Conv::new(3, 16, Window::cube([3; 3]), vb.pp(0))?).then(Activation::Relu);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub struct Sequential<X = SparseTensor>(Vec<Box<dyn SparseModule<X> + Send + Sync>>);

impl<X> Default for Sequential<X> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<X> Sequential<X> {
    /// No modules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a module.
    pub fn then(mut self, module: impl SparseModule<X> + Send + Sync + 'static) -> Self {
        self.0.push(Box::new(module));
        self
    }

    /// Takes its input, so that inference frees it after the first module.
    pub(crate) fn consume(&self, x: X, train: bool) -> Result<X> {
        self.0.iter().try_fold(x, |x, module| module.forward_t(&x, train))
    }
}

impl<X: Clone> SparseModule<X> for Sequential<X> {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        self.consume(x.clone(), train)
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.0.iter_mut().try_for_each(|module| module.set_precision(precision))
    }

    fn seek(&self, passes: u64) {
        self.0.iter().for_each(|module| module.seek(passes));
    }
}

impl<X> std::fmt::Debug for Sequential<X> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sequential({} modules)", self.0.len())
    }
}
