//! Intel's AMX. Its intrinsics and its detection are unstable, hence `asm!` and `cpuid`.

use std::arch::x86_64::*;
use std::arch::{asm, is_x86_feature_detected};

use super::unit::{SIDE, TileFormat, Unit};

/// The operand of `ldtilecfg`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(64))]
struct Config {
    /// 0 while the unit is not in use.
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Config {
    fn uniform(rows: u8) -> Self {
        let mut config = Self { palette: 1, ..Self::default() };
        config.row_bytes[..8].fill(64);
        config.rows[..8].fill(rows);
        config
    }

    /// # Safety
    /// AMX must be available.
    unsafe fn current() -> Self {
        let mut config = Self::default();
        // SAFETY: it writes 64 bytes.
        unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut config, options(nostack, preserves_flags)) };
        config
    }

    /// Clears the tiles. With no palette, it also spares the system saving them.
    ///
    /// # Safety
    /// AMX must be available.
    unsafe fn apply(&self) {
        // SAFETY: it reads 64 bytes, which either came from the unit or are valid for palette 1.
        unsafe { asm!("ldtilecfg [{}]", in(reg) self, options(nostack, readonly, preserves_flags)) };
    }
}

/// This thread's unit, with eight whole tiles.
pub(in crate::cpu::conv) struct Amx {
    /// candle configures each of its threads only once.
    found: Config,
}

impl Drop for Amx {
    fn drop(&mut self) {
        // SAFETY: only `configured` makes one.
        unsafe { self.found.apply() };
    }
}

/// Linux lends the tiles only to a process that asks, and may refuse.
fn is_permitted() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: this request takes no address.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

// Each body does only what the contract of `Unit` allows. The compiler itself never uses a tile.
#[allow(unsafe_op_in_unsafe_fn)]
impl Unit for Amx {
    const NAME: &'static str = "amx";

    fn is_available() -> bool {
        const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && __cpuid_count(7, 0).edx & BF16_TILE_INT8 == BF16_TILE_INT8
            && is_permitted()
    }

    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn configured(work: impl FnOnce(&mut Self)) {
        let mut unit = Self { found: Config::current() };
        Config::uniform(SIDE as u8).apply();
        work(&mut unit)
    }

    #[inline(always)]
    fn zero<const T: usize>(&mut self) {
        // SAFETY: `self` proves that the unit is configured.
        unsafe { asm!("tilezero tmm{}", const T, options(nostack, nomem, preserves_flags)) };
    }

    #[inline(always)]
    unsafe fn load<const T: usize, W>(&mut self, words: *const W, row: usize) {
        asm!("tileloadd tmm{}, [{} + {} * 4]", const T, in(reg) words, in(reg) row, options(nostack, readonly, preserves_flags));
    }

    #[inline(always)]
    unsafe fn store<const T: usize, W>(&mut self, words: *mut W, row: usize) {
        asm!("tilestored [{} + {} * 4], tmm{}", in(reg) words, in(reg) row, const T, options(nostack, preserves_flags));
    }

    #[inline(always)]
    fn multiply_add<F: TileFormat, const SUM: usize, const LEFT: usize, const RIGHT: usize>(&mut self) {
        // SAFETY: `self` proves that the unit is configured.
        unsafe {
            if F::GROUP == 2 {
                asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUM, const LEFT, const RIGHT, options(nostack, nomem, preserves_flags));
            } else {
                asm!("tdpbssd tmm{}, tmm{}, tmm{}", const SUM, const LEFT, const RIGHT, options(nostack, nomem, preserves_flags));
            }
        }
    }

    #[inline(always)]
    unsafe fn pad<W>(&self, words: *const W, len: usize, out: *mut W) {
        _mm512_storeu_ps(out.cast(), _mm512_maskz_loadu_ps((1 << len) - 1, words.cast()));
    }

    /// Blocks of 4 x 4 words reach their places as they are loaded, and are then transposed within each quarter.
    #[inline(always)]
    unsafe fn transpose<W>(&self, words: *const W, row: usize, out: *mut W) {
        let (words, out) = (words.cast::<f32>(), out.cast::<f32>());
        for column in [0, 4, 8, 12] {
            let mut rows = [_mm512_setzero_ps(); 4];
            for (at, vector) in rows.iter_mut().enumerate() {
                let first = words.add(at * row + column);
                *vector = _mm512_castps128_ps512(_mm_loadu_ps(first));
                *vector = _mm512_insertf32x4::<1>(*vector, _mm_loadu_ps(first.add(4 * row)));
                *vector = _mm512_insertf32x4::<2>(*vector, _mm_loadu_ps(first.add(8 * row)));
                *vector = _mm512_insertf32x4::<3>(*vector, _mm_loadu_ps(first.add(12 * row)));
            }
            let [a, b, c, d] = rows;
            let halves = [
                [_mm512_unpacklo_ps(a, b), _mm512_unpacklo_ps(c, d)],
                [_mm512_unpackhi_ps(a, b), _mm512_unpackhi_ps(c, d)],
            ];
            for (half, [upper, lower]) in halves.into_iter().enumerate() {
                let out = out.add((column + 2 * half) * SIDE);
                _mm512_storeu_ps(out, _mm512_shuffle_ps::<0x44>(upper, lower));
                _mm512_storeu_ps(out.add(SIDE), _mm512_shuffle_ps::<0xee>(upper, lower));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use super::super::unit::TILE;
    use super::*;

    #[test]
    fn rows_are_padded_and_transposed() {
        #[target_feature(enable = "avx512f")]
        fn check() {
            // These two need only the vectors, so more CPUs can run them.
            let (unit, row) = (ManuallyDrop::new(Amx { found: Config::default() }), SIDE + 3);
            let (words, mut out) = (Vec::from_iter(1..=SIDE as u32 * row as u32), [u32::MAX; TILE]);
            // SAFETY: `words` has 16 rows, and `out` is a tile.
            unsafe { unit.transpose(words.as_ptr(), row, out.as_mut_ptr()) };
            assert_eq!(out, std::array::from_fn(|at| words[at % SIDE * row + at / SIDE]));
            for len in 1..SIDE {
                // SAFETY: as above.
                unsafe { unit.pad(words.as_ptr(), len, out.as_mut_ptr()) };
                assert_eq!(out[..SIDE], [&words[..len], &[0; SIDE][len..]].concat());
            }
        }
        if !is_x86_feature_detected!("avx512f") {
            return println!("skipped: this CPU has no AVX-512");
        }
        // SAFETY: the CPU has the feature.
        unsafe { check() }
    }

    #[test]
    fn a_thread_gets_its_own_configuration_back() {
        if !Amx::is_available() {
            return println!("skipped: this CPU has no AMX");
        }
        for own in [Config::uniform(5), Config::default()] {
            // SAFETY: AMX is available.
            unsafe {
                own.apply();
                Amx::configured(|_| assert_eq!(Config::current(), Config::uniform(16)));
                assert_eq!(Config::current(), own);
            }
        }
    }
}
