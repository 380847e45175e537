//! Fading a neighbour out as it nears the radius.

use std::fmt;
use std::sync::Arc;

use candle_core::{Module, Result, Tensor};

/// A neighbour's importance as a function of `t`, its distance over that of a point on the radius.
///
/// With the L2 metric both distances are squared.
#[derive(Clone)]
#[non_exhaustive]
pub enum WindowFunction {
    /// `clamp((1 - t)³, 0, 1)`, the smoothing kernel of particle fluids.
    Poly6,
    /// `1 - t`.
    Ramp,
    /// Any function of the vector of all `t`. It cannot have parameters to learn.
    Custom(Arc<dyn Module + Send + Sync>),
}

impl WindowFunction {
    /// A window from a closure on tensors.
    pub fn custom(window: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(window))
    }
}

impl Module for WindowFunction {
    fn forward(&self, t: &Tensor) -> Result<Tensor> {
        match self {
            // candle launches an empty grid for an empty tensor on a GPU.
            _ if t.elem_count() == 0 => Ok(t.clone()),
            Self::Poly6 => {
                let ramp = Self::Ramp.forward(t)?;
                (ramp.sqr()? * ramp)?.clamp(0.0, 1.0)
            }
            Self::Ramp => t.affine(-1.0, 1.0),
            Self::Custom(window) => window.forward(t),
        }
    }
}

impl fmt::Debug for WindowFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Poly6 => "Poly6",
            Self::Ramp => "Ramp",
            Self::Custom(_) => "Custom",
        })
    }
}
