//! The product for instructions that multiply a 2 x 2 block at once, each side holding two words of two rows or columns.

use std::sync::Arc;

use super::Registers;
use super::product::Product;
use crate::cpu::conv::format::Format;
use crate::cpu::conv::pairs::Pair;

type Word<B> = <<B as Blocks>::Format as Format>::Word;

/// The columns that come out of two blocks as one vector per row.
const LANES: usize = 4;

/// One instruction on blocks, such as Arm's `smmla`.
///
/// # Safety
/// The `unsafe` functions need a CPU on which `is_available` holds, and pointers that are valid for what they name.
pub(in crate::cpu::conv) trait Blocks {
    type Format: Format;
    /// Two words of one row or column, then two of the next.
    type Operand: Copy;
    /// The first row's two sums, then the second's.
    type Block: Copy;
    const NAME: &'static str;

    fn is_available() -> bool;
    /// Calls `work`, and compiles what is inlined into it for these instructions.
    unsafe fn enabled(work: impl FnOnce());

    /// Two words from each address.
    unsafe fn rows(first: *const Word<Self>, second: *const Word<Self>) -> Self::Operand;
    /// Four words.
    unsafe fn columns(words: *const Word<Self>) -> Self::Operand;
    unsafe fn zero() -> Self::Block;
    unsafe fn multiply_add(sum: Self::Block, rows: Self::Operand, columns: Self::Operand) -> Self::Block;
    /// The four sums of each row of two blocks side by side.
    unsafe fn split(blocks: [Self::Block; 2]) -> [[<Self::Format as Format>::Accumulator; LANES]; 2];
}

impl<F: Format> Registers<F> {
    /// The kernel for this instruction, if this CPU has it. The format's sums must start from zero.
    pub(in crate::cpu::conv) fn of_blocks<B: Blocks<Format = F>>() -> Option<Arc<Self>> {
        B::is_available()
            .then(|| Arc::new(Self { name: B::NAME, lanes: LANES, vectors: 3, run: 2, multiply: multiply::<B> }))
    }
}

/// # Safety
/// The CPU must have the instruction, and every address that [`Product`] describes must be valid. The left words must be
/// contiguous and even in number, and the right ones in runs of two.
unsafe fn multiply<B: Blocks>(product: &Product<B::Format>) {
    // SAFETY: the caller's promise.
    unsafe {
        B::enabled(
            #[inline(always)]
            || match product.width / LANES {
                3 => tiles::<B, 3>(product),
                2 => tiles::<B, 2>(product),
                _ => tiles::<B, 1>(product),
            },
        )
    }
}

#[inline(always)]
unsafe fn tiles<B: Blocks, const V: usize>(product: &Product<B::Format>) {
    let mut rest = product.pairs;
    while !rest.is_empty() {
        let pairs = &rest[..rest.len().min(8)];
        product.prefetch_after(pairs.len(), rest);
        // SAFETY: the promise of `multiply`.
        unsafe { if pairs.len() > 4 { tile::<B, 4, V>(product, pairs) } else { tile::<B, 2, V>(product, pairs) } }
        rest = &rest[pairs.len()..];
    }
}

/// From one to `2 * R` pairs. The last stands in for those that are missing.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<B: Blocks, const R: usize, const V: usize>(product: &Product<B::Format>, pairs: &[Pair]) {
    let &Product { left, left_row, depth, right, out, out_row, .. } = product;
    // SAFETY: every address is one that `Product` describes.
    unsafe {
        let (mut rows, mut sums) = ([[left; 2]; R], [[[B::zero(); 2]; V]; R]);
        for row in 0..2 * R {
            rows[row / 2][row % 2] = left.add(pairs[row.min(pairs.len() - 1)].input as usize * left_row);
        }
        for step in 0..depth / 2 {
            let (at, mut values) = (2 * step, [B::columns(right); R]);
            for r in 0..R {
                values[r] = B::rows(rows[r][0].add(at), rows[r][1].add(at));
            }
            for block in 0..2 * V {
                let weights = B::columns(right.add(at * V * LANES + 4 * block));
                for r in 0..R {
                    sums[r][block / 2][block % 2] = B::multiply_add(sums[r][block / 2][block % 2], values[r], weights);
                }
            }
        }
        for row in 0..2 * R {
            let Some(pair) = pairs.get(row) else { break };
            let tail = std::slice::from_raw_parts(rows[row / 2][row % 2].add(depth), <B::Format as Format>::TAIL);
            let out = out.wrapping_add(pair.slot as usize * out_row).cast::<[_; LANES]>();
            for v in 0..V {
                out.add(v).write(B::Format::added(out.add(v).read(), B::split(sums[row / 2][v])[row % 2], tail));
            }
        }
    }
}

/// The instruction in scalar code, to test the tiling on any CPU.
#[cfg(test)]
pub(in crate::cpu::conv) struct Portable<F>(std::marker::PhantomData<F>);

// Each body does only what the contract of `Blocks` allows.
#[cfg(test)]
#[allow(unsafe_op_in_unsafe_fn)]
impl<F: Format> Blocks for Portable<F> {
    type Format = F;
    type Operand = [[F::Word; 2]; 2];
    type Block = [[F::Accumulator; 2]; 2];
    const NAME: &'static str = "portable blocks";

    fn is_available() -> bool {
        true
    }

    unsafe fn enabled(work: impl FnOnce()) {
        work()
    }

    unsafe fn rows(first: *const F::Word, second: *const F::Word) -> Self::Operand {
        [first, second].map(|words| words.cast::<[F::Word; 2]>().read())
    }

    unsafe fn columns(words: *const F::Word) -> Self::Operand {
        words.cast::<Self::Operand>().read()
    }

    unsafe fn zero() -> Self::Block {
        Default::default()
    }

    unsafe fn multiply_add(sum: Self::Block, rows: Self::Operand, columns: Self::Operand) -> Self::Block {
        let dot =
            |r: usize, c: usize| (0..2).fold(sum[r][c], |sum, at| F::multiply_add(sum, rows[r][at], columns[c][at]));
        [[dot(0, 0), dot(0, 1)], [dot(1, 0), dot(1, 1)]]
    }

    unsafe fn split([a, b]: [Self::Block; 2]) -> [[F::Accumulator; LANES]; 2] {
        [0, 1].map(|row| [a[row][0], a[row][1], b[row][0], b[row][1]])
    }
}
