//! The exact GELU and its gradient.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use super::float::{Float, Real};
use super::lanes::{each, in_lanes, put, run};
use super::tasks::widest;

#[inline(always)]
fn widened<const N: usize, T: Float>(values: &[T], at: usize) -> [T::Wide; N] {
    let values = run::<N, _>(values, at);
    each(|lane| values[lane].widen())
}

pub(super) fn apply<T: Float>(values: &mut [T]) {
    widest(
        #[inline(always)]
        || {
            in_lanes!(values.len(), [32, 8, 1], |at, N| {
                let x = widened::<N, T>(values, at);
                let shares = Real::normal_below(x);
                put::<N, _>(values, at, |lane| T::narrow(x[lane] * shares[lane]));
            })
        },
    )
}

/// Turns the `gradient` after the GELU of `x` into the one before.
pub(super) fn pass_back<R: Real, T: Float<Wide = R>>(x: &[T], gradient: &mut [T]) {
    let [exponent, peak, far] = [-0.5 * LOG2_E, FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0, 88.0].map(R::from_f64);
    widest(
        #[inline(always)]
        || {
            in_lanes!(gradient.len(), [32, 8, 1], |at, N| {
                let x = widened::<N, T>(x, at);
                let shares = R::normal_below(x);
                let bell = R::exp2_of_negative::<N>(each(|lane| x[lane] * x[lane] * exponent));
                // The power has a floor, which a huge `x` would show.
                let density = each::<N, _>(|lane| if x[lane] * x[lane] > far { R::zero() } else { bell[lane] * peak });
                let upstream = widened::<N, T>(gradient, at);
                put::<N, _>(gradient, at, |lane| T::narrow(upstream[lane] * (shares[lane] + x[lane] * density[lane])));
            })
        },
    )
}
