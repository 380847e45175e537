//! Changing gradients between the backward pass and the step.

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, Var, bail};
use candle_minkowski_kernels::{View, norm, rows};

/// Scales the gradients of `variables` so that their joint length is at most `limit`, as PyTorch's `clip_grad_norm_`
/// does, and returns the length before. A length that is not finite is returned too, and changes nothing.
///
/// To accumulate gradients over several batches first, join their stores with `GradStore::extend`.
///
/// ```
/// # use candle_core::{Device, Var};
/// # use candle_minkowski_nn::clip_gradient_norm;
/// let x = Var::new(&[1.5f32, 2.0], &Device::Cpu)?;
/// let mut gradients = x.sqr()?.backward()?;
/// assert_eq!(clip_gradient_norm(&mut gradients, &[x.clone()], 1.0)?, 5.0);
/// assert!((gradients.get(&x).unwrap().to_vec1::<f32>()?[0] - 0.6).abs() < 1e-6);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn clip_gradient_norm(gradients: &mut GradStore, variables: &[Var], limit: f64) -> Result<f64> {
    if limit.is_nan() || limit <= 0.0 {
        bail!("clip_gradient_norm: the limit must be positive, not {limit}")
    }
    let own = |variable: &Var| Some((variable.id(), gradients.get(variable)?.detach()));
    let own: Vec<_> = variables.iter().filter_map(own).filter(|(_, gradient)| gradient.elem_count() > 0).collect();
    let squares = own.iter().map(|(_, gradient)| sum_of_squares(gradient)).collect::<Result<Vec<_>>>()?;
    let length = squares.iter().map(Tensor::to_scalar::<f64>).sum::<Result<f64>>()?.sqrt();
    let factor = limit / (length + 1e-6);
    if length.is_finite() && factor < 1.0 {
        for (id, gradient) in own {
            gradients.insert_id(id, (gradient * factor)?);
        }
    }
    Ok(length)
}

/// In `f64`, and with the same bits on any number of threads.
fn sum_of_squares(tensor: &Tensor) -> Result<Tensor> {
    let width = tensor.dims().last().copied().unwrap_or(1);
    let rows = View::from(rows::packed(tensor)?).reshape((tensor.elem_count() / width, width))?;
    let (mean, variance) = norm::statistics(&rows, DType::F64)?;
    (mean.sqr()? + variance)?.sum_all()? * rows.dim(0)? as f64
}
