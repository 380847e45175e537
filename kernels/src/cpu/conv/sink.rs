//! Where the finished sums of a tile go.

use std::ops::Range;

use candle_core::{Result, WithDType};

use crate::cpu::float::Float;
use crate::cpu::memory::{Scattered, prefetch_span, write_to};
use crate::cpu::norm::Folded;
use crate::cpu::tasks::widest;
use crate::types::norm::Epilogue;
use crate::{Out, View};

/// How many rows ahead the scattered outputs and residuals are asked for.
const STORE_AHEAD: usize = 4;

pub(super) trait Sink<S>: Sync {
    /// Takes a row of `sums` for each of `rows`, which may be padded beyond the `columns`.
    ///
    /// # Safety
    /// No other call may have any of these columns of any of these rows.
    unsafe fn store(&self, rows: &[u32], columns: Range<usize>, sums: &[S]);
}

/// A matrix of features, behind an epilogue.
struct Features<'a, T: Float> {
    epilogue: &'a Folded<'a, T>,
    out: &'a Scattered<T>,
    width: usize,
}

impl<T: Float> Sink<T::Wide> for Features<'_, T> {
    unsafe fn store(&self, rows: &[u32], columns: Range<usize>, sums: &[T::Wide]) {
        widest(
            #[inline(always)]
            || {
                for (at, (&row, sums)) in rows.iter().zip(sums.chunks_exact(sums.len() / rows.len())).enumerate() {
                    if let Some(&later) = rows.get(at + STORE_AHEAD) {
                        let start = later as usize * self.width + columns.start;
                        prefetch_span(self.out.address().wrapping_add(start), columns.len());
                        if let Some(residual) = self.epilogue.residual() {
                            prefetch_span(residual.as_ptr().wrapping_add(start), columns.len());
                        }
                    }
                    // SAFETY: the caller's promise.
                    let out = unsafe { self.out.part(row as usize * self.width + columns.start, columns.len()) };
                    self.epilogue.store(row as usize, columns.clone(), sums, out);
                }
            },
        )
    }
}

/// The features that `fill` makes from sums in these `units`.
///
/// # Safety
/// `fill` must store every row and column.
pub(super) unsafe fn with_sink<'a, T: Float>(
    epilogue: &Epilogue,
    units: &[T::Wide],
    shape: [usize; 2],
    out: Out<'a>,
    fill: &dyn Fn(&dyn Sink<T::Wide>),
) -> Result<View<'a>> {
    let units: Vec<_> = units.iter().map(|&unit| WithDType::to_f64(unit)).collect();
    let write = |out: &Scattered<T>| {
        Folded::with(epilogue, &units, |epilogue| {
            fill(&Features { epilogue, out, width: shape[1] });
            Ok(())
        })
    };
    // SAFETY: the caller's promise.
    unsafe { write_to(out, &shape, write) }
}
