//! Channel statistics, and the bias, norm, residual and rectifier that follow a product.

use candle_core::{DType, Device, Result, Tensor};

use crate::View;
use crate::check::{self, wide};
use crate::rows::cast;
pub use crate::types::norm::{Epilogue, Norm, Upstream};

/// One value per channel, as a vector in the wide type of `dtype`.
fn per_channel<'a>(name: &str, values: &View<'a>, channels: usize, dtype: DType, device: &Device) -> Result<View<'a>> {
    check::device("norm", name, values, device)?;
    let flat = values.cast(wide(dtype))?.reshape(values.elem_count())?;
    check::shape("norm", name, &flat, &[channels])?;
    Ok(flat)
}

impl Norm<'_> {
    fn checked(&self, channels: usize, dtype: DType, device: &Device) -> Result<Self> {
        let vector = |name, values| per_channel(name, values, channels, dtype, device);
        Ok(Self {
            mean: vector("the mean", &self.mean)?,
            variance: vector("the variance", &self.variance)?,
            eps: self.eps,
            weight: self.weight.as_ref().map(|weight| vector("the weight", weight)).transpose()?,
            bias: self.bias.as_ref().map(|bias| vector("the bias", bias)).transpose()?,
        })
    }
}

impl Epilogue<'_> {
    /// The form that the devices rely on: contiguous, and fitting an output of this size, type and device.
    pub(crate) fn checked(&self, rows: usize, channels: usize, dtype: DType, device: &Device) -> Result<Self> {
        if let Some(residual) = &self.residual {
            check::shape("residual", "the shortcut", residual, &[rows, channels])?;
            check::dtype("residual", "the shortcut", residual, dtype)?;
            check::device("residual", "the shortcut", residual, device)?;
        }
        Ok(Self {
            bias: self.bias.as_ref().map(|bias| per_channel("the bias", bias, channels, dtype, device)).transpose()?,
            norm: self.norm.as_ref().map(|norm| norm.checked(channels, dtype, device)).transpose()?,
            residual: self.residual.as_ref().map(View::packed).transpose()?,
            slope: self.slope,
        })
    }

    /// Applies the epilogue to a matrix, in one pass.
    pub fn apply(&self, x: &View) -> Result<Tensor> {
        let (rows, channels) = check::matrix("norm", "the features", x)?;
        let epilogue = self.checked(rows, channels, x.dtype(), x.device())?;
        on_device!(x.device(), norm::apply(&x.packed()?, &epilogue))
    }
}

impl<'a> Upstream<'a> {
    fn checked(&self, x: &View) -> Result<Self> {
        let alike = |name, values: &View<'a>| check::alike("norm", name, values, x).and_then(|()| values.packed());
        Ok(Self {
            gradient: alike("the gradient", &self.gradient)?,
            rectifier: match &self.rectifier {
                Some((output, slope)) => Some((alike("the output", output)?, *slope)),
                None => None,
            },
        })
    }
}

/// Per channel, the sum of `x`, as `f64`.
pub fn column_sums(x: &View) -> Result<Tensor> {
    check::matrix("norm", "the features", x)?;
    let x = x.packed()?;
    on_device!(x.device(), norm::gradient_sums(&Upstream::plain(x.clone()), &x, None))?.get(0)
}

/// Per channel, the sums of the gradient and of its products with `x - mean`: `f64 [2, channels]`.
pub fn gradient_sums(upstream: &Upstream, x: &View, mean: &View) -> Result<Tensor> {
    let (_, channels) = check::matrix("norm", "the features", x)?;
    let mean = per_channel("the mean", mean, channels, x.dtype(), x.device())?;
    on_device!(x.device(), norm::gradient_sums(&upstream.checked(x)?, &x.packed()?, Some(&mean)))
}

/// The mean and biased variance of each channel, in the wide type of `dtype`; zeros if there are no rows.
///
/// The sums are of distances from the first row, so a mean far from zero costs the variance no digits.
pub fn statistics(x: &View, dtype: DType) -> Result<(Tensor, Tensor)> {
    check::matrix("norm", "the features", x)?;
    on_device!(x.device(), norm::statistics(&x.packed()?, wide(dtype)))
}

/// In place, `running = keep * running + gain * batch`.
pub fn blend(running: &Tensor, keep: f64, batch: &Tensor, gain: f64) -> Result<()> {
    let batch = cast(batch, running.dtype())?;
    check::alike("norm", "the batch statistic", &batch, running)?;
    check::contiguous("norm", "the running statistic", running)?;
    on_device!(running.device(), norm::blend(running, keep, &batch, gain))
}

/// The gradients of a norm's weight and bias, in its wide type, from its [`gradient_sums`].
pub fn parameter_gradients(sums: &Tensor, norm: &Norm) -> Result<(Tensor, Tensor)> {
    let channels = norm.mean.elem_count();
    let sums = checked_sums(sums, channels, sums.device())?;
    let norm = norm.checked(channels, norm.mean.dtype(), sums.device())?;
    on_device!(sums.device(), norm::parameter_gradients(&sums, &norm))
}

/// The gradient of a norm's input `x`.
///
/// If the statistics came from the batch, `batch` holds its [`gradient_sums`] and its number of rows.
pub fn input_gradient(upstream: &Upstream, x: &View, norm: &Norm, batch: Option<(&Tensor, usize)>) -> Result<Tensor> {
    let (_, channels) = check::matrix("norm", "the features", x)?;
    let norm = norm.checked(channels, x.dtype(), x.device())?;
    let sums = batch.map(|(sums, _)| checked_sums(sums, channels, x.device())).transpose()?;
    let count = batch.map_or(1, |(_, count)| count.max(1));
    on_device!(x.device(), norm::input_gradient(&upstream.checked(x)?, &x.packed()?, &norm, sums.as_ref(), count))
}

fn checked_sums(sums: &Tensor, channels: usize, device: &Device) -> Result<Tensor> {
    check::shape("norm", "the sums", sums, &[2, channels])?;
    check::device("norm", "the sums", sums, device)?;
    cast(sums, DType::F64)
}
