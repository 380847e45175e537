//! Which microkernel serves each number format on this CPU.

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
pub(super) use super::aarch64::native;
use super::format::{Bf16Pairs, I8Quads, I16Pairs, Plain};
use super::microkernel::Microkernel;
use super::portable;
#[cfg(target_arch = "x86_64")]
pub(super) use super::x86_64::native;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn native() -> super::microkernel::Native {
    Default::default()
}

#[derive(Clone, Copy)]
pub(crate) struct Microkernels {
    pub(super) f32: Microkernel<Plain<f32>>,
    pub(super) f64: Microkernel<Plain<f64>>,
    /// Without it, `bf16` is widened to `f32`.
    pub(super) bf16: Option<Microkernel<Bf16Pairs>>,
    pub(super) i16: Microkernel<I16Pairs>,
    /// Without it, 8-bit integers are widened to 16 bits.
    pub(super) i8: Option<Microkernel<I8Quads>>,
}

/// The fastest of each format.
impl Default for Microkernels {
    fn default() -> Self {
        static BEST: LazyLock<Microkernels> = LazyLock::new(|| {
            let native = native();
            Microkernels {
                f32: native.f32.first().copied().unwrap_or(portable::kernel::<_, 4, 2>()),
                f64: portable::kernel::<_, 2, 2>(),
                bf16: native.bf16.first().copied(),
                i16: native.i16.first().copied().unwrap_or(portable::kernel::<_, 4, 2>()),
                i8: native.i8.first().copied(),
            }
        });
        *BEST
    }
}
