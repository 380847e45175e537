//! Ops on float positions. Their kernels are in `point_*.cu`.

pub(crate) mod conv;
pub(crate) mod hash_table;
pub(crate) mod lists;
pub(crate) mod sampling;
pub(crate) mod search;
pub(crate) mod values;
pub(crate) mod voxels;
