//! Channel statistics, and the epilogue.

use candle_core::{DType, Result, Tensor};

use super::launch::{Buffer, Grid, NULL, THREADS};
use super::memory::{output, output_like};
use super::ptx::{self, EpilogueParameters};
use super::rows::cast;
use super::tiling::TICKETS;
use crate::View;
use crate::check::wide;
use crate::types::elementwise::Function;
use crate::types::norm::{Epilogue, Fused, Norm, NormGradients, Running, Upstream};

/// The most blocks down the rows of a sum, which its last block adds up, and of any other pass.
const SUMMING_BLOCKS: usize = 132;
const PASSING_BLOCKS: usize = 1056;

pub(super) fn epilogue_parameters<'a>(epilogue: &'a Epilogue) -> EpilogueParameters<'a> {
    let (Epilogue { bias, norm, residual, .. }, slope) =
        (epilogue, epilogue.activation.and_then(Fused::slope).unwrap_or(1.0));
    match norm {
        Some(Norm { mean, variance, eps, weight, bias: shift }) => {
            EpilogueParameters { bias, mean, variance, weight, shift, eps: *eps, residual, slope }
        }
        None => EpilogueParameters {
            bias,
            mean: NULL,
            variance: NULL,
            weight: NULL,
            shift: NULL,
            eps: 0.0,
            residual,
            slope,
        },
    }
}

/// What an epilogue has left to do after its kernel. The error function would crowd the registers of every tile.
pub(super) fn finish(out: Tensor, epilogue: &Epilogue) -> Result<Tensor> {
    if epilogue.activation == Some(Fused::Gelu) {
        super::activation::apply(&out.into(), Function::Gelu, None)
    } else {
        Ok(out)
    }
}

fn rectifier<'a>(upstream: &'a Upstream) -> (&'a dyn Buffer, f64) {
    upstream.rectifier.as_ref().map_or((NULL, 1.0), |(output, slope)| (output, *slope))
}

/// How the threads of `norm.cu` cover a matrix.
struct Pass {
    grid: Grid,
    rows: usize,
    width: usize,
    /// 1 if every row of the matrices is whole, aligned chunks of 16 bytes.
    chunked: usize,
}

impl Pass {
    fn new(x: &View, others: &[&dyn Buffer], most_blocks: usize) -> Result<Self> {
        let ((rows, width), chunk) = (x.dims2()?, 16 / x.dtype().size_in_bytes());
        let mut counts = width;
        for buffer in others.iter().chain([&(x as &dyn Buffer)]) {
            counts |= buffer.tensor()?.map_or(0, |tensor| tensor.layout().start_offset());
        }
        let is_chunked = counts.is_multiple_of(chunk);
        let units = if is_chunked { width / chunk } else { width };
        let across = units.clamp(1, 32);
        let (down, tiles) = (THREADS / across, units.div_ceil(across));
        let blocks = if tiles > TICKETS { 1 } else { rows.div_ceil(8 * down).clamp(1, most_blocks) };
        Ok(Self {
            grid: Grid { blocks: [blocks, tiles, 1], threads: [across, down, 1] },
            rows,
            width,
            chunked: is_chunked.into(),
        })
    }

    fn partials(&self, x: &View) -> Result<Option<Tensor>> {
        (self.grid.blocks[0] > 1)
            .then(|| output((self.grid.blocks[0], self.width, 2), DType::F64, x.device()))
            .transpose()
    }
}

/// Sums along the first axis, in order.
pub(super) fn sum_partials(partials: &Tensor) -> Result<Tensor> {
    let count = partials.dim(0)?;
    if count == 1 {
        return partials.reshape(&partials.dims()[1..]);
    }
    let out = output(&partials.dims()[1..], partials.dtype(), partials.device())?;
    // SAFETY: the sizes are those of the tensors.
    unsafe {
        ptx::channels::sum_partials(Grid::over(out.elem_count()).on(&out), partials, count, out.elem_count(), &out)?
    };
    Ok(out)
}

pub(crate) fn apply(x: &View, epilogue: &Epilogue) -> Result<Tensor> {
    let (Pass { grid, rows, width, chunked }, out) =
        (Pass::new(x, &[&epilogue.residual], PASSING_BLOCKS)?, output_like(x)?);
    // SAFETY: the epilogue was checked against `x`.
    unsafe { ptx::norm::apply(grid.on(x), x, rows, width, chunked, &out, epilogue_parameters(epilogue))? };
    finish(out, epilogue)
}

pub(crate) fn gradient_sums(upstream: &Upstream, x: &View, mean: Option<&View>) -> Result<Tensor> {
    sums_of(upstream, x, &mean, (NULL, 0.0), [NULL; 2])
}

pub(crate) fn gradients(upstream: &Upstream, x: &View, norm: &Norm) -> Result<NormGradients> {
    let (weight, bias) = (output_like(&norm.mean)?, output_like(&norm.mean)?);
    let sums = sums_of(upstream, x, &norm.mean, (&norm.variance, norm.eps), [&weight, &bias])?;
    Ok(NormGradients { sums, weight, bias })
}

fn sums_of(
    upstream: &Upstream,
    x: &View,
    mean: &dyn Buffer,
    (variance, eps): (&dyn Buffer, f64),
    [weight, bias]: [&dyn Buffer; 2],
) -> Result<Tensor> {
    let (gradient, (rectified, slope)) = (&upstream.gradient, rectifier(upstream));
    let pass @ Pass { grid, rows, width, chunked } = Pass::new(x, &[gradient, rectified], SUMMING_BLOCKS)?;
    let (partials, sums) = (pass.partials(x)?, output((2, width), DType::F64, x.device())?);
    // SAFETY: the gradient and the norm were checked against `x`, and there are two partial sums per block and channel.
    unsafe {
        ptx::norm::gradient_sums(
            grid.on(x),
            gradient,
            rectified,
            slope,
            x,
            rows,
            width,
            chunked,
            mean,
            variance,
            eps,
            &partials,
            &sums,
            weight,
            bias,
        )?
    };
    Ok(sums)
}

pub(crate) fn statistics(x: &View, dtype: DType) -> Result<(Tensor, Tensor)> {
    if dtype == wide(x.dtype()) || dtype == DType::F64 {
        return tracked_statistics(x, dtype, None);
    }
    let (mean, variance) = tracked_statistics(x, DType::F64, None)?;
    Ok((cast(&mean.into(), dtype)?, cast(&variance.into(), dtype)?))
}

/// `dtype` is f64 or the wide type of `x`, which is that of the `running` statistics.
pub(crate) fn tracked_statistics(x: &View, dtype: DType, running: Option<&Running>) -> Result<(Tensor, Tensor)> {
    let pass @ Pass { grid, rows, width, chunked } = Pass::new(x, &[], SUMMING_BLOCKS)?;
    let (partials, mean, variance) =
        (pass.partials(x)?, output(width, dtype, x.device())?, output(width, dtype, x.device())?);
    let [a, b, c, d]: [&dyn Buffer; 4] =
        if dtype == wide(x.dtype()) { [&mean, &variance, NULL, NULL] } else { [NULL, NULL, &mean, &variance] };
    let ([means, variances, steps], momentum): ([&dyn Buffer; 3], _) = running
        .map_or(([NULL; 3], 0.0), |running| ([&running.mean, &running.variance, &running.steps], running.momentum));
    // SAFETY: there are two partial sums per block and channel, and one of each statistic per channel.
    unsafe {
        ptx::norm::statistics(
            grid.on(x),
            x,
            rows,
            width,
            chunked,
            &partials,
            a,
            b,
            c,
            d,
            means,
            variances,
            steps,
            momentum,
        )?
    };
    Ok((mean, variance))
}

pub(crate) fn blend(running: &Tensor, keep: f64, batch: &Tensor, gain: f64) -> Result<()> {
    let len = running.elem_count();
    // SAFETY: the two tensors are alike and contiguous.
    unsafe { ptx::channels::blend(Grid::over(len).on(running), running, keep, batch, gain, len) }
}

pub(crate) fn input_gradient(
    upstream: &Upstream,
    x: &View,
    norm: &Norm,
    sums: Option<&Tensor>,
    count: usize,
) -> Result<Tensor> {
    let (gradient, (rectified, slope)) = (&upstream.gradient, rectifier(upstream));
    let Pass { grid, rows, width, chunked } = Pass::new(x, &[gradient, rectified], PASSING_BLOCKS)?;
    let (Norm { mean, variance, eps, weight, .. }, out, per_row) = (norm, output_like(x)?, 1.0 / count as f64);
    // SAFETY: the gradient, the norm and the sums were checked against `x`.
    unsafe {
        ptx::norm::input_gradient(
            grid.on(x),
            gradient,
            rectified,
            slope,
            x,
            rows,
            width,
            chunked,
            mean,
            variance,
            weight,
            *eps,
            &sums,
            per_row,
            &out,
        )?
    };
    Ok(out)
}
