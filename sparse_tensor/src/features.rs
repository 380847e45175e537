//! What sparse tensors and tensor fields have in common.

use std::sync::Arc;

use candle_core::{DType, Module, Result, Tensor, bail};
use candle_minkowski_coordinate_map::{CoordinateMapManager, KernelMap};
use candle_minkowski_kernels::check;
use candle_minkowski_kernels::elementwise::Function;

use self::sealed::Parts;
use crate::autograd::apply;
use crate::fused::{self, Fused, Shortcut, Stage, Step};
use crate::ops::elementwise::{Activate, Cast, Dropout};
use crate::{Filter, Mode};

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
        Ok(self.replace(Parts::new(features, self.manager())))
    }

    /// How ops on these features run.
    fn mode(&self) -> Mode {
        Mode::of(self.manager())
    }

    /// The same rows and features in another mode, which ops pass on to their results.
    fn with_mode(&self, mode: Mode) -> Self {
        self.replace(Parts::new(self.features().clone(), &self.manager().held_by(Arc::new(mode))))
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
        self.through(Stage::default().activated(Some(Fused::Rectifier(slope))))
    }

    /// Zeroes each element with this probability and scales up the rest. A seed picks the same elements on every device.
    fn dropout(&self, probability: f64, seed: u64) -> Result<Self> {
        if !(0.0..=1.0).contains(&probability) {
            bail!("dropout: the probability must be from 0 to 1, not {probability}")
        }
        self.with_features(apply(Dropout { probability, seed }, &[self.features()])?)
    }

    /// Like [`dropout`](Self::dropout), for whole rows.
    fn drop_path(&self, probability: f64, seed: u64) -> Result<Self> {
        self.with_features(fused::branch(self, &[Step::DropRows { probability, seed }], None)?)
    }

    /// Normalises each row by its own mean and biased variance, then applies a weight and a bias per channel.
    fn layer_norm(&self, weight: &Tensor, bias: &Tensor, eps: f64) -> Result<Self> {
        let step = Step::LayerNorm { weight: weight.clone(), bias: bias.clone(), eps };
        self.with_features(fused::branch(self, &[step], None)?)
    }

    /// The features in another float type.
    fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.features().dtype() == dtype {
            return Ok(self.clone());
        }
        self.with_features(apply(Cast(dtype), &[self.features()])?)
    }

    /// The same values outside the autograd graph.
    fn detach(&self) -> Self {
        self.replace(Parts::new(self.features().detach(), self.manager()))
    }

    #[doc(hidden)]
    fn through(&self, stage: Stage) -> Result<Self> {
        self.with_features(fused::run(self, &[stage], &Shortcut::None)?)
    }

    #[doc(hidden)]
    fn activate(&self, function: Function) -> Result<Self> {
        self.with_features(apply(Activate(function), &[self.features()])?)
    }
}

pub(crate) mod sealed {
    use std::sync::Arc;

    use candle_core::Tensor;
    use candle_minkowski_coordinate_map::CoordinateMapManager;

    use crate::Mode;

    /// Features that are known to fit, and the handle that carries their mode. Only this crate can make them, so only
    /// it can call `replace`.
    #[derive(Clone)]
    pub struct Parts {
        pub(crate) features: Tensor,
        pub(crate) manager: CoordinateMapManager,
    }

    impl Parts {
        /// In a mode that does not record, the features leave the graph here, whatever computed them.
        pub(crate) fn new(features: Tensor, manager: &CoordinateMapManager) -> Self {
            match manager.holder::<Mode>() {
                Some(mode) if mode.records() => Self { features, manager: manager.clone() },
                Some(_) => Self { features: features.detach(), manager: manager.clone() },
                None => Self { features, manager: manager.held_by(Arc::new(Mode::default())) },
            }
        }
    }

    pub trait Sealed {
        fn replace(&self, parts: Parts) -> Self;
    }
}

pub(crate) fn check_features(op: &str, features: &Tensor, rows: usize) -> Result<()> {
    let (given, _) = check::matrix(op, "the features", features)?;
    if given != rows {
        bail!("{op}: the features have {given} rows, but the coordinates have {rows}")
    }
    check::float(op, "the features", features)
}
