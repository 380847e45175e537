//! A matrix unit in scalar code, on which any CPU tests the kernels for AMX.

use std::mem::transmute_copy;

use super::unit::{SIDE, TileFormat, Unit};

type Bytes = [u8; 4];

pub(in crate::cpu::conv) struct Emulated([[[Bytes; SIDE]; SIDE]; 8]);

// Each body does only what the contract of `Unit` allows.
#[allow(unsafe_op_in_unsafe_fn)]
impl Unit for Emulated {
    const NAME: &'static str = "emulated amx";

    fn is_available() -> bool {
        true
    }

    /// The tiles start as NaN, so that a result shows the use of one that was not set.
    unsafe fn configured(work: impl FnOnce(&mut Self)) {
        work(&mut Self([[[[0xff; 4]; SIDE]; SIDE]; 8]))
    }

    fn zero<const T: usize>(&mut self) {
        self.0[T] = Default::default();
    }

    unsafe fn load<const T: usize, W>(&mut self, words: *const W, row: usize) {
        self.0[T] = std::array::from_fn(|at| words.add(at * row).cast::<[Bytes; SIDE]>().read());
    }

    unsafe fn store<const T: usize, W>(&mut self, words: *mut W, row: usize) {
        (0..SIDE).for_each(|at| words.add(at * row).cast::<[Bytes; SIDE]>().write(self.0[T][at]));
    }

    fn multiply_add<F: TileFormat, const SUM: usize, const LEFT: usize, const RIGHT: usize>(&mut self) {
        let (left, right) = (self.0[LEFT], self.0[RIGHT]);
        for (sums, left) in self.0[SUM].iter_mut().zip(left) {
            for (left, right) in left.iter().zip(right) {
                for (sum, right) in sums.iter_mut().zip(&right) {
                    // SAFETY: the words and accumulators of a `TileFormat` are four plain bytes.
                    *sum = unsafe {
                        transmute_copy(&F::multiply_add(
                            transmute_copy(sum),
                            transmute_copy(left),
                            transmute_copy(right),
                        ))
                    };
                }
            }
        }
    }

    unsafe fn pad<W>(&self, words: *const W, len: usize, out: *mut W) {
        out.write_bytes(0, SIDE);
        words.copy_to_nonoverlapping(out, len);
    }

    unsafe fn transpose<W>(&self, words: *const W, row: usize, out: *mut W) {
        (0..SIDE * SIDE).for_each(|at| out.add(at).write(words.add(at % SIDE * row + at / SIDE).read()));
    }
}
