//! Ragged lists of rows.

use candle_core::{Device, Tensor};

/// For each of some target rows, a list of source rows, optionally weighted: a sparse matrix in CSR form.
///
/// An entry that names no source row, such as [`MISSING`](crate::MISSING), is a hole and is skipped. So are the
/// entries after the last list.
#[derive(Clone, Debug)]
pub struct RowLists {
    pub(crate) splits: Tensor,
    pub(crate) index: Tensor,
    pub(crate) weights: Option<Tensor>,
    pub(crate) sources: usize,
}

/// What [`RowLists::sum`] does to its terms and its results. A divisor of zero divides by one.
#[derive(Clone, Copy, Default)]
pub struct SumOptions<'a> {
    /// Divides each source row: `f64`, one per source.
    pub source_divisors: Option<&'a Tensor>,
    /// Divides each sum: `f64`, one per list.
    pub list_divisors: Option<&'a Tensor>,
    /// `u32 [sources, channels]`: an element counts only in the list that this names.
    pub only_for: Option<&'a Tensor>,
}

impl RowLists {
    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.splits.elem_count() - 1
    }

    /// The number of source rows.
    pub fn sources(&self) -> usize {
        self.sources
    }

    /// Where each list starts, and where the last one ends.
    pub fn splits(&self) -> &Tensor {
        &self.splits
    }

    /// The source row of each entry.
    pub fn index(&self) -> &Tensor {
        &self.index
    }

    /// The device that holds the lists.
    pub fn device(&self) -> &Device {
        self.splits.device()
    }
}
