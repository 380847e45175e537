//! The register-tiled product, written once for every vector width and format.

use super::format::{Bf16Pairs, Format, I8Quads, I16Pairs, Plain};
use super::pairs::Pair;
use crate::cpu::memory::{prefetch, prefetch_run};

/// The rows of a register tile.
const ROWS: usize = 6;
/// How much of a row is fetched ahead; the hardware's prefetcher follows from there.
const PREFETCHED_WORDS: usize = 128;

type Word<A> = <<A as Arithmetic>::Format as Format>::Word;
type Sum<A> = <<A as Arithmetic>::Format as Format>::Sum;

/// The vector operations of one instruction set on one format: the functions of [`Format`], lane by lane.
///
/// # Safety
/// Every function needs a CPU with the implementation's instructions. Pointers need no alignment beyond their type's,
/// and must be valid for `LANES` elements (`load`, `out`), for one (`splat`), or for `Format::TAIL` (`tail`).
pub(super) trait Arithmetic {
    type Format: Format;
    type Operand: Copy;
    type Accumulator: Copy;
    const LANES: usize;
    /// The most vectors in a row of a register tile, from 1 to 4.
    const VECTORS: usize;

    unsafe fn load(words: *const Word<Self>) -> Self::Operand;
    unsafe fn splat(word: *const Word<Self>) -> Self::Operand;
    unsafe fn start(tail: *const Word<Self>) -> Self::Accumulator;
    unsafe fn multiply_add(sum: Self::Accumulator, left: Self::Operand, right: Self::Operand) -> Self::Accumulator;
    unsafe fn add_to(out: *mut Sum<Self>, sum: Self::Accumulator, tail: *const Word<Self>);
}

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
    /// `depth` rows of `width` words, `right_step` apart.
    pub(super) right: *const F::Word,
    pub(super) right_step: usize,
    /// A multiple of the lanes, up to the panel width.
    pub(super) width: usize,
    /// The `width` sums of slot `s` are at `out + s * out_row`. The pointer itself may lie outside its buffer.
    pub(super) out: *mut F::Sum,
    pub(super) out_row: usize,
}

/// A product for one format that this CPU can run: holding one is the proof.
pub(super) struct Microkernel<F: Format> {
    pub(super) name: &'static str,
    pub(super) lanes: usize,
    /// The most columns of one product.
    pub(super) panel: usize,
    run: unsafe fn(&Product<F>),
}

/// The microkernels that a CPU has instructions for, fastest first.
#[derive(Default)]
pub(super) struct Native {
    pub(super) f32: Vec<Microkernel<Plain<f32>>>,
    pub(super) bf16: Vec<Microkernel<Bf16Pairs>>,
    pub(super) i16: Vec<Microkernel<I16Pairs>>,
    pub(super) i8: Vec<Microkernel<I8Quads>>,
}

impl<F: Format> Clone for Microkernel<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F: Format> Copy for Microkernel<F> {}

impl<F: Format> Microkernel<F> {
    /// # Safety
    /// `run` must be [`multiply::<A>`], and this CPU must have the instructions that it is compiled for.
    pub(super) unsafe fn new<A: Arithmetic<Format = F>>(name: &'static str, run: unsafe fn(&Product<F>)) -> Self {
        Self { name, lanes: A::LANES, panel: A::LANES * A::VECTORS, run }
    }

    /// # Safety
    /// Every address that [`Product`] describes must be valid, and nothing else may touch its sums meanwhile.
    pub(super) unsafe fn run(&self, product: &Product<F>) {
        // SAFETY: the promises of `new` and of the caller.
        unsafe { (self.run)(product) }
    }
}

/// # Safety
/// As for [`Microkernel::run`], on a CPU with the instructions of `A`.
#[inline(always)]
pub(super) unsafe fn multiply<A: Arithmetic>(product: &Product<A::Format>) {
    // SAFETY: the caller's promise.
    unsafe {
        match product.width / A::LANES {
            4 if A::VECTORS >= 4 => tiles::<A, 4>(product),
            3 if A::VECTORS >= 3 => tiles::<A, 3>(product),
            2 if A::VECTORS >= 2 => tiles::<A, 2>(product),
            _ => tiles::<A, 1>(product),
        }
    }
}

#[inline(always)]
unsafe fn tiles<A: Arithmetic, const V: usize>(product: &Product<A::Format>) {
    let mut rest = product.pairs;
    while !rest.is_empty() {
        // A tile of one or two rows would wait on its few accumulators, so the last two tiles share their rows.
        let rows = if (ROWS + 1..ROWS + 3).contains(&rest.len()) { 4 } else { rest.len().min(ROWS) };
        if product.cold {
            for next in &rest[rows..rest.len().min(rows + ROWS)] {
                let row = product.left.wrapping_add(next.input as usize * product.left_row);
                prefetch_run(row, product.left_row.min(PREFETCHED_WORDS));
            }
        }
        // SAFETY: the promise of `multiply`, and `rest` has at least `rows` pairs.
        unsafe {
            match rows {
                ROWS => tile::<A, ROWS, V>(product, rest),
                5 => tile::<A, 5, V>(product, rest),
                4 => tile::<A, 4, V>(product, rest),
                3 => tile::<A, 3, V>(product, rest),
                2 => tile::<A, 2, V>(product, rest),
                _ => tile::<A, 1, V>(product, rest),
            }
        }
        rest = &rest[rows..];
    }
}

/// The first `R` of `pairs`. Closures would not inherit the caller's instruction set, hence the index loops.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<A: Arithmetic, const R: usize, const V: usize>(product: &Product<A::Format>, pairs: &[Pair]) {
    let &Product { left, left_row, left_step, depth, mut right, right_step, out, out_row, .. } = product;
    // SAFETY: every address is one that `Product` describes.
    unsafe {
        let mut rows = [left; R];
        let mut sums = [[A::start(left.add(pairs[0].input as usize * left_row).wrapping_add(depth * left_step)); V]; R];
        for r in 0..R {
            rows[r] = left.add(pairs[r].input as usize * left_row);
            sums[r] = [A::start(rows[r].wrapping_add(depth * left_step)); V];
            for line in (0..V * A::LANES).step_by(16) {
                prefetch(out.wrapping_add(pairs[r].slot as usize * out_row + line));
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
            right = right.wrapping_add(right_step);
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
