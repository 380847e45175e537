//! Channel statistics, and the epilogue.

use std::mem::MaybeUninit;
use std::ops::Range;

use candle_core::{DType, Result, Tensor, WithDType};

use super::float::{Float, Real, leak};
use super::gelu;
use super::lanes::{each, in_lanes, put, run};
use super::memory::{Elements, modify, read, read_some, tensor, write_rows};
use super::tasks::{self, widest};
use crate::View;
use crate::types::norm::{Epilogue, Fused, Norm, NormGradients, Upstream};

/// An [`Epilogue`] folded to `activation((value + offset) * scale + shift + residual)`.
pub(crate) struct Folded<'a, T: Float> {
    offset: Vec<T::Wide>,
    scale: Vec<T::Wide>,
    shift: Vec<T::Wide>,
    residual: Option<&'a [T]>,
    slope: T::Wide,
    has_gelu: bool,
}

impl<T: Float> Folded<'_, T> {
    /// Calls `work` with the folded epilogue, for values that are first to be multiplied by `unit` per channel.
    pub(crate) fn with<R>(epilogue: &Epilogue, unit: &[f64], work: impl FnOnce(&Folded<T>) -> Result<R>) -> Result<R> {
        let channels = unit.len();
        let mut offset = doubles(epilogue.bias.as_ref(), 0.0, channels)?;
        let (mut scale, mut shift) = (vec![1.0; channels], vec![0.0; channels]);
        if let Some(norm) = &epilogue.norm {
            offset.iter_mut().zip(doubles(Some(&norm.mean), 0.0, channels)?).for_each(|(sum, mean)| *sum -= mean);
            (scale, shift) = (gains(norm)?, doubles(norm.bias.as_ref(), 0.0, channels)?);
        }
        let residual = read_some::<T>(epilogue.residual.as_ref())?;
        work(&Folded {
            offset: reals(offset.iter().zip(unit).map(|(offset, unit)| offset / unit)),
            scale: reals(scale.iter().zip(unit).map(|(scale, unit)| scale * unit)),
            shift: reals(shift),
            residual: residual.as_deref(),
            slope: WithDType::from_f64(epilogue.activation.and_then(Fused::slope).unwrap_or(1.0)),
            has_gelu: epilogue.activation == Some(Fused::Gelu),
        })
    }

    /// Writes all of `out`, the `columns` of output row `row`, from as many `values`.
    #[inline(always)]
    pub(crate) fn store<V: Float<Wide = T::Wide>>(
        &self,
        row: usize,
        columns: Range<usize>,
        values: &[V],
        out: &mut [MaybeUninit<T>],
    ) {
        let (start, len, slope) = (columns.start, out.len(), self.slope);
        let (values, offset) = (&values[..len], &self.offset[start..][..len]);
        let (scale, shift) = (&self.scale[start..][..len], &self.shift[start..][..len]);
        let residual = self.residual.map(|residual| &residual[row * self.scale.len() + start..][..len]);
        in_lanes!(len, |at, N| {
            let (values, offset) = (run::<N, _>(values, at), run::<N, _>(offset, at));
            let (scale, shift) = (run::<N, _>(scale, at), run::<N, _>(shift, at));
            let mut sums = each::<N, _>(|lane| (values[lane].widen() + offset[lane]) * scale[lane] + shift[lane]);
            if let Some(residual) = residual {
                let residual = run::<N, _>(residual, at);
                sums = each(|lane| sums[lane] + residual[lane].widen());
            }
            // Written so that NaN passes, and a diverging run is seen to diverge.
            #[allow(clippy::neg_cmp_op_on_partial_ord)]
            let rectified = each::<N, _>(|lane| T::narrow(leak(!(sums[lane] < Default::default()), sums[lane], slope)));
            out[at..at + N].write_copy_of_slice(&rectified);
        });
        if self.has_gelu {
            // SAFETY: the lanes have covered it.
            gelu::in_place(unsafe { out.assume_init_mut() });
        }
    }

    /// The rows that are added.
    pub(crate) fn residual(&self) -> Option<&[T]> {
        self.residual
    }
}

fn doubles(vector: Option<&View>, otherwise: f64, len: usize) -> Result<Vec<f64>> {
    let Some(vector) = vector else { return Ok(vec![otherwise; len]) };
    with_real!(vector.dtype(), R => Ok(read::<R>(vector)?.iter().map(|&value| WithDType::to_f64(value)).collect()))
}

fn reals<R: Real>(values: impl IntoIterator<Item = f64>) -> Vec<R> {
    values.into_iter().map(R::from_f64).collect()
}

fn inverse_deviations(norm: &Norm) -> Result<Vec<f64>> {
    Ok(doubles(Some(&norm.variance), 0.0, 0)?.iter().map(|variance| 1.0 / (variance + norm.eps).sqrt()).collect())
}

/// The norm's weight over the standard deviation.
fn gains(norm: &Norm) -> Result<Vec<f64>> {
    let weights = doubles(norm.weight.as_ref(), 1.0, norm.mean.elem_count())?;
    Ok(inverse_deviations(norm)?.iter().zip(weights).map(|(inverse, weight)| inverse * weight).collect())
}

pub(crate) fn apply(x: &View, epilogue: &Epilogue) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    with_float!(x.dtype(), T => Folded::<T>::with(epilogue, &vec![1.0; width], |folded| {
        let source = &*read::<T>(x)?;
        // SAFETY: `store` writes the whole row.
        let out = unsafe { write_rows(rows, width, #[inline(always)] |row, out| folded.store(row, 0..width, &source[row * width..], out)) };
        tensor(out?, (rows, width))
    }))
}

/// `len` sums to which `add` contributes once per row, in pieces whose size the number of threads does not affect.
#[inline(always)]
pub(crate) fn sum_over_rows(rows: usize, width: usize, len: usize, add: impl Fn(usize, &mut [f64]) + Sync) -> Vec<f64> {
    let size = tasks::task_rows(width).max(rows.div_ceil(256));
    let pieces = tasks::map(if width == 0 { 0 } else { rows.div_ceil(size) }, |piece| {
        let mut sums = vec![0.0; len];
        widest(
            #[inline(always)]
            || {
                for row in tasks::part(piece, size, rows) {
                    add(row, &mut sums);
                }
            },
        );
        sums
    });
    let mut sums = vec![0.0; len];
    pieces.iter().for_each(|piece| sums.iter_mut().zip(piece).for_each(|(sum, part)| *sum += part));
    sums
}

/// An [`Upstream`] as slices. Without a rectifier the gradient stands in for its output, at a slope of 1.
struct Gradient<'a, T: Float> {
    values: Elements<'a, T>,
    outputs: Elements<'a, T>,
    slope: T::Wide,
}

impl<'a, T: Float> Gradient<'a, T> {
    fn read(upstream: &'a Upstream) -> Result<Self> {
        let (output, slope) = upstream.rectifier.as_ref().map_or((&upstream.gradient, 1.0), |(y, slope)| (y, *slope));
        Ok(Self { values: read(&upstream.gradient)?, outputs: read(output)?, slope: WithDType::from_f64(slope) })
    }

    /// `N` elements of the gradient before the rectifier.
    #[inline(always)]
    fn run<const N: usize>(&self, at: usize) -> [T::Wide; N] {
        let (values, outputs) = (run::<N, _>(&self.values, at), run::<N, _>(&self.outputs, at));
        each(|lane| leak(outputs[lane].widen() > Default::default(), values[lane].widen(), self.slope))
    }
}

pub(crate) fn gradient_sums(upstream: &Upstream, x: &View, mean: Option<&View>) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let mean = doubles(mean, 0.0, width)?;
    with_float!(x.dtype(), T => {
        let (gradient, x) = (Gradient::<T>::read(upstream)?, &*read::<T>(x)?);
        let sums = sum_over_rows(rows, width, 2 * width, #[inline(always)] |row, sums| {
            in_lanes!(width, |at, N| {
                let (values, x) = (gradient.run::<N>(row * width + at), run::<N, _>(x, row * width + at));
                let (plain, products, mean) = (run::<N, _>(sums, at), run::<N, _>(sums, width + at), run::<N, _>(&mean, at));
                let centred = |lane: usize| Float::widen(x[lane]).to_f64() - mean[lane];
                put::<N, _>(sums, at, |lane| plain[lane] + values[lane].to_f64());
                put::<N, _>(sums, width + at, |lane| products[lane] + values[lane].to_f64() * centred(lane));
            });
        });
        tensor(sums, (2, width))
    })
}

pub(crate) fn statistics(x: &View, dtype: DType) -> Result<(Tensor, Tensor)> {
    let (rows, width) = x.dims2()?;
    let (first, sums) = with_float!(x.dtype(), T => {
        let x = &*read::<T>(x)?;
        let first: Vec<f64> = (0..width).map(|at| x.get(at).map_or(0.0, |&value| WithDType::to_f64(value))).collect();
        let sums = sum_over_rows(rows, width, 2 * width, #[inline(always)] |row, sums| {
            in_lanes!(width, |at, N| {
                let (x, first) = (run::<N, _>(x, row * width + at), run::<N, _>(&first, at));
                let (plain, squares) = (run::<N, _>(sums, at), run::<N, _>(sums, width + at));
                let values = each::<N, _>(|lane| Float::widen(x[lane]).to_f64() - first[lane]);
                put::<N, _>(sums, at, |lane| plain[lane] + values[lane]);
                put::<N, _>(sums, width + at, |lane| squares[lane] + values[lane] * values[lane]);
            });
        });
        (first, sums)
    });
    let count = rows.max(1) as f64;
    let of_channel = |at: usize| {
        let shift = sums[at] / count;
        let variance = sums[width + at] / count - shift * shift;
        (first[at] + shift, if variance < 0.0 { 0.0 } else { variance })
    };
    let (mean, variance): (Vec<f64>, Vec<f64>) = (0..width).map(of_channel).unzip();
    Ok((tensor(mean, width)?.to_dtype(dtype)?, tensor(variance, width)?.to_dtype(dtype)?))
}

pub(crate) fn blend(running: &Tensor, keep: f64, batch: &Tensor, gain: f64) -> Result<()> {
    let batch = batch.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
    with_number!(running.dtype(), T => modify::<T>(running, |running| {
        for (running, batch) in running.iter_mut().zip(batch) {
            *running = WithDType::from_f64(keep * WithDType::to_f64(*running) + gain * batch);
        }
        Ok(())
    }))
}

/// Per channel, the sum of the gradient times the normalised input, and the sum of the gradient.
fn normalized_sums(sums: &Tensor, norm: &Norm) -> Result<(Vec<f64>, Vec<f64>)> {
    let (inverse, sums) = (inverse_deviations(norm)?, read::<f64>(sums)?);
    let (plain, products) = sums.split_at(inverse.len());
    Ok((products.iter().zip(inverse).map(|(sum, inverse)| sum * inverse).collect(), plain.to_vec()))
}

pub(crate) fn gradients(upstream: &Upstream, x: &View, norm: &Norm) -> Result<NormGradients> {
    let sums = gradient_sums(upstream, x, Some(&norm.mean))?;
    let (weight, bias) = normalized_sums(&sums, norm)?;
    let like_norm = |values| tensor(values, norm.mean.shape())?.to_dtype(norm.mean.dtype());
    Ok(NormGradients { sums, weight: like_norm(weight)?, bias: like_norm(bias)? })
}

pub(crate) fn input_gradient(
    upstream: &Upstream,
    x: &View,
    norm: &Norm,
    sums: Option<&Tensor>,
    count: usize,
) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let (along, level) = match sums {
        Some(sums) => normalized_sums(sums, norm)?,
        None => (vec![0.0; width], vec![0.0; width]),
    };
    with_float!(x.dtype(), T => {
        let (gradient, x) = (Gradient::<T>::read(upstream)?, &*read::<T>(x)?);
        let (mean, gain) = (&*read::<<T as Float>::Wide>(&norm.mean)?, reals::<<T as Float>::Wide>(gains(norm)?));
        let level = reals::<<T as Float>::Wide>(level.iter().map(|sum| sum / count as f64));
        let tilt = along.iter().zip(inverse_deviations(norm)?).map(|(sum, inverse)| sum * inverse / count as f64);
        let tilt = reals::<<T as Float>::Wide>(tilt);
        // SAFETY: the lanes cover the row.
        let out = unsafe { write_rows(rows, width, #[inline(always)] |row, out: &mut [MaybeUninit<T>]| {
            in_lanes!(width, |at, N| {
                let (values, x) = (gradient.run::<N>(row * width + at), run::<N, _>(x, row * width + at));
                let (mean, gain) = (run::<N, _>(mean, at), run::<N, _>(&gain, at));
                let (level, tilt) = (run::<N, _>(&level, at), run::<N, _>(&tilt, at));
                let explained = |lane: usize| level[lane] + (Float::widen(x[lane]) - mean[lane]) * tilt[lane];
                out[at..at + N].write_copy_of_slice(&each::<N, T>(|lane| Float::narrow((values[lane] - explained(lane)) * gain[lane])));
            });
        }) };
        tensor(out?, (rows, width))
    })
}
