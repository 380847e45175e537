//! Functions of `f32` without calls or branches, so that they are vectorised. NaN passes through each.
//!
//! Each step is done for all `N` values before the next. One vector alone would leave the core waiting for each result.
//! The coefficients are minimax fits, from the constant term up.

use super::lanes::each;

#[inline(always)]
fn polynomial<const N: usize, const TERMS: usize>(x: [f32; N], coefficients: [f32; TERMS]) -> [f32; N] {
    let mut sums = [coefficients[TERMS - 1]; N];
    for at in (0..TERMS - 1).rev() {
        sums = each(|lane| sums[lane].mul_add(x[lane], coefficients[at]));
    }
    sums
}

/// `2^max(x, -64)`, within 2e-7 of its value.
#[inline(always)]
#[allow(clippy::approx_constant)]
pub(super) fn exp2_of_negative<const N: usize>(x: [f32; N]) -> [f32; N] {
    // Adding this rounds to a whole number, and leaves that plus the exponent's bias in the lowest bits.
    const ROUNDING: f32 = (3 << 22 | 127) as f32;
    let x = each::<N, _>(|lane| if x[lane] < -64.0 { -64.0 } else { x[lane] });
    let rounded = each::<N, _>(|lane| x[lane] + ROUNDING);
    let fractions = each::<N, _>(|lane| x[lane] - (rounded[lane] - ROUNDING));
    let powers = polynomial(fractions, [1.0, 0.693_147, 0.240_222_42, 0.055_507_34, 0.009_671_522, 0.001_326_474_2]);
    each(|lane| powers[lane] * f32::from_bits(rounded[lane].to_bits() << 23))
}

/// The standard normal distribution function, within 2e-7. Its lower tail is 2 to the power of a polynomial.
#[inline(always)]
pub(super) fn normal_below<const N: usize>(x: [f32; N]) -> [f32; N] {
    let coefficients =
        [-1.0, -1.151_114, -0.459_113_5, -0.052_821_532, 0.007_567_356_3, -5.361_161e-4, -1.932_775e-5, 4.578_426_3e-6];
    let tails = exp2_of_negative(polynomial(each::<N, _>(|lane| x[lane].abs()), coefficients));
    let tails = each::<N, _>(|lane| if x[lane].abs() > 6.0 { 0.0 } else { tails[lane] });
    each(|lane| if x[lane] > 0.0 { 1.0 - tails[lane] } else { tails[lane] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::float::Real;

    #[test]
    fn each_is_within_its_bound() {
        for x in (-64_000..=64_000).map(|step| step as f32 / 1000.0) {
            assert!((f64::from(normal_below([x])[0]) - f64::normal_below([x.into()])[0]).abs() < 2e-7, "at {x}");
            assert!(
                (f64::from(exp2_of_negative([-x.abs()])[0]) * f64::from(x.abs()).exp2() - 1.0).abs() < 2e-7,
                "at {x}"
            );
        }
        assert!(normal_below([f32::NAN])[0].is_nan() && exp2_of_negative([f32::NAN])[0].is_nan());
        assert_eq!(normal_below([f32::NEG_INFINITY, f32::INFINITY]), [0.0, 1.0]);
    }
}
