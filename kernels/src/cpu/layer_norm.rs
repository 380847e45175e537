//! The norm over the channels of each row.

use std::mem::MaybeUninit;

use candle_core::{Result, Tensor, WithDType};

use super::float::{Float, Real};
use super::lanes::{each, in_lanes, put, run, sum_in_lanes};
use super::memory::{Scattered, read, read_some, tensor, write_rows};
use super::norm::sum_over_rows;
use crate::View;
use crate::types::norm::LayerNorm;

/// A row and its statistics. They are of the distances from its first value, so a far mean costs no digits.
struct Row<'a, T: Float> {
    values: &'a [T],
    first: T::Wide,
    shift: T::Wide,
    scale: T::Wide,
}

impl<'a, R: Real, T: Float<Wide = R>> Row<'a, T> {
    #[inline(always)]
    fn new(values: &'a [T], eps: f64) -> Self {
        let (len, share) = (values.len(), R::from_f64(1.0 / values.len() as f64));
        let mut row = Self { values, first: values[0].widen(), shift: R::zero(), scale: R::one() };
        row.shift = share * sum_in_lanes!(len, |at, N| row.normalized::<N>(at));
        let squares: R = sum_in_lanes!(len, |at, N| {
            let centred = row.normalized::<N>(at);
            each::<N, R>(|lane| centred[lane] * centred[lane])
        });
        Self { scale: R::one() / (share * squares + R::from_f64(eps)).sqrt(), ..row }
    }

    #[inline(always)]
    fn normalized<const N: usize>(&self, at: usize) -> [R; N] {
        let values = run::<N, _>(self.values, at);
        each(|lane| (values[lane].widen() - self.first - self.shift) * self.scale)
    }
}

/// Writes `N` values plus those of the `addend`.
#[inline(always)]
fn store<const N: usize, T: Float>(
    out: &mut [MaybeUninit<T>],
    at: usize,
    mut values: [T::Wide; N],
    addend: Option<&[T]>,
) {
    if let Some(addend) = addend {
        let addend = run::<N, _>(addend, at);
        values = each(|lane| values[lane] + addend[lane].widen());
    }
    out[at..at + N].write_copy_of_slice(&each::<N, _>(|lane| T::narrow(values[lane])));
}

pub(crate) fn apply(x: &View, norm: &LayerNorm, addend: Option<&View>) -> Result<Tensor> {
    with_float!(x.dtype(), T => forward::<T>(x, norm, addend))
}

fn forward<T: Float>(x: &View, norm: &LayerNorm, addend: Option<&View>) -> Result<Tensor> {
    let ((rows, width), x, addend) = (x.dims2()?, &*read::<T>(x)?, read_some::<T>(addend)?);
    let (weight, bias, addend) = (&*read::<T::Wide>(&norm.weight)?, &*read::<T::Wide>(&norm.bias)?, addend.as_deref());
    // SAFETY: the lanes cover the row.
    let out = unsafe {
        write_rows(
            rows,
            width,
            #[inline(always)]
            |row, out| {
                let (own, addend) =
                    (Row::new(&x[row * width..][..width], norm.eps), addend.map(|all| &all[row * width..]));
                in_lanes!(width, |at, N| {
                    let (values, weight, bias) =
                        (own.normalized::<N>(at), run::<N, _>(weight, at), run::<N, _>(bias, at));
                    store::<N, T>(out, at, each(|lane| values[lane] * weight[lane] + bias[lane]), addend);
                });
            },
        )
    };
    tensor(out?, (rows, width))
}

pub(crate) fn gradients(
    x: &View,
    norm: &LayerNorm,
    gradient: &View,
    addend: Option<&View>,
) -> Result<(Tensor, Tensor)> {
    with_float!(x.dtype(), T => backward::<T>(x, norm, gradient, addend))
}

fn backward<T: Float>(x: &View, norm: &LayerNorm, gradient: &View, addend: Option<&View>) -> Result<(Tensor, Tensor)> {
    let ((rows, width), x, addend) = (x.dims2()?, &*read::<T>(x)?, read_some::<T>(addend)?);
    let (weight, gradient, addend) = (&*read::<T::Wide>(&norm.weight)?, &*read::<T>(gradient)?, addend.as_deref());
    let (out, share) = (Scattered::new(rows * width)?, T::Wide::from_f64(1.0 / width as f64));
    let sums = sum_over_rows(
        rows,
        width,
        2 * width,
        #[inline(always)]
        |row, sums| {
            let (own, gradient) = (Row::new(&x[row * width..][..width], norm.eps), &gradient[row * width..]);
            let level = share * sum_in_lanes!(width, |at, N| weighted::<N, T>(gradient, weight, at));
            let tilt = share
                * sum_in_lanes!(width, |at, N| {
                    let (values, weighted) = (own.normalized::<N>(at), weighted::<N, T>(gradient, weight, at));
                    each::<N, _>(|lane| values[lane] * weighted[lane])
                });
            // SAFETY: each row is visited once.
            let (out, addend) = (unsafe { out.part(row * width, width) }, addend.map(|all| &all[row * width..]));
            in_lanes!(width, |at, N| {
                let (values, weighted) = (own.normalized::<N>(at), weighted::<N, T>(gradient, weight, at));
                store::<N, T>(out, at, each(|lane| (weighted[lane] - level - values[lane] * tilt) * own.scale), addend);
                let (plain, products) = (run::<N, _>(sums, at), run::<N, _>(sums, width + at));
                let gradient = run::<N, _>(gradient, at);
                put::<N, _>(sums, at, |lane| plain[lane] + gradient[lane].widen().to_f64());
                put::<N, _>(sums, width + at, |lane| products[lane] + (gradient[lane].widen() * values[lane]).to_f64());
            });
        },
    );
    // SAFETY: the lanes cover each row.
    Ok((tensor(unsafe { out.finish() }, (rows, width))?, tensor(sums, (2, width))?))
}

/// The gradient of the normalised values.
#[inline(always)]
fn weighted<const N: usize, T: Float>(gradient: &[T], weight: &[T::Wide], at: usize) -> [T::Wide; N] {
    let (gradient, weight) = (run::<N, _>(gradient, at), run::<N, _>(weight, at));
    each(|lane| gradient[lane].widen() * weight[lane])
}
