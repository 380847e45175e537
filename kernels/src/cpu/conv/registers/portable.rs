//! Vectors as arrays, for any CPU and any width.

use std::marker::PhantomData;
use std::slice::from_raw_parts;

use super::arithmetic::Arithmetic;
use crate::cpu::conv::format::Format;

pub(in crate::cpu::conv) struct Portable<F, const LANES: usize, const VECTORS: usize>(PhantomData<F>);

// Each body does only what the contract of `Arithmetic` allows.
#[allow(unsafe_op_in_unsafe_fn)]
impl<F: Format, const LANES: usize, const VECTORS: usize> Arithmetic for Portable<F, LANES, VECTORS> {
    type Format = F;
    type Operand = [F::Word; LANES];
    type Accumulator = [F::Accumulator; LANES];
    const NAME: &'static str = "portable";
    const LANES: usize = LANES;
    const VECTORS: usize = VECTORS;

    fn is_available() -> bool {
        true
    }

    unsafe fn enabled(work: impl FnOnce()) {
        work()
    }

    unsafe fn load(words: *const F::Word) -> Self::Operand {
        words.cast::<Self::Operand>().read()
    }

    unsafe fn splat(word: *const F::Word) -> Self::Operand {
        [word.read(); LANES]
    }

    unsafe fn start(tail: *const F::Word) -> Self::Accumulator {
        [F::start(from_raw_parts(tail, F::TAIL)); LANES]
    }

    unsafe fn multiply_add(sum: Self::Accumulator, left: Self::Operand, right: Self::Operand) -> Self::Accumulator {
        std::array::from_fn(|lane| F::multiply_add(sum[lane], left[lane], right[lane]))
    }

    unsafe fn add_to(out: *mut F::Sum, sum: Self::Accumulator, tail: *const F::Word) {
        for (lane, sum) in sum.into_iter().enumerate() {
            *out.add(lane) += F::finish(sum, from_raw_parts(tail, F::TAIL));
        }
    }
}
