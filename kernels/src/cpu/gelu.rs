//! The exact GELU and its gradient.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use candle_core::Result;

use super::float::{Float, Real};
use super::lanes::{each, in_lanes, put, run};
use super::memory::Scattered;
use super::tasks::{self, TASK_ELEMENTS, widest};

#[inline(always)]
fn widened<const N: usize, T: Float>(values: &[T], at: usize) -> [T::Wide; N] {
    let values = run::<N, _>(values, at);
    each(|lane| values[lane].widen())
}

#[inline(always)]
fn values<const N: usize, R: Real>(x: [R; N]) -> [R; N] {
    let shares = R::normal_below(x);
    each(|lane| x[lane] * shares[lane])
}

#[inline(always)]
fn gradients<const N: usize, R: Real>(x: [R; N], upstream: [R; N]) -> [R; N] {
    let [exponent, peak, far] = [-0.5 * LOG2_E, FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0, 88.0].map(R::from_f64);
    let (shares, bell) = (R::normal_below(x), R::exp2_of_negative::<N>(each(|lane| x[lane] * x[lane] * exponent)));
    // The power has a floor, which a huge `x` would show.
    let density = each::<N, _>(|lane| if x[lane] * x[lane] > far { R::zero() } else { bell[lane] * peak });
    each(|lane| upstream[lane] * (shares[lane] + x[lane] * density[lane]))
}

pub(super) fn in_place<T: Float>(x: &mut [T]) {
    widest(
        #[inline(always)]
        || {
            in_lanes!(x.len(), [32, 8, 1], |at, N| {
                let values = values(widened::<N, T>(x, at));
                put::<N, _>(x, at, |lane| T::narrow(values[lane]));
            })
        },
    )
}

/// The GELU of `x`, or with the `gradient` after it, the gradient before.
pub(super) fn apply<T: Float>(x: &[T], gradient: Option<&[T]>) -> Result<Vec<T>> {
    let results = Scattered::new(x.len())?;
    tasks::for_each(x.len().div_ceil(TASK_ELEMENTS), |task| {
        let own = tasks::part(task, TASK_ELEMENTS, x.len());
        // SAFETY: each part belongs to one task.
        let out = unsafe { results.part(own.start, own.len()) };
        widest(
            #[inline(always)]
            || {
                in_lanes!(own.len(), [32, 8, 1], |at, N| {
                    let x = widened::<N, T>(x, own.start + at);
                    let wide = match gradient {
                        Some(gradient) => gradients(x, widened(gradient, own.start + at)),
                        None => values(x),
                    };
                    out[at..at + N].write_copy_of_slice(&each::<N, _>(|lane| T::narrow(wide[lane])));
                })
            },
        )
    });
    // SAFETY: the lanes cover each part.
    Ok(unsafe { results.finish() })
}
