//! Which kernel serves each number format on this CPU: a fixed rule, so that every run gives the same bits.

use std::sync::{LazyLock, OnceLock};

use super::format::{Bf16Pairs, Plain};
use super::kernel::{IntegerKernel, Narrow};
use super::registers::portable::Portable;
use super::registers::{Dense, Registers, Wide};

#[derive(Clone)]
pub(crate) struct Microkernels {
    pub(super) f32: Wide<f32>,
    pub(super) f64: Wide<f64>,
    /// Chosen on first use, because asking for AMX enlarges the signal frames of the whole process.
    pub(super) narrow: OnceLock<Narrow>,
}

/// The fastest of each format.
impl Default for Microkernels {
    fn default() -> Self {
        static BEST: LazyLock<Microkernels> = LazyLock::new(|| {
            let always = "portable code runs on any CPU";
            let f32 = native::f32().into_iter().chain(Wide::of::<Portable<_, 4, 2>>()).next().expect(always);
            Microkernels { f32, f64: Wide::of::<Portable<_, 2, 2>>().expect(always), narrow: OnceLock::new() }
        });
        BEST.clone()
    }
}

impl Microkernels {
    pub(crate) fn dense_f32(&self) -> &Dense<Plain<f32>> {
        &self.f32.dense
    }

    pub(crate) fn dense_f64(&self) -> &Dense<Plain<f64>> {
        &self.f64.dense
    }

    pub(crate) fn dense_bf16(&self) -> Option<&Dense<Bf16Pairs>> {
        self.narrow().bf16_dense.as_deref()
    }

    /// It has a kernel for int8.
    pub(super) fn narrow(&self) -> &Narrow {
        static BEST: LazyLock<Narrow> = LazyLock::new(|| {
            let mut narrow = native::narrow(Wanted::FasterThanF32);
            narrow.int8.extend(Registers::of::<Portable<_, 4, 2>>().map(|kernel| IntegerKernel::Widened(kernel)));
            narrow
        });
        self.narrow.get_or_init(|| BEST.clone())
    }
}

/// Which of the kernels that a CPU can run are listed.
#[derive(PartialEq)]
pub(super) enum Wanted {
    FasterThanF32,
    #[cfg_attr(not(any(test, target_arch = "x86_64")), expect(dead_code))]
    All,
}

#[cfg(target_arch = "x86_64")]
pub(super) mod native {
    use std::arch::x86_64::__cpuid;

    use super::*;
    use crate::cpu::conv::registers::OuterProducts;
    use crate::cpu::conv::registers::x86_64::*;
    use crate::cpu::conv::tiles::Tiles;
    use crate::cpu::conv::tiles::amx::Amx;

    pub(in crate::cpu::conv) fn f32() -> Vec<Wide<f32>> {
        [Wide::of::<Avx512>(), Wide::of::<Avx2>()].into_iter().flatten().collect()
    }

    pub(in crate::cpu::conv) fn narrow(wanted: Wanted) -> Narrow {
        let mut narrow = Narrow::default();
        if let Some(amx) = Tiles::<Amx>::new() {
            narrow.bf16.push(amx.clone());
            narrow.bf16_gradient.push(amx.clone());
            narrow.int8.push(IntegerKernel::Signed(amx));
        }
        // Intel's `vdpbf16ps` does half the arithmetic per second of its `f32` instructions.
        if wanted == Wanted::All || __cpuid(0).ebx.to_le_bytes() != *b"Genu" {
            narrow.bf16.extend(Registers::of::<Avx512Bf16>().map(|kernel| kernel as _));
            narrow.bf16_dense = Dense::of::<Avx512Bf16>();
            narrow.bf16_gradient.extend(OuterProducts::of::<Avx512Bf16>().map(|kernel| kernel as _));
        }
        narrow.int8.extend(Registers::of::<Avx512Vnni>().map(|kernel| IntegerKernel::Biased(kernel)));
        narrow.int8.extend(Registers::of::<AvxVnni>().map(|kernel| IntegerKernel::Biased(kernel)));
        narrow.int8.extend(Registers::of::<Avx512Words>().map(|kernel| IntegerKernel::Widened(kernel)));
        narrow.int8.extend(Registers::of::<Avx2Words>().map(|kernel| IntegerKernel::Widened(kernel)));
        narrow
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod native {
    use super::*;
    use crate::cpu::conv::registers::aarch64::*;

    pub(in crate::cpu::conv) fn f32() -> Vec<Wide<f32>> {
        Wide::of::<Neon>().into_iter().collect()
    }

    pub(in crate::cpu::conv) fn narrow(wanted: Wanted) -> Narrow {
        let mut narrow = Narrow::default();
        // Apple's cores have four pipes for `f32`, which `bfmmla` is not known to beat.
        if wanted == Wanted::All || !cfg!(target_vendor = "apple") {
            narrow.bf16.extend(Registers::of_blocks::<Bfmmla>().map(|kernel| kernel as _));
        }
        narrow.int8.extend(Registers::of_blocks::<Smmla>().map(|kernel| IntegerKernel::Signed(kernel)));
        narrow.int8.extend(Registers::of::<Sdot>().map(|kernel| IntegerKernel::Signed(kernel)));
        narrow
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) mod native {
    use super::*;

    pub(in crate::cpu::conv) fn f32() -> Vec<Wide<f32>> {
        Vec::new()
    }

    pub(in crate::cpu::conv) fn narrow(_: Wanted) -> Narrow {
        Narrow::default()
    }
}
