//! Ops on float positions.

pub(crate) mod conv;
pub(crate) mod hash_table;
pub(crate) mod lists;
pub(crate) mod sampling;
pub(crate) mod search;
pub(crate) mod tree;
pub(crate) mod values;
pub(crate) mod voxels;

mod ball;
mod block;
mod collect;
mod nearest;
mod patch;
mod scalar;
mod stencil;
