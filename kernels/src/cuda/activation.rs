//! Activations and their gradients.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::memory::output_like;
use super::ptx;
use crate::View;
use crate::types::elementwise::Function;

/// The number that `activation.cu` knows a function by, and its factor.
fn code(function: Function) -> (usize, f64) {
    match function {
        Function::Relu6 => (0, 0.0),
        Function::Elu(factor) => (1, factor),
        Function::Gelu => (2, 0.0),
        Function::Silu => (3, 0.0),
        Function::Sigmoid => (4, 0.0),
        Function::Tanh => (5, 0.0),
        Function::Softplus => (6, 0.0),
    }
}

/// The function of `x`, or with the `gradient` after it, the gradient before.
pub(crate) fn apply(x: &View, function: Function, gradient: Option<&View>) -> Result<Tensor> {
    let (out, len, (code, factor)) = (output_like(x)?, x.elem_count(), code(function));
    // SAFETY: the operands are alike.
    unsafe { ptx::activation::activate(Grid::over(len).on(x), x, code, factor, &gradient, len, &out)? };
    Ok(out)
}
