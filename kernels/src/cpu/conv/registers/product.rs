//! The register-tiled product, written once for every vector width and format.

use super::arithmetic::{Arithmetic, Word, tile_rows, with_constant, with_rows, with_vectors};
use crate::cpu::conv::format::Format;
use crate::cpu::conv::pairs::Pair;
use crate::cpu::memory::{prefetch, prefetch_far, prefetch_run};

/// How much of a row is fetched ahead; the hardware's prefetcher follows from there.
const PREFETCHED_WORDS: usize = 128;
/// The words of a cache line, in all formats but `f64`.
const LINE: usize = 16;

/// For each pair, `out[slot] += left[input] @ right`, on one panel of columns.
pub(super) struct Product<'a, F: Format> {
    pub(super) pairs: &'a [Pair],
    /// Word `d` of row `i` is at `left + i * left_row + d * left_step`, for `d` below `depth + F::TAIL`.
    pub(super) left: *const F::Word,
    pub(super) left_row: usize,
    pub(super) left_step: usize,
    pub(super) depth: usize,
    /// Whether the left rows are contiguous and may be far from the cache, so that fetching them ahead pays.
    pub(super) cold: bool,
    /// `depth` rows of `width` words.
    pub(super) right: *const F::Word,
    /// A multiple of the lanes, up to the widest panel.
    pub(super) width: usize,
    /// The `width` sums of slot `s` are at `out + s * out_row`. The pointer itself may lie outside its buffer.
    pub(super) out: *mut F::Sum,
    pub(super) out_row: usize,
    /// The right operand of the next product, if it is to be fetched during this one.
    pub(super) upcoming: &'a [F::Word],
}

impl<F: Format> Product<'_, F> {
    /// Starts loading what follows a tile of the first `rows` of `pairs`.
    #[inline(always)]
    pub(super) fn prefetch_after(&self, rows: usize, pairs: &[Pair]) {
        if self.cold {
            for next in &pairs[rows..pairs.len().min(2 * rows)] {
                let row = self.left.wrapping_add(next.input as usize * self.left_row);
                prefetch_run(row, self.left_row.min(PREFETCHED_WORDS));
            }
        }
    }
}

/// # Safety
/// The CPU must have the instructions of `A`, and every address that [`Product`] describes must be valid.
pub(super) unsafe fn multiply<A: Arithmetic>(product: &Product<A::Format>) {
    // SAFETY: the caller's promise.
    unsafe {
        A::enabled(
            #[inline(always)]
            || with_vectors!(A, product.width / A::LANES, V => tiles::<A, V>(product)),
        )
    }
}

#[inline(always)]
unsafe fn tiles<A: Arithmetic, const V: usize>(product: &Product<A::Format>) {
    let (mut rest, mut upcoming) = (product.pairs, product.upcoming);
    while !rest.is_empty() {
        let rows = tile_rows::<A>(V, rest.len());
        product.prefetch_after(rows, rest);
        // SAFETY: the promise of `multiply`, and `rest` has at least `rows` pairs.
        unsafe {
            if upcoming.is_empty() {
                with_rows!(A, V, rows, R => tile::<A, R, V, false>(product, rest, upcoming.as_ptr()));
            } else {
                with_rows!(A, V, rows, R => tile::<A, R, V, true>(product, rest, upcoming.as_ptr()));
                upcoming = upcoming.get(product.depth * LINE..).unwrap_or_default();
            }
        }
        rest = &rest[rows..];
    }
}

/// The first `R` of `pairs`. With `FETCH`, each step asks for a line from `upcoming` on.
///
/// Iterators would not inherit the caller's instruction set, hence the index loops.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<A: Arithmetic, const R: usize, const V: usize, const FETCH: bool>(
    product: &Product<A::Format>,
    pairs: &[Pair],
    mut upcoming: *const Word<A>,
) {
    let &Product { left, left_row, left_step, depth, mut right, out, out_row, .. } = product;
    // SAFETY: every address is one that `Product` describes.
    unsafe {
        let pairs = &pairs[..R];
        let mut rows = [left; R];
        let mut sums = [[A::start(left.add(pairs[0].input as usize * left_row).wrapping_add(depth * left_step)); V]; R];
        for r in 0..R {
            rows[r] = left.add(pairs[r].input as usize * left_row);
            sums[r] = [A::start(rows[r].wrapping_add(depth * left_step)); V];
            for line in 0..(V * A::LANES).div_ceil(LINE) {
                prefetch(out.wrapping_add(pairs[r].slot as usize * out_row + line * LINE));
            }
        }
        let mut at = 0;
        for _ in 0..depth {
            let mut weights = [A::load(right); V];
            for v in 1..V {
                weights[v] = A::load(right.add(v * A::LANES));
            }
            for r in 0..R {
                let value = A::splat(rows[r].add(at));
                for v in 0..V {
                    sums[r][v] = A::multiply_add(sums[r][v], value, weights[v]);
                }
            }
            if FETCH {
                prefetch_far(upcoming);
                upcoming = upcoming.wrapping_add(LINE);
            }
            right = right.wrapping_add(V * A::LANES);
            at += left_step;
        }
        for r in 0..R {
            let out = out.wrapping_add(pairs[r].slot as usize * out_row);
            for v in 0..V {
                A::add_to(out.add(v * A::LANES), sums[r][v], rows[r].wrapping_add(at));
            }
        }
    }
}
