//! The forward pass of one stage.

use candle_core::{DType, Result, Tensor, bail};
use candle_minkowski_coordinate_map::CoordinateMapManager;
use candle_minkowski_kernels::conv::Weights;
use candle_minkowski_kernels::norm::{self, Epilogue, Norm};
use candle_minkowski_kernels::rows;

use super::{BatchNorm, Stage, Update, in_layer, sum_over};

/// What the backward pass needs of a stage's norm.
pub(super) struct Kept {
    /// `None` if the stage's product is to be repeated.
    pub(super) input: Option<Tensor>,
    /// With the statistics that were used.
    pub(super) norm: Norm,
    /// The rows of the whole batch, if the statistics came from it.
    pub(super) batch_rows: Option<usize>,
}

pub(super) fn run(
    manager: &CoordinateMapManager,
    stage: &Stage,
    x: &Tensor,
    residual: Option<Tensor>,
    tracked: bool,
) -> Result<(Tensor, Option<Kept>)> {
    let work = || {
        let running = stage.norm.as_ref().map(|norm| norm.running.clone());
        let epilogue = Epilogue { bias: None, norm: running, residual, slope: stage.slope };
        let Some(norm) = stage.norm.as_ref().filter(|norm| tracked || norm.update.is_some()) else {
            return Ok((product(stage, x, epilogue)?, None));
        };
        let input = if stage.product.is_some() { product(stage, x, Epilogue::default())? } else { rows::packed(x)? };
        let (norm, batch_rows) = statistics(manager, norm, &input)?;
        let output = Epilogue { norm: Some(norm.clone()), ..epilogue }.apply(&input)?;
        Ok((output, tracked.then_some(Kept { input: Some(input), norm, batch_rows })))
    };
    in_layer(stage, manager.timed(|| stage.name().into(), x.device(), work))
}

pub(super) fn product(stage: &Stage, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
    let Some((map, filter)) = &stage.product else { return epilogue.apply(x) };
    let (plan, epilogue) = (map.exact_plan()?, Epilogue { bias: filter.bias.clone(), ..epilogue });
    match &filter.int8 {
        Some(weights) => plan.convolve_int8(x, weights, &epilogue),
        None => plan.convolve(x, Weights { tf32: filter.tf32, ..Weights::new(&filter.stacked()?) }, &epilogue),
    }
}

/// The norm to apply to `x`. In training this also moves the running statistics.
fn statistics(manager: &CoordinateMapManager, norm: &BatchNorm, x: &Tensor) -> Result<(Norm, Option<usize>)> {
    let BatchNorm { running, update } = norm;
    let Some(Update { momentum, steps }) = update else {
        // Copies, because a training step may change these before the backward pass.
        let (mean, variance) = (rows::copy(&running.mean)?, rows::copy(&running.variance)?);
        return Ok((Norm { mean, variance, ..running.clone() }, None));
    };
    let (rows, channels) = x.dims2()?;
    if channels != running.mean.elem_count() {
        bail!("batch_norm: the features have {channels} channels, but the norm takes {}", running.mean.elem_count())
    }
    let (moments, rows) = sum_over(manager.replicas().as_deref(), norm::moments(x)?, rows)?;
    let (mean, variance) = norm::statistics(&moments, rows, x.dtype())?;
    // No rows say nothing about the mean, and one nothing about the variance.
    if rows > 0 {
        norm::blend(&running.mean, 1.0 - momentum, &mean, *momentum)?;
    }
    if rows > 1 {
        norm::blend(&running.variance, 1.0 - momentum, &variance, momentum * rows as f64 / (rows - 1) as f64)?;
    }
    norm::blend(steps, 1.0, &Tensor::ones((), DType::I64, x.device())?, 1.0)?;
    Ok((Norm { mean, variance, ..running.clone() }, Some(rows)))
}
