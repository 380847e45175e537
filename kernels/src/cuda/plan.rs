//! A kernel map on the device.

use std::sync::OnceLock;

use candle_core::{DType, Device, Result, Tensor};

use super::launch::{Grid, NULL, THREADS};
use super::memory::output;
use super::ptx::{self, PlanParameters};
use super::rows::{copy, sequence};
use super::sort::sort;

/// The rows that share a mask.
pub(super) const GROUP_ROWS: usize = 32;
/// The most bits of a sort key: three passes, and enough for a 3x3x3 kernel.
pub(super) const KEY_BITS: usize = 27;

pub(crate) struct Plan {
    pub(super) rows: usize,
    pub(super) offsets: usize,
    /// The `[rows, offsets]` inputs. The identity has none.
    pub(super) table: Option<Tensor>,
    sorted: OnceLock<Sorted>,
}

/// The rows in the order of which offsets they have: `Plan` in `plan.cuh`.
struct Sorted {
    /// `[offsets, rows]`.
    table: Tensor,
    /// The output row of each slot.
    order: Tensor,
    masks: Tensor,
}

impl Plan {
    pub(crate) fn identity(rows: usize) -> Self {
        Self { rows, offsets: 1, table: None, sorted: OnceLock::new() }
    }

    /// With a bit for each offset of each row in `keys`, it is sorted at once. A larger window mostly serves a stem,
    /// whose kernels need no order.
    pub(super) fn new(table: Tensor, keys: Option<Tensor>) -> Result<Self> {
        let (rows, offsets) = table.dims2()?;
        let sorted = keys.map(|keys| Sorted::new(&table, &keys)).transpose()?;
        Ok(Self { rows, offsets, table: Some(table), sorted: sorted.map_or_else(OnceLock::new, OnceLock::from) })
    }

    pub(crate) fn table(&self, device: &Device) -> Result<Tensor> {
        self.table.as_ref().map_or_else(|| sequence(self.rows, 1, device)?.reshape((self.rows, 1)), copy)
    }

    pub(super) fn sorted(&self) -> Result<PlanParameters<'_>> {
        let &Self { rows, offsets, .. } = self;
        let Some(table) = &self.table else {
            return Ok(PlanParameters { table: NULL, order: NULL, masks: NULL, rows, offsets });
        };
        let Sorted { table, order, masks } = match self.sorted.get() {
            Some(sorted) => sorted,
            None => {
                let keys = output(rows, DType::U32, table.device())?;
                // SAFETY: a warp takes each row of the table.
                unsafe { ptx::plan::row_keys(Grid::over(32 * rows).on(table), table, rows, offsets, KEY_BITS, &keys)? };
                let sorted = Sorted::new(table, &keys)?;
                self.sorted.get_or_init(|| sorted)
            }
        };
        Ok(PlanParameters { table, order, masks, rows, offsets })
    }
}

impl Sorted {
    fn new(table: &Tensor, keys: &Tensor) -> Result<Self> {
        let ((rows, offsets), device) = (table.dims2()?, table.device());
        let (words, order) = (offsets.div_ceil(32), sort(keys, (1 << offsets.min(KEY_BITS)) - 1)?.1);
        let sorted = output((offsets, rows), DType::U32, device)?;
        let masks = output((rows.div_ceil(GROUP_ROWS), words), DType::U32, device)?;
        let grid = Grid::blocks(rows.div_ceil(THREADS), THREADS).times(words);
        // SAFETY: the sizes are those of the tensors, and the order is a permutation of the rows.
        unsafe { ptx::plan::arrange(grid.on(table), table, rows, offsets, &order, &sorted, &masks)? };
        Ok(Self { table: sorted, order, masks })
    }
}
