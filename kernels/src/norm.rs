//! Channel statistics, and the bias, norm, residual and rectifier that follow a product.

use candle_core::{DType, Device, Result, Tensor};

use crate::View;
use crate::check::{self, wide};
use crate::rows::cast;
pub use crate::types::norm::{Epilogue, Fused, Norm, NormGradients, Running, Upstream};

/// One value per channel, as a vector in the wide type of `dtype`.
pub(crate) fn per_channel<'a>(
    name: &str,
    values: &View<'a>,
    channels: usize,
    dtype: DType,
    device: &Device,
) -> Result<View<'a>> {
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
            activation: self.activation,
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

/// The gradients of a norm's parameters, and the sums that its [`input_gradient`] needs.
pub fn gradients(upstream: &Upstream, x: &View, norm: &Norm) -> Result<NormGradients> {
    let (_, channels) = check::matrix("norm", "the features", x)?;
    let norm = norm.checked(channels, x.dtype(), x.device())?;
    on_device!(x.device(), norm::gradients(&upstream.checked(x)?, &x.packed()?, &norm))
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

impl Running {
    /// The [`statistics`] of `x`, which these [`follow`](Self::follow).
    pub fn track(&self, x: &View) -> Result<(Tensor, Tensor)> {
        #[cfg(feature = "cuda")]
        if x.device().is_cuda() && self.fits(x)? {
            return crate::cuda::norm::tracked_statistics(&x.packed()?, wide(x.dtype()), Some(self));
        }
        let (mean, variance) = statistics(x, x.dtype())?;
        self.follow(&mean, &variance, x.dim(0)?)?;
        Ok((mean, variance))
    }

    /// Moves towards the statistics of a batch of so many rows.
    pub fn follow(&self, mean: &Tensor, variance: &Tensor, rows: usize) -> Result<()> {
        // No rows say nothing about the mean, and one nothing about the variance.
        if rows > 0 {
            blend(&self.mean, 1.0 - self.momentum, mean, self.momentum)?;
        }
        if rows > 1 {
            blend(&self.variance, 1.0 - self.momentum, variance, self.momentum * rows as f64 / (rows - 1) as f64)?;
        }
        blend(&self.steps, 1.0, &Tensor::ones((), DType::I64, self.steps.device())?, 1.0)
    }

    /// Whether the kernel that finds the statistics of `x` can move these too.
    #[cfg(feature = "cuda")]
    fn fits(&self, x: &View) -> Result<bool> {
        let (_, channels) = check::matrix("norm", "the features", x)?;
        let fits = |tensor: &Tensor, dims: &[usize], dtype| {
            tensor.dims() == dims && tensor.dtype() == dtype && tensor.is_contiguous()
        };
        let vectors_fit =
            [&self.mean, &self.variance].into_iter().all(|vector| fits(vector, &[channels], wide(x.dtype())));
        Ok(channels > 0 && vectors_fit && fits(&self.steps, &[], DType::I64))
    }
}

/// The gradient of a norm's input `x`.
///
/// If the statistics came from the batch, `batch` holds the sums of its [`gradients`] and its number of rows.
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
