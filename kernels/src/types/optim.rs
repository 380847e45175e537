//! The numbers of an optimizer step.

use candle_core::Tensor;

/// One parameter's share of a step.
pub struct Update<S> {
    /// Changed in place.
    pub parameter: Tensor,
    /// Like the parameter.
    pub gradient: Tensor,
    /// AdamW's two moments, or SGD's velocity if it has one. Changed in place.
    pub state: Vec<Tensor>,
    /// Its numbers.
    pub step: S,
}

/// The numbers of one AdamW step.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The factor on the parameter: one minus learning rate times weight decay.
    pub keep: f64,
    /// The learning rate over the first moment's bias correction.
    pub rate: f64,
    /// The decay of the first and of the second moment.
    pub betas: [f64; 2],
    /// One over the second moment's bias correction.
    pub second_scale: f64,
    /// Keeps the divisor above zero.
    pub eps: f64,
}

/// The numbers of one SGD step.
#[derive(Clone, Copy, Debug)]
pub struct SgdStep {
    /// The learning rate.
    pub rate: f64,
    /// The decay of the velocity.
    pub momentum: f64,
    /// The share of the parameter that is added to its gradient.
    pub weight_decay: f64,
}
