//! Small dense products that stay in the L1 cache, as attention has them.

use std::sync::Arc;

use super::arithmetic::{Arithmetic, tile_rows, with_constant, with_rows, with_vectors};
use super::{Left, even_panel};
use crate::cpu::conv::format::Format;

pub(crate) struct Dense<F: Format> {
    lanes: usize,
    vectors: usize,
    /// Needs only that every address of the panel is valid.
    multiply: unsafe fn(&Panel<F>),
}

/// `width` columns of a product.
struct Panel<'a, F: Format> {
    left: &'a Left<'a, F::Word>,
    rows: usize,
    right: *const F::Word,
    out: *mut F::Sum,
    /// The length of a row of both.
    columns: usize,
    width: usize,
    adds: bool,
}

impl<F: Format<Accumulator = <F as Format>::Sum>> Dense<F> {
    /// The kernel for these instructions, if this CPU has them.
    pub(in crate::cpu::conv) fn of<A: Arithmetic<Format = F>>() -> Option<Arc<Self>> {
        const { assert!(F::TAIL == 0 && size_of::<A::Accumulator>() == A::LANES * size_of::<F::Sum>()) };
        A::is_available().then(|| Arc::new(Self { lanes: A::LANES, vectors: A::VECTORS, multiply: multiply::<A> }))
    }
}

impl<F: Format> Dense<F> {
    /// What the columns of a product must be a multiple of.
    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// The columns that fill the registers.
    pub(crate) fn best_columns(&self) -> usize {
        self.lanes * self.vectors
    }

    /// `out = left @ right`, for as many rows of `columns` as `out` has.
    pub(crate) fn set(&self, out: &mut [F::Sum], left: Left<F::Word>, right: &[F::Word], columns: usize) {
        self.run(out, &left, right, columns, false);
    }

    /// `out += left @ right`.
    pub(crate) fn add(&self, out: &mut [F::Sum], left: Left<F::Word>, right: &[F::Word], columns: usize) {
        self.run(out, &left, right, columns, true);
    }

    fn run(&self, out: &mut [F::Sum], left: &Left<F::Word>, right: &[F::Word], columns: usize, adds: bool) {
        let (rows, panel) = (out.len() / columns, even_panel(columns, self.lanes, self.vectors));
        assert!(
            rows > 0 && left.depth > 0 && columns.is_multiple_of(self.lanes) && left.depth * columns <= right.len()
        );
        assert!((rows - 1) * left.row + (left.depth - 1) * left.step < left.values.len());
        for first in (0..columns).step_by(panel) {
            let (right, out, width) = (right[first..].as_ptr(), out[first..].as_mut_ptr(), panel.min(columns - first));
            // SAFETY: the assertions cover every address, and `out` is borrowed exclusively.
            unsafe { (self.multiply)(&Panel { left, rows, right, out, columns, width, adds }) };
        }
    }
}

/// # Safety
/// The CPU must have the instructions of `A`, and every address that [`Panel`] describes must be valid.
unsafe fn multiply<A: Arithmetic>(panel: &Panel<A::Format>) {
    // SAFETY: the caller's promise.
    unsafe {
        A::enabled(
            #[inline(always)]
            || with_vectors!(A, panel.width / A::LANES, V => tiles::<A, V>(panel)),
        )
    }
}

#[inline(always)]
unsafe fn tiles<A: Arithmetic, const V: usize>(panel: &Panel<A::Format>) {
    let mut first = 0;
    while first < panel.rows {
        let rows = tile_rows::<A>(V, panel.rows - first);
        // SAFETY: the promise of `multiply`.
        unsafe { with_rows!(A, V, rows, R => tile::<A, R, V>(panel, first)) };
        first += rows;
    }
}

/// `R` rows from `first` on.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<A: Arithmetic, const R: usize, const V: usize>(panel: &Panel<A::Format>, first: usize) {
    let &Panel { left: &Left { values, row, step, depth }, mut right, out, columns, adds, .. } = panel;
    // SAFETY: every address is one that `Panel` describes. The format has no tail, and an accumulator is its sums.
    unsafe {
        let (mut left, out) = (values.as_ptr().add(first * row), out.add(first * columns));
        let at = |r: usize, v: usize| out.add(r * columns + v * A::LANES).cast::<A::Accumulator>();
        let mut sums = [[A::start(left); V]; R];
        if adds {
            for r in 0..R {
                for v in 0..V {
                    sums[r][v] = at(r, v).read_unaligned();
                }
            }
        }
        for _ in 0..depth {
            let mut words = [A::load(right); V];
            for v in 1..V {
                words[v] = A::load(right.add(v * A::LANES));
            }
            for r in 0..R {
                let value = A::splat(left.add(r * row));
                for v in 0..V {
                    sums[r][v] = A::multiply_add(sums[r][v], value, words[v]);
                }
            }
            (left, right) = (left.wrapping_add(step), right.wrapping_add(columns));
        }
        for r in 0..R {
            for v in 0..V {
                at(r, v).write_unaligned(sums[r][v]);
            }
        }
    }
}
