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
        Ok(self.replace(sealed::Fitting(features)))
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
    ///
    /// A module that drops the gradient of tracked features is an error. candle's fused `LayerNorm`, `RmsNorm` and
    /// `softmax_last_dim` do; `candle_nn::ops` has slower forms that do not.
    fn apply(&self, module: &impl Module) -> Result<Self> {
        let output = module.forward(self.features())?;
        if self.features().track_op() && !output.track_op() {
            bail!(
                "apply: the module passes no gradient on. Use one that does, such as `ops::layer_norm_slow` for \
                 candle's fused layer norm, or call `detach` first"
            )
        }
        self.with_features(output)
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
        self.replace(sealed::Fitting(self.features().detach()))
    }

    #[doc(hidden)]
    fn through(&self, stage: Stage) -> Result<Self> {
        self.with_features(fused::run(self.manager(), self.features(), vec![stage], Shortcut::None)?)
    }
}

pub(crate) mod sealed {
    /// Features that are known to fit. Only this crate can make them, so only it can call `replace`.
    pub struct Fitting(pub(crate) candle_core::Tensor);

    pub trait Sealed {
        fn replace(&self, features: Fitting) -> Self;
    }
}

pub(crate) fn check_features(op: &str, features: &Tensor, rows: usize) -> Result<()> {
    let (given, _) = check::matrix(op, "the features", features)?;
    if given != rows {
        bail!("{op}: the features have {given} rows, but the coordinates have {rows}")
    }
    check::float(op, "the features", features)
}
