//! The four float types, and the two in which arithmetic is done.

use std::f64::consts::FRAC_1_SQRT_2;

use candle_core::WithDType;
use candle_core::cpu::erf::erf_f64;
use half::{bf16, f16};

use super::polynomials;

/// A type in which features are stored.
pub(crate) trait Float: WithDType + Default {
    /// The type in which they are computed on.
    type Wide: Real;

    fn widen(self) -> Self::Wide;
    fn narrow(value: Self::Wide) -> Self;
}

/// `f32` or `f64`.
pub(crate) trait Real: Float<Wide = Self> {
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn exp_m1(self) -> Self;
    fn ln(self) -> Self;
    fn ln_1p(self) -> Self;
    fn tanh(self) -> Self;
    /// `2^x` for values that are not positive, or in `f32` `2^-64` if that is more, which keeps denormals away.
    fn exp2_of_negative<const N: usize>(x: [Self; N]) -> [Self; N];
    /// The share of a standard normal distribution below each value.
    fn normal_below<const N: usize>(x: [Self; N]) -> [Self; N];
}

macro_rules! float {
    ($type:ty, $wide:ty, $widen:expr, $narrow:expr) => {
        impl Float for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(value: $wide) -> Self {
                $narrow(value)
            }
        }
    };
}

float!(f32, f32, std::convert::identity, std::convert::identity);
float!(f64, f64, std::convert::identity, std::convert::identity);
float!(bf16, f32, widen_bf16, narrow_bf16);
float!(f16, f32, f16::to_f32, f16::from_f32);

/// Unlike `bf16::to_f32`, it has no branch, so a loop over it is vectorised.
#[inline(always)]
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// `bf16::from_f32` without branches: to the nearest, ties to even, and NaN to a quiet NaN.
#[inline(always)]
fn narrow_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let nan = (0x7f80_0000 - (bits & 0x7fff_ffff) as i32) >> 31;
    let rounded = bits.wrapping_add((0x7fff + (bits >> 16 & 1)) & !nan as u32) | nan as u32 & 1 << 22;
    bf16::from_bits((rounded >> 16) as u16)
}

macro_rules! real {
    ($($type:ty: $exp2:expr, $normal:expr);+) => {$(
        impl Real for $type {
            #[inline(always)]
            fn sqrt(self) -> Self {
                self.sqrt()
            }

            fn exp(self) -> Self {
                self.exp()
            }

            fn ln(self) -> Self {
                self.ln()
            }

            fn exp_m1(self) -> Self {
                self.exp_m1()
            }

            fn ln_1p(self) -> Self {
                self.ln_1p()
            }

            fn tanh(self) -> Self {
                self.tanh()
            }

            #[inline(always)]
            fn exp2_of_negative<const N: usize>(x: [Self; N]) -> [Self; N] {
                $exp2(x)
            }

            #[inline(always)]
            fn normal_below<const N: usize>(x: [Self; N]) -> [Self; N] {
                $normal(x)
            }
        }
    )+};
}

real!(
    f32: polynomials::exp2_of_negative, polynomials::normal_below;
    f64: |x: [f64; N]| x.map(f64::exp2), |x: [f64; N]| x.map(|x| (1.0 + erf_f64(x * FRAC_1_SQRT_2)) / 2.0)
);

/// `value` if `pass`, otherwise `value * slope`, where a slope of zero also silences infinities.
#[inline(always)]
pub(crate) fn leak<R: Real>(pass: bool, value: R, slope: R) -> R {
    let leaked = if slope == R::zero() { R::zero() } else { value * slope };
    if pass { value } else { leaked }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bf16_rounds_as_its_crate_does() {
        for high in 0..=u32::from(u16::MAX) {
            for value in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| f32::from_bits(high << 16 | low)) {
                let rounded = bf16::from_f32(value);
                assert_eq!(bf16::narrow(value).to_bits(), rounded.to_bits());
                assert_eq!(rounded.widen().to_bits(), rounded.to_f32().to_bits());
            }
        }
    }
}
