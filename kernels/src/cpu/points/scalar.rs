//! What geometry needs of `f32` and `f64`.

use crate::cpu::conv::Multiplier;
use crate::cpu::float::Real;

pub(crate) trait Scalar: Real {
    /// A distance and a point's index in one integer, which sorts by the distance first.
    type Rank: Ord + Copy;
    const INFINITY: Self;

    fn rank(self, index: u32) -> Self::Rank;
    fn unrank(rank: Self::Rank) -> (Self, u32);
    fn multiplier(columns: usize) -> Multiplier<Self>;

    fn of(value: f64) -> Self;
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    fn atan(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn next_down(self) -> Self;
    fn to_index(self) -> u32;

    /// The larger of the two, or `bound` for NaN: one instruction, unlike `max`.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        if self > bound { self } else { bound }
    }

    /// The smaller of the two, or `bound` for NaN.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        if self < bound { self } else { bound }
    }
}

macro_rules! scalar {
    ($type:ty, $rank:ty, $multiplier:ident) => {
        scalar!($type, $rank, $multiplier, abs(), floor(), atan(), next_down(), copysign(sign));
    };
    ($type:ty, $rank:ty, $multiplier:ident, $($inherent:ident($($argument:ident)?)),+) => {
        impl Scalar for $type {
            type Rank = $rank;
            const INFINITY: Self = Self::INFINITY;

            // The bits of floats that are not negative sort like the floats.
            #[inline(always)]
            fn rank(self, index: u32) -> $rank {
                <$rank>::from(self.to_bits()) << 32 | <$rank>::from(index)
            }

            #[inline(always)]
            fn unrank(rank: $rank) -> (Self, u32) {
                (Self::from_bits((rank >> 32) as _), rank as u32)
            }

            fn multiplier(columns: usize) -> Multiplier<Self> {
                Multiplier::$multiplier(columns)
            }

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as _
            }

            #[inline(always)]
            fn to_index(self) -> u32 {
                self as u32
            }

            $(#[inline(always)]
            fn $inherent(self $(, $argument: Self)?) -> Self {
                self.$inherent($($argument)?)
            })+
        }
    };
}

scalar!(f32, u64, for_f32);
scalar!(f64, u128, for_f64);
