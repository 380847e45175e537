//! Combining each row with the global features of its batch item.

use std::sync::Arc;

use candle_core::{Result, bail};
use candle_minkowski_coordinate_map::row_map::Assignment;
use candle_minkowski_kernels::elementwise::Operator;
use candle_minkowski_kernels::{check, rows as raw};

use super::rows;
use crate::{Features, SparseTensor};

/// What a row does with the global row of its batch item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Broadcast {
    /// Adds it.
    Add,
    /// Multiplies by it.
    Mul,
    /// Becomes it.
    Copy,
    /// Appends its channels.
    Concat,
}

impl SparseTensor {
    /// Combines each row with its batch item's row of `global`, such as the result of [`global_pool`](Self::global_pool).
    ///
    /// `global` has tensor stride 0 and one row for each of this tensor's batch items, in any order.
    pub fn broadcast(&self, mode: Broadcast, global: &Self) -> Result<Self> {
        let (x, g) = (self.features(), global.features());
        check::device("broadcast", "the global features", g, x.device())?;
        check::dtype("broadcast", "the global features", g, x.dtype())?;
        if matches!(mode, Broadcast::Add | Broadcast::Mul) && self.channels() != global.channels() {
            bail!(
                "broadcast: the features have {} channels, but the global features have {}",
                self.channels(),
                global.channels()
            )
        }
        let partners = self.global_rows(global)?;
        self.derived("broadcast", self.key().clone(), || match mode {
            Broadcast::Add => rows::combine(x, Operator::Add, g, Some(&partners)),
            Broadcast::Mul => rows::combine(x, Operator::Mul, g, Some(&partners)),
            Broadcast::Copy => rows::spread(g, &partners),
            Broadcast::Concat => rows::concat_columns(&[x, &rows::spread(g, &partners)?]),
        })
    }

    /// Each row's row of `global`.
    fn global_rows(&self, global: &Self) -> Result<Arc<Assignment>> {
        let (manager, items) = (self.manager(), self.items()?);
        let origin = manager.origin(self.key())?;
        if global.key() == &origin {
            return Ok(items);
        }
        if manager.origin(global.key()).is_err() {
            bail!("broadcast: the manager does not have the key {:?} of the global features", global.key())
        }
        if global.rows() != items.groups() {
            bail!(
                "broadcast: the global features have {} rows, but there are {} batch items",
                global.rows(),
                items.groups()
            )
        }
        if !global.key().is_origin() {
            bail!("broadcast: the global features must have tensor stride 0, not {:?}", global.tensor_stride())
        }
        let (own, theirs) = (manager.batch_indices(self.key())?, manager.batch_indices(global.key())?);
        if own != theirs {
            bail!("broadcast: the batch items are {own:?}, but the global features are for {theirs:?}")
        }
        let of_item = manager.find(global.key(), &raw::transfer(&manager.coordinates(&origin)?, self.device())?)?;
        Ok(Assignment::new(raw::gather(&of_item, items.group_of())?, global.rows()))
    }
}
