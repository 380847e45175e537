//! Channel statistics, and the bias, norm, residual and rectifier that follow a product.

use candle_core::{DType, Device, Result, Tensor};

use crate::check::{self, wide};
use crate::rows::{cast, packed};

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with one value of each per channel.
#[derive(Clone, Debug)]
pub struct Norm {
    /// Subtracted first.
    pub mean: Tensor,
    /// The biased variance.
    pub variance: Tensor,
    /// Keeps the divisor above zero.
    pub eps: f64,
    /// 1 if absent.
    pub weight: Option<Tensor>,
    /// 0 if absent.
    pub bias: Option<Tensor>,
}

/// What happens to a value before it is stored, in the order of the fields.
#[derive(Clone, Debug, Default)]
pub struct Epilogue {
    /// Added per channel.
    pub bias: Option<Tensor>,
    /// Applied per channel.
    pub norm: Option<Norm>,
    /// Added per element.
    pub residual: Option<Tensor>,
    /// The factor for values below zero: 0 makes a ReLU.
    pub slope: Option<f64>,
}

/// One value per channel, as a vector in the wide type of `dtype`.
fn per_channel(name: &str, tensor: &Tensor, channels: usize, dtype: DType, device: &Device) -> Result<Tensor> {
    check::device("norm", name, tensor, device)?;
    let flat = cast(tensor, wide(dtype))?.flatten_all()?;
    check::shape("norm", name, &flat, &[channels])?;
    Ok(flat)
}

impl Norm {
    fn checked(&self, channels: usize, dtype: DType, device: &Device) -> Result<Self> {
        let vector = |name, tensor| per_channel(name, tensor, channels, dtype, device);
        Ok(Self {
            mean: vector("the mean", &self.mean)?,
            variance: vector("the variance", &self.variance)?,
            eps: self.eps,
            weight: self.weight.as_ref().map(|weight| vector("the weight", weight)).transpose()?,
            bias: self.bias.as_ref().map(|bias| vector("the bias", bias)).transpose()?,
        })
    }
}

impl Epilogue {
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
            residual: self.residual.as_ref().map(packed).transpose()?,
            slope: self.slope,
        })
    }

    /// Applies the epilogue to a matrix, in one pass.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let (rows, channels) = check::matrix("norm", "the features", x)?;
        let epilogue = self.checked(rows, channels, x.dtype(), x.device())?;
        on_device!(x.device(), norm::apply(&packed(x)?, &epilogue))
    }
}

/// A gradient that has still to pass back through a rectifier.
#[derive(Clone, Debug)]
pub struct Upstream {
    /// The gradient after the rectifier.
    pub gradient: Tensor,
    /// The rectifier's output and its slope below zero.
    pub rectifier: Option<(Tensor, f64)>,
}

impl Upstream {
    /// A gradient with no rectifier in its way.
    pub fn plain(gradient: &Tensor) -> Self {
        Self { gradient: gradient.clone(), rectifier: None }
    }

    fn checked(&self, x: &Tensor) -> Result<Self> {
        let alike = |name, tensor| check::alike("norm", name, tensor, x).and_then(|()| packed(tensor));
        Ok(Self {
            gradient: alike("the gradient", &self.gradient)?,
            rectifier: match &self.rectifier {
                Some((output, slope)) => Some((alike("the output", output)?, *slope)),
                None => None,
            },
        })
    }
}

/// Per channel, the sums of `x` and of its squares: `f64 [2, channels]`.
pub fn moments(x: &Tensor) -> Result<Tensor> {
    gradient_sums(&Upstream::plain(x), x)
}

/// Per channel, the sum of `x`, as `f64`.
pub fn column_sums(x: &Tensor) -> Result<Tensor> {
    moments(x)?.get(0)
}

/// Per channel, the sums of the gradient and of its products with `x`: `f64 [2, channels]`.
pub fn gradient_sums(upstream: &Upstream, x: &Tensor) -> Result<Tensor> {
    check::matrix("norm", "the features", x)?;
    on_device!(x.device(), norm::gradient_sums(&upstream.checked(x)?, &packed(x)?))
}

/// The mean and biased variance, in the wide type of `dtype`, of `count` rows with these [`moments`].
pub fn statistics(moments: &Tensor, count: usize, dtype: DType) -> Result<(Tensor, Tensor)> {
    let moments = checked_sums(moments, moments.dim(1)?, moments.device())?;
    on_device!(moments.device(), norm::statistics(&moments, count.max(1), wide(dtype)))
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
pub fn input_gradient(upstream: &Upstream, x: &Tensor, norm: &Norm, batch: Option<(&Tensor, usize)>) -> Result<Tensor> {
    let (_, channels) = check::matrix("norm", "the features", x)?;
    let norm = norm.checked(channels, x.dtype(), x.device())?;
    let sums = batch.map(|(sums, _)| checked_sums(sums, channels, x.device())).transpose()?;
    let count = batch.map_or(1, |(_, count)| count.max(1));
    on_device!(x.device(), norm::input_gradient(&upstream.checked(x)?, &packed(x)?, &norm, sums.as_ref(), count))
}

fn checked_sums(sums: &Tensor, channels: usize, device: &Device) -> Result<Tensor> {
    check::shape("norm", "the sums", sums, &[2, channels])?;
    check::device("norm", "the sums", sums, device)?;
    cast(sums, DType::F64)
}
