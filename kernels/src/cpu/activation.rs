//! Activations and their gradients.

use candle_core::{Result, Tensor};

use super::float::{Float, Real};
use super::gelu;
use super::memory::{fill_elements, read, read_some, tensor};
use crate::View;
use crate::types::elementwise::Function;

/// Above this, softplus is its argument.
const SOFTPLUS_LINEAR: f64 = 20.0;

/// The function of `x`, or with the `gradient` after it, the gradient before.
pub(crate) fn apply(x: &View, function: Function, gradient: Option<&View>) -> Result<Tensor> {
    with_float!(x.dtype(), T => {
        let (values, gradient) = (&*read::<T>(x)?, read_some::<T>(gradient)?);
        if function == Function::Gelu {
            return tensor(gelu::apply(values, gradient.as_deref())?, x.shape());
        }
        let results = fill_elements(values.len(), |range, out: &mut [T]| {
            for (at, out) in range.zip(out) {
                *out = Float::narrow(match &gradient {
                    None => value_of(function, Float::widen(values[at])),
                    Some(gradient) => gradient_of(function, Float::widen(values[at]), Float::widen(gradient[at])),
                });
            }
        })?;
        tensor(results, x.shape())
    })
}

fn sigmoid<R: Real>(x: R) -> R {
    R::one() / (R::one() + (R::zero() - x).exp())
}

#[inline(always)]
fn value_of<R: Real>(function: Function, x: R) -> R {
    match function {
        Function::Relu6 if x < R::zero() => R::zero(),
        Function::Relu6 if x > R::from_f64(6.0) => R::from_f64(6.0),
        Function::Relu6 => x,
        Function::Elu(_) if x > R::zero() => x,
        Function::Elu(factor) => R::from_f64(factor) * x.exp_m1(),
        Function::Gelu => unreachable!("it has loops of its own"),
        Function::Silu => x * sigmoid(x),
        Function::Sigmoid => sigmoid(x),
        Function::Tanh => x.tanh(),
        Function::Softplus if x > R::from_f64(SOFTPLUS_LINEAR) => x,
        Function::Softplus => x.exp().ln_1p(),
    }
}

#[inline(always)]
fn gradient_of<R: Real>(function: Function, x: R, upstream: R) -> R {
    let with = |value: R, slope: &dyn Fn(R) -> R| upstream * slope(value);
    match function {
        Function::Relu6 if x <= R::zero() || x >= R::from_f64(6.0) => R::zero(),
        Function::Relu6 => upstream,
        Function::Elu(_) if x > R::zero() => upstream,
        Function::Elu(factor) => upstream * R::from_f64(factor) * x.exp(),
        Function::Gelu => unreachable!("it has loops of its own"),
        Function::Silu => with(sigmoid(x), &|gate| gate * (R::one() + x * (R::one() - gate))),
        Function::Sigmoid => with(sigmoid(x), &|y| y * (R::one() - y)),
        Function::Tanh => with(x.tanh(), &|y| R::one() - y * y),
        Function::Softplus if x > R::from_f64(SOFTPLUS_LINEAR) => upstream,
        Function::Softplus => upstream * sigmoid(x),
    }
}
