//! What follows a product, and the gradient that comes back through it.

use candle_core::Tensor;

use super::view::View;

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with one value of each per channel.
#[derive(Clone, Debug)]
pub struct Norm<'a> {
    /// Subtracted first.
    pub mean: View<'a>,
    /// The biased variance.
    pub variance: View<'a>,
    /// Keeps the divisor above zero.
    pub eps: f64,
    /// 1 if absent.
    pub weight: Option<View<'a>>,
    /// 0 if absent.
    pub bias: Option<View<'a>>,
}

/// What happens to a value before it is stored, in the order of the fields.
#[derive(Clone, Debug, Default)]
pub struct Epilogue<'a> {
    /// Added per channel.
    pub bias: Option<View<'a>>,
    /// Applied per channel.
    pub norm: Option<Norm<'a>>,
    /// Added per element.
    pub residual: Option<View<'a>>,
    /// Applied per element.
    pub activation: Option<Fused>,
}

/// An activation that an [`Epilogue`] can have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fused {
    /// With this factor for values below zero: 0 makes a ReLU.
    Rectifier(f64),
    /// The exact GELU. On a GPU it is a pass of its own.
    Gelu,
}

impl Fused {
    /// That of a rectifier.
    pub fn slope(self) -> Option<f64> {
        if let Self::Rectifier(slope) = self { Some(slope) } else { None }
    }
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and the biased variance of each row.
#[derive(Clone, Debug)]
pub struct LayerNorm<'a> {
    /// One value per channel.
    pub weight: View<'a>,
    /// Likewise.
    pub bias: View<'a>,
    /// Keeps the divisor above zero.
    pub eps: f64,
}

/// A gradient that has still to pass back through a rectifier.
#[derive(Clone, Debug)]
pub struct Upstream<'a> {
    /// The gradient after the rectifier.
    pub gradient: View<'a>,
    /// The rectifier's output and its slope below zero.
    pub rectifier: Option<(View<'a>, f64)>,
}

impl<'a> Upstream<'a> {
    /// A gradient with no rectifier in its way.
    pub fn plain(gradient: View<'a>) -> Self {
        Self { gradient, rectifier: None }
    }
}

/// A batch norm's statistics over the batches so far, which a training step changes in place.
#[derive(Clone, Debug)]
pub struct Running {
    /// One value per channel.
    pub mean: Tensor,
    /// The unbiased variance.
    pub variance: Tensor,
    /// An `i64` scalar that counts the steps.
    pub steps: Tensor,
    /// The share of each batch's statistics.
    pub momentum: f64,
}

/// What the backward pass of a norm adds up over its rows.
pub struct NormGradients {
    /// Per channel, the sums of the gradient and of its products with `x - mean`: `f64 [2, channels]`.
    pub sums: Tensor,
    /// The gradient of the weight, in the wide type.
    pub weight: Tensor,
    /// That of the bias.
    pub bias: Tensor,
}
