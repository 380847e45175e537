//! What an entry point hands to its devices. Nothing here knows a device's kernels, so imports run one way.

pub(crate) mod conv;
pub(crate) mod coordinates;
pub(crate) mod curves;
pub(crate) mod elementwise;
pub(crate) mod lists;
pub(crate) mod loss;
pub(crate) mod norm;
pub(crate) mod optim;
pub(crate) mod points;
pub(crate) mod view;
