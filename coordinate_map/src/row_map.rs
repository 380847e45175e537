//! Relations between two sets of rows, with what their gradients need cached beside them.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use candle_minkowski_kernels::lists::RowLists;

use crate::Cached;

/// For each target row, the source rows that are reduced into it.
pub struct RowMap {
    lists: RowLists,
    transposed: Cached<RowLists>,
    totals: Cached<Tensor>,
}

impl RowMap {
    /// Wraps lists.
    pub fn new(lists: RowLists) -> Arc<Self> {
        Arc::new(Self { lists, transposed: Cached::default(), totals: Cached::default() })
    }

    /// The sources of each target.
    pub fn lists(&self) -> &RowLists {
        &self.lists
    }

    /// The targets of each source: a gradient gathers over these, where it would otherwise scatter.
    pub fn transposed(&self) -> Result<&RowLists> {
        self.transposed.get(|| self.lists.transposed())
    }

    /// What an average divides each target by.
    pub fn totals(&self) -> Result<&Tensor> {
        self.totals.get(|| self.lists.totals())
    }
}

/// For each member, the one group that it belongs to, if any: points to voxels, or rows to batch items.
pub struct Assignment {
    group_of: Tensor,
    groups: usize,
    members: Cached<Arc<RowMap>>,
}

impl Assignment {
    /// `group_of` is a `u32` vector.
    pub fn new(group_of: Tensor, groups: usize) -> Arc<Self> {
        Arc::new(Self { group_of, groups, members: Cached::default() })
    }

    /// Each member's group.
    pub fn group_of(&self) -> &Tensor {
        &self.group_of
    }

    /// The number of groups.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The members of each group, ascending.
    pub fn members(&self) -> Result<&Arc<RowMap>> {
        self.members.get(|| RowLists::group(&self.group_of, self.groups).map(RowMap::new))
    }
}
