//! Sums and statistics over the processes of data-parallel training.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_kernels::norm::{self, Running};
use candle_minkowski_kernels::{View, check};

/// The processes that share a batch in data-parallel training.
pub trait AllReduce: Send + Sync {
    /// Replaces each value by its sum over all processes, with the same bits in each.
    fn sum(&self, values: &mut [f64]) -> Result<()>;

    /// The [`sum`](Self::sum) of an `f32` or `f64` tensor. Unless this is overridden, it goes through the host in `f64`.
    fn sum_tensor(&self, values: &Tensor) -> Result<Tensor> {
        let mut sums = values.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        self.sum(&mut sums)?;
        Tensor::from_vec(sums, values.shape(), values.device())?.to_dtype(values.dtype())
    }
}

/// Sums `f64` values over all processes.
pub(crate) fn sum(replicas: Option<&dyn AllReduce>, sums: Tensor) -> Result<Tensor> {
    let Some(replicas) = replicas else { return Ok(sums) };
    replicas.sum_tensor(&sums)
}

/// The mean and the biased variance of each channel over the rows of all processes, and the number of those rows.
/// The `running` statistics follow them.
pub(crate) fn statistics(
    replicas: Option<&dyn AllReduce>,
    x: &View,
    running: Option<&Running>,
) -> Result<(Tensor, Tensor, usize)> {
    let rows = x.dim(0)?;
    let Some(replicas) = replicas else {
        let (mean, variance) = running.map_or_else(|| norm::statistics(x, x.dtype()), |running| running.track(x))?;
        return Ok((mean, variance, rows));
    };
    let (own_mean, own_variance) = norm::statistics(x, DType::F64)?;
    let (own_mean, own_variance) = (own_mean.to_vec1::<f64>()?, own_variance.to_vec1::<f64>()?);
    let mut mean: Vec<_> = own_mean.iter().chain([&1.0]).map(|mean| mean * rows as f64).collect();
    replicas.sum(&mut mean)?;
    let all_rows = mean.pop().unwrap_or_default();
    mean.iter_mut().for_each(|sum| *sum /= all_rows.max(1.0));
    // A second exchange, of squares about the common mean, keeps the digits that squares about zero would lose.
    let share = |at: usize| (own_variance[at] + (own_mean[at] - mean[at]).powi(2)) * rows as f64 / all_rows.max(1.0);
    let mut variance: Vec<_> = (0..mean.len()).map(share).collect();
    replicas.sum(&mut variance)?;
    let tensor = |values| Tensor::new(values, x.device())?.to_dtype(check::wide(x.dtype()));
    let (mean, variance, rows) = (tensor(mean)?, tensor(variance)?, all_rows as usize);
    running.iter().try_for_each(|running| running.follow(&mean, &variance, rows))?;
    Ok((mean, variance, rows))
}
