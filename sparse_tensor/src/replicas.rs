//! Sums and statistics over the processes of data-parallel training.

use candle_core::{DType, Result, Tensor};
use candle_minkowski_kernels::{View, check, norm};

/// The processes that share a batch in data-parallel training.
pub trait AllReduce: Send + Sync {
    /// Replaces each value by its sum over all processes, with the same bits in each.
    fn sum(&self, values: &mut [f64]) -> Result<()>;
}

/// Sums `f64` values over all processes.
pub(crate) fn sum(replicas: Option<&dyn AllReduce>, sums: Tensor) -> Result<Tensor> {
    let Some(replicas) = replicas else { return Ok(sums) };
    let mut values = sums.flatten_all()?.to_vec1::<f64>()?;
    replicas.sum(&mut values)?;
    Tensor::from_vec(values, sums.shape(), sums.device())
}

/// The mean and the biased variance of each channel over the rows of all processes, and the number of those rows.
pub(crate) fn statistics(replicas: Option<&dyn AllReduce>, x: &View) -> Result<(Tensor, Tensor, usize)> {
    let rows = x.dim(0)?;
    let Some(replicas) = replicas else {
        return norm::statistics(x, x.dtype()).map(|(mean, variance)| (mean, variance, rows));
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
    Ok((tensor(mean)?, tensor(variance)?, all_rows as usize))
}
