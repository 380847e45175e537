//! Functions of `f32` without calls or branches, so that loops over them are vectorised. NaN passes through each.
//!
//! The coefficients are minimax fits, from the constant term up.

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for at in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[at]);
    }
    sum
}

/// `2^max(x, -64)`, within 2e-7 of its value.
#[inline(always)]
#[allow(clippy::approx_constant)]
pub(super) fn exp2_of_negative(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that plus the exponent's bias in the lowest bits.
    const ROUNDING: f32 = (3 << 22 | 127) as f32;
    let x = if x < -64.0 { -64.0 } else { x };
    let rounded = x + ROUNDING;
    let fraction = x - (rounded - ROUNDING);
    let coefficients = [1.0, 0.693_147, 0.240_222_42, 0.055_507_34, 0.009_671_522, 0.001_326_474_2];
    polynomial(fraction, coefficients) * f32::from_bits(rounded.to_bits() << 23)
}

/// The standard normal distribution function, within 2e-7. Its lower tail is 2 to the power of a polynomial.
#[inline(always)]
pub(super) fn normal_below(x: f32) -> f32 {
    let coefficients =
        [-1.0, -1.151_114, -0.459_113_5, -0.052_821_532, 0.007_567_356_3, -5.361_161e-4, -1.932_775e-5, 4.578_426_3e-6];
    let tail = exp2_of_negative(polynomial(x.abs(), coefficients));
    let tail = if x.abs() > 6.0 { 0.0 } else { tail };
    if x > 0.0 { 1.0 - tail } else { tail }
}

#[cfg(test)]
mod tests {
    use crate::cpu::float::Real;

    #[test]
    fn each_is_within_its_bound() {
        for x in (-64_000..=64_000).map(|step| step as f32 / 1000.0) {
            assert!((f64::from(x.normal_below()) - f64::from(x).normal_below()).abs() < 2e-7, "at {x}");
            assert!(
                (f64::from((-x.abs()).exp2_of_negative()) * f64::from(x.abs()).exp2() - 1.0).abs() < 2e-7,
                "at {x}"
            );
        }
        assert!(f32::NAN.normal_below().is_nan() && f32::NAN.exp2_of_negative().is_nan());
        assert_eq!([f32::NEG_INFINITY, f32::INFINITY].map(Real::normal_below), [0.0, 1.0]);
    }
}
