//! Functions of single elements.

/// An operator between two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
}

/// An activation, with PyTorch's value and slope at its corners and at the ends of the range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// `x` clamped to `0..=6`.
    Relu6,
    /// `x` above zero, and this factor times `exp(x) - 1` below.
    Elu(f64),
    /// The exact GELU.
    Gelu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `log(1 + exp(x))`, or `x` above 20.
    Softplus,
}
