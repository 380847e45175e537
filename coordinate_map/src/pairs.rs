//! The pairs of rows between two maps, in each form that an op has asked for.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use candle_minkowski_kernels::conv::ConvPlan;
use candle_minkowski_kernels::coordinates::{Span, cover_size, covering};
use candle_minkowski_kernels::lists::RowLists;
use candle_minkowski_kernels::rows;

use crate::row_map::RowMap;
use crate::{Cached, CoordinateMap};

/// Looking for a fine row's few coarse rows takes two sorts, so it pays only if it saves this many times the probes.
const SAVED_PROBES: usize = 32;

/// The cache key of [`Pairs`]. Holding both maps there keeps their addresses from being reused.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    pub(crate) ends: [usize; 2],
    pub(crate) offsets: Vec<i32>,
}

/// A row of end 1 meets the row of end 0 that lies at each offset from it. A convolution, its transpose and their
/// gradients share these, each direction built on first use.
pub(crate) struct Pairs {
    /// `None` for rows that meet only themselves and need no coordinates.
    pub(crate) ends: Option<[Arc<CoordinateMap>; 2]>,
    pub(crate) rows: [usize; 2],
    pub(crate) device: Device,
    pub(crate) offsets: Vec<i32>,
    /// The same offsets per axis, if they are a box.
    pub(crate) spans: Option<Vec<Span>>,
    pub(crate) volume: usize,
    /// Reading the offsets backwards gives the other direction, so one plan serves both.
    pub(crate) symmetric: bool,
    pub(crate) towards: [Direction; 2],
}

#[derive(Default)]
pub(crate) struct Direction {
    pub(crate) plan: Cached<ConvPlan>,
    pub(crate) table: Cached<Tensor>,
    pub(crate) lists: Cached<Arc<RowMap>>,
}

impl Pairs {
    pub(crate) fn identity(rows: usize, device: &Device) -> Self {
        let (offsets, towards, device) = (Vec::new(), Default::default(), device.clone());
        Self { ends: None, rows: [rows; 2], device, offsets, spans: None, volume: 1, symmetric: true, towards }
    }

    /// What each row of `end` reads, in the order of the offsets, if the window is large and few of its placements
    /// cover a row. The work then follows the rows, whatever the window's volume.
    pub(crate) fn lists_by_cover(&self, end: usize) -> Result<Option<RowLists>> {
        let (Some([fine, coarse]), Some(spans)) = (&self.ends, &self.spans) else { return Ok(None) };
        let (fine, coarse) = (fine.set(), coarse.set());
        let Some(size) = cover_size(spans, coarse.stride()).filter(|size| size * SAVED_PROBES <= self.volume) else {
            return Ok(None);
        };
        let (candidates, offsets) = covering(fine.coordinates(), spans, coarse.stride(), None)?;
        let found = coarse.find(&candidates)?;
        let of_fine = RowLists::from_table(&found.reshape((fine.rows(), size))?, coarse.rows())?;
        if end == 0 {
            return Ok(Some(of_fine));
        }
        let by_offset = RowLists::group(&offsets, self.volume)?;
        let by_row = RowLists::group(&rows::gather(&found, by_offset.index())?, coarse.rows())?;
        let index = rows::gather(&of_fine.owners()?, &rows::gather(by_offset.index(), by_row.index())?)?;
        RowLists::new(by_row.splits(), &index, fine.rows()).map(Some)
    }
}
