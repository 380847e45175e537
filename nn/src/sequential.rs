//! Modules in a row.

use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::Result;
use candle_minkowski_sparse_tensor::{Features, Mode, Precision, Recycling, SparseTensor};

use crate::SparseModule;
use crate::module::lacks_set_precision;

/// Modules that run one after the other.
///
/// Its `set_precision` and `seek` also reach the layers of a module that has neither, by way of the [`Mode`].
///
/// ```
/// # use candle_core::{DType, Device};
/// # use candle_minkowski_coordinate_map::Window;
/// # use candle_minkowski_nn::{Activation, Conv, Parameters, Sequential};
/// let vb = Parameters::new(0).builder(DType::F32, &Device::Cpu);
/// let net: Sequential = Sequential::new().then(Conv::new(3, 16, Window::cube([3; 3]), vb.pp(0))?).then(Activation::Relu);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub struct Sequential<X = SparseTensor> {
    members: Vec<Member<X>>,
    passes: AtomicU64,
}

struct Member<X> {
    module: Box<dyn SparseModule<X> + Send + Sync>,
    /// What the module could not be set to.
    precision: Option<Precision>,
}

impl<X> Default for Sequential<X> {
    fn default() -> Self {
        Self { members: Vec::new(), passes: AtomicU64::new(0) }
    }
}

impl<X> Sequential<X> {
    /// No modules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a module.
    pub fn then(mut self, module: impl SparseModule<X> + Send + Sync + 'static) -> Self {
        self.members.push(Member { module: Box::new(module), precision: None });
        self
    }
}

impl<X: Features> Sequential<X> {
    /// Takes its input, so that inference frees it after the first module.
    pub(crate) fn consume(&self, x: X, train: bool) -> Result<X> {
        let _recycling = Recycling::start();
        self.members.iter().try_fold(x, |x, Member { module, precision }| match *precision {
            Some(precision) => with_fallback(&x, Mode::default().precision(precision), |x| module.forward_t(&x, train)),
            None => module.forward_t(&x, train),
        })
    }
}

/// Runs `pass` with `fallback` for what the mode of `x` leaves unset, and keeps that from the modules that follow.
fn with_fallback<X: Features>(x: &X, fallback: Mode, pass: impl FnOnce(X) -> Result<X>) -> Result<X> {
    Ok(pass(x.with_mode(x.mode().or(fallback)))?.with_mode(x.mode()))
}

impl<X: Features> SparseModule<X> for Sequential<X> {
    fn forward_t(&self, x: &X, train: bool) -> Result<X> {
        if !train {
            return self.consume(x.clone(), train);
        }
        with_fallback(x, Mode::default().step(self.passes.fetch_add(1, Ordering::Relaxed)), |x| self.consume(x, train))
    }

    fn set_precision(&mut self, precision: Precision) -> Result<()> {
        for member in &mut self.members {
            member.precision = match member.module.set_precision(precision) {
                Err(error) if lacks_set_precision(&error) => Some(precision),
                outcome => outcome.map(|()| None)?,
            };
        }
        Ok(())
    }

    fn seek(&self, passes: u64) {
        self.passes.store(passes, Ordering::Relaxed);
        self.members.iter().for_each(|member| member.module.seek(passes));
    }
}

impl<X> std::fmt::Debug for Sequential<X> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sequential({} modules)", self.members.len())
    }
}
