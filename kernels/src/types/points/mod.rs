//! What describes a job on float positions.

pub(crate) mod conv;
pub(crate) mod hash;
pub(crate) mod rounding;
pub(crate) mod search;
pub(crate) mod voxels;
