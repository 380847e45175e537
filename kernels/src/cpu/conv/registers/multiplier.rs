//! The microkernel on plain slices, for callers that assemble their own operands.

use std::sync::Arc;

use super::Registers;
use super::product::Product;
use crate::cpu::conv::choice::Microkernels;
use crate::cpu::conv::format::Plain;
use crate::cpu::conv::pairs::Pair;
use crate::cpu::float::Real;

/// Multiplies small matrices whose right operands and results have a fixed number of columns.
pub(crate) struct Multiplier<R: Real> {
    kernel: Arc<Registers<Plain<R>>>,
    columns: usize,
    panel: usize,
}

/// A left operand: element `d` of row `i` is `values[i * row + d * step]`, for `d` below `depth`.
pub(crate) struct Left<'a, R> {
    pub(crate) values: &'a [R],
    pub(crate) row: usize,
    pub(crate) step: usize,
    pub(crate) depth: usize,
}

impl Multiplier<f32> {
    pub(crate) fn for_f32(columns: usize) -> Self {
        Self::new(Microkernels::default().f32.forward, columns)
    }
}

impl Multiplier<f64> {
    pub(crate) fn for_f64(columns: usize) -> Self {
        Self::new(Microkernels::default().f64.forward, columns)
    }
}

impl<R: Real> Multiplier<R> {
    fn new(kernel: Arc<Registers<Plain<R>>>, columns: usize) -> Self {
        Self { panel: super::even_panel(columns, kernel.lanes, kernel.vectors), kernel, columns }
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// The columns rounded up to whole vectors: the length of a row of a result.
    pub(crate) fn padded(&self) -> usize {
        self.columns.next_multiple_of(self.kernel.lanes)
    }

    /// Lays out the given `rows` of `matrix` as a right operand. Its padding is left as it is.
    #[inline(always)]
    pub(crate) fn pack(&self, matrix: &[R], rows: impl ExactSizeIterator<Item = usize> + Clone, right: &mut [R]) {
        for first in (0..self.columns).step_by(self.panel) {
            let width = self.panel.min(self.padded() - first);
            let used = width.min(self.columns - first);
            for (out, row) in right[first * rows.len()..].chunks_exact_mut(width).zip(rows.clone()) {
                let (pieces, rest) = matrix[row * self.columns + first..][..used].as_chunks::<8>();
                let (out_pieces, out_rest) = out[..used].as_chunks_mut::<8>();
                // Adding zero keeps these few vector moves from becoming a call to `memcpy`.
                out_pieces.iter_mut().zip(pieces).for_each(|(out, piece)| *out = piece.map(|value| value + R::zero()));
                out_rest.iter_mut().zip(rest).for_each(|(out, &value)| *out = value + R::zero());
            }
        }
    }

    /// For each pair, `out[slot] += left[input] @ right`.
    #[inline(always)]
    pub(crate) fn multiply_add(&self, pairs: &[Pair], left: Left<R>, right: &[R], out: &mut [R]) {
        let (Left { values, row, step, depth }, padded) = (left, self.padded());
        if pairs.is_empty() || depth == 0 {
            return;
        }
        let (input, slot) = pairs.iter().fold((0, 0), |last, pair| (pair.input.max(last.0), pair.slot.max(last.1)));
        assert!(input as usize * row + (depth - 1) * step < values.len());
        assert!(depth * padded <= right.len() && (slot as usize + 1) * padded <= out.len());
        for first in (0..padded).step_by(self.panel) {
            let width = self.panel.min(padded - first);
            let product = Product {
                pairs,
                left: values.as_ptr(),
                left_row: row,
                left_step: step,
                depth,
                cold: step == 1 && first == 0,
                right: right[first * depth..].as_ptr(),
                width,
                out: out[first..].as_mut_ptr(),
                out_row: padded,
                upcoming: &[],
            };
            // SAFETY: the assertions cover every address, and `out` is borrowed exclusively.
            unsafe { (self.kernel.multiply)(&product) };
        }
    }
}
