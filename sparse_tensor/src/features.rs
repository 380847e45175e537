//! What sparse tensors and tensor fields have in common.

use candle_core::{DType, Module, Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapManager, KernelMap};
use candle_minkowski_kernels::{check, elementwise, rows};

use crate::Filter;
use crate::autograd::attach;
use crate::fused::{self, Shortcut, Stage};

/// Rows of features with somewhere to be: a [`SparseTensor`](crate::SparseTensor) or a
/// [`TensorField`](crate::TensorField). Every method keeps the rows and their order.
pub trait Features: Sized + Clone + sealed::Sealed {
    /// The `[rows, channels]` features.
    fn features(&self) -> &Tensor;

    /// The manager of the coordinates.
    fn manager(&self) -> &CoordinateMapManager;

    /// The same rows with other features, which may differ in channels and type.
    fn with_features(&self, features: Tensor) -> Result<Self> {
        check_features("with_features", &features, self.rows())?;
        check::device("with_features", "the features", &features, self.features().device())?;
        Ok(self.replace(features))
    }

    /// The number of rows.
    fn rows(&self) -> usize {
        self.features().dims()[0]
    }

    /// The number of channels.
    fn channels(&self) -> usize {
        self.features().dims()[1]
    }

    /// Applies a candle module, or a closure on tensors, to the features.
    fn apply(&self, module: &impl Module) -> Result<Self> {
        self.with_features(module.forward(self.features())?)
    }

    /// Multiplies each row by the filter's `[in, out]` kernel and adds its bias.
    fn linear(&self, filter: &Filter) -> Result<Self> {
        let map = KernelMap::identity(self.manager(), self.rows(), self.features().device());
        self.through(Stage::product(map, filter))
    }

    /// `max(x, 0)`.
    fn relu(&self) -> Result<Self> {
        self.leaky_relu(0.0)
    }

    /// `x` above zero and `slope * x` below it. The slope must not be negative.
    fn leaky_relu(&self, slope: f64) -> Result<Self> {
        self.through(Stage::default().rectified(Some(slope)))
    }

    /// Zeroes each element with this probability and scales up the rest. A seed picks the same elements on every device.
    fn dropout(&self, probability: f64, seed: u64) -> Result<Self> {
        if !(0.0..=1.0).contains(&probability) {
            bail!("dropout: the probability must be from 0 to 1, not {probability}")
        }
        let drop = move |x: &Tensor| elementwise::dropout(x, probability, seed);
        let x = self.features();
        self.with_features(attach("dropout", &[x], drop(x)?, move |saved| Ok(vec![Some(drop(saved.gradient)?)]))?)
    }

    /// The features in another float type.
    fn to_dtype(&self, dtype: DType) -> Result<Self> {
        let x = self.features();
        if x.dtype() == dtype {
            return Ok(self.clone());
        }
        self.with_features(attach("to_dtype", &[x], rows::cast(x, dtype)?, |saved| {
            Ok(vec![Some(saved.gradient.clone())])
        })?)
    }

    /// The same values outside the autograd graph.
    fn detach(&self) -> Self {
        self.replace(self.features().detach())
    }

    #[doc(hidden)]
    fn through(&self, stage: Stage) -> Result<Self> {
        self.with_features(fused::run(self.manager(), self.features(), vec![stage], Shortcut::None)?)
    }
}

pub(crate) mod sealed {
    pub trait Sealed {
        /// Swaps in features that are known to fit.
        fn replace(&self, features: candle_core::Tensor) -> Self;
    }
}

pub(crate) fn check_features(op: &str, features: &Tensor, rows: usize) -> Result<()> {
    let (given, _) = check::matrix(op, "the features", features)?;
    if given != rows {
        bail!("{op}: the features have {given} rows, but the coordinates have {rows}")
    }
    check::float(op, "the features", features)
}
