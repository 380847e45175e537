//! Ops on float positions: searches, voxels, and convolutions over neighbour lists.

pub mod conv;
pub mod hash_table;
pub mod lists;
pub mod sampling;
pub mod search;
pub mod values;
pub mod voxels;
