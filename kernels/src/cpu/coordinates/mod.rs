//! Sets of coordinates, and the pairs between two of them.

mod bricks;
mod derive;
mod grid;
mod insert;
mod same_grid;
mod search;
mod stencil;

use candle_core::{Result, Tensor, bail};

use self::bricks::Bricks;
pub(crate) use self::derive::{cells, corner_weights, covering, displace, round_down};
use super::conv::PairLists;
use super::memory::{fill_elements, read};
use super::rows::{copy, gather, sequence, vector};
use crate::types::coordinates::{Built, Distinct, Merged};
use crate::{MAX_DIMENSION, MISSING};

/// Keys have one of two widths, so that the usual dimensions hash and compare a single vector register.
pub(crate) enum Table {
    UpTo3d(Bricks<4>),
    Higher(Bricks<{ 1 + MAX_DIMENSION }>),
}

/// `derived` rows may be marked to be left out, and need no copy.
pub(crate) fn build(given: &Tensor, stride: &[i32], derived: bool) -> Result<Built<Box<Table>>> {
    let rows = read::<i32>(given)?;
    let built = if stride.len() <= 3 {
        insert::build(&rows, stride, derived).map(|(bricks, maps)| (Table::UpTo3d(bricks), maps))
    } else {
        insert::build(&rows, stride, derived).map(|(bricks, maps)| (Table::Higher(bricks), maps))
    };
    drop(rows);
    let (table, maps) = match built {
        Ok(built) => built,
        Err(row) => return Ok(Err(row)),
    };
    let in_order = || sequence(given.dim(0)?, 1, given.device());
    let merged = match maps {
        Some([first, inverse]) => Merged { first: vector(first)?, inverse: vector(inverse)? },
        None => Merged { first: in_order()?, inverse: in_order()? },
    };
    let coordinates = match merged.first.elem_count() {
        rows if rows < merged.inverse.elem_count() => gather(&given.into(), &merged.first, &[rows, 1 + stride.len()])?,
        _ if derived => given.clone(),
        _ => copy(given)?,
    };
    Ok(Ok(Distinct { coordinates, table: table.into(), merged }))
}

impl Table {
    pub(crate) fn find(&self, queries: &Tensor) -> Result<Tensor> {
        fn find_all<const W: usize>(bricks: &Bricks<W>, queries: &[i32], width: usize, out: &mut [u32]) {
            let mut finder = bricks.finder();
            for (query, out) in queries.chunks_exact(width).zip(out) {
                *out = finder.find(grid::padded(query)).unwrap_or(MISSING);
            }
        }
        let ((rows, width), queries) = (queries.dims2()?, &*read::<i32>(queries)?);
        vector(fill_elements(rows, |range, out| match self {
            Self::UpTo3d(bricks) => find_all(bricks, &queries[range.start * width..], width, out),
            Self::Higher(bricks) => find_all(bricks, &queries[range.start * width..], width, out),
        })?)
    }

    /// The pairs in which a row of this table lies at an offset from a row of `output`.
    pub(crate) fn pairs(&self, output: &Self, offsets: &[i32], dimension: usize) -> Result<PairLists> {
        match (self, output) {
            (Self::UpTo3d(from), Self::UpTo3d(to)) => search::pairs(from, to, offsets, dimension),
            (Self::Higher(from), Self::Higher(to)) => search::pairs(from, to, offsets, dimension),
            _ => bail!("kernel_map: the two maps differ in dimension"),
        }
    }
}
