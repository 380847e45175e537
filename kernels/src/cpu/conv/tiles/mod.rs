//! Kernels for a matrix unit with eight tiles of 16 x 16 words, such as AMX. Their rows are copied into tiles first.

#[cfg(target_arch = "x86_64")]
pub(super) mod amx;
#[cfg(test)]
pub(super) mod emulated;
mod forward;
mod outer;
mod unit;

use std::marker::PhantomData;
use std::sync::Arc;

use half::bf16;

use self::unit::{SIDE, TileFormat, Unit};
use super::kernel::{GradientKernel, Layout, Microkernel, Span, Tile};

pub(super) struct Tiles<U>(PhantomData<fn() -> U>);

impl<U: Unit> Tiles<U> {
    /// The kernels of this unit, if this CPU has it and this process may use it.
    pub(super) fn new() -> Option<Arc<Self>> {
        U::is_available().then(|| Arc::new(Self(PhantomData)))
    }
}

impl<U: Unit, F: TileFormat> Microkernel<F> for Tiles<U> {
    fn name(&self) -> &'static str {
        U::NAME
    }

    fn layout(&self, _: usize) -> Layout {
        // A CPU with AMX has 2 MiB of L2 cache, and long lists of pairs fill the tiles.
        Layout { lanes: SIDE, panel: SIDE, steps: SIDE, run: 1, task_columns: 8 * SIDE, tile_sums: 1 << 17 }
    }

    unsafe fn accumulate(&self, tile: &Tile<F>, sums: &mut [F::Sum], room: &mut Vec<F::Word>) {
        // SAFETY: the caller's promise, and `new` found the unit.
        unsafe {
            U::configured(
                #[inline(always)]
                |unit| forward::accumulate(unit, tile, sums, room),
            )
        }
    }
}

impl<U: Unit> GradientKernel<bf16> for Tiles<U> {
    fn padding(&self) -> [usize; 2] {
        [SIDE; 2]
    }

    unsafe fn accumulate(&self, span: &Span<bf16>, sums: &mut [&mut [f32]]) {
        // SAFETY: `new` found the unit.
        unsafe {
            U::configured(
                #[inline(always)]
                |unit| outer::accumulate(unit, span, sums),
            )
        }
    }
}
