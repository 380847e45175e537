//! Activations and their gradients.

use candle_core::{Result, Tensor};

use super::launch::{Grid, Module, output_like, typed};
use crate::View;
use crate::types::elementwise::Function;

const ACTIVATION: Module = module!("activation");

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
    let (out, len, name, (code, factor)) =
        (output_like(x)?, x.elem_count(), typed("activate", x.dtype()), code(function));
    // SAFETY: the operands are alike.
    unsafe { ACTIVATION.launch(&name, x.device(), Grid::over(len), &[x, &code, &factor, &gradient, &len, &out])? };
    Ok(out)
}
