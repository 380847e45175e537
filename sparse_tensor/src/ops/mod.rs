//! The ops of a sparse tensor, one kind per file. Arguments are checked here, once for all devices.

mod arithmetic;
mod attention;
pub(crate) mod batch;
pub(crate) mod broadcast;
mod conv;
pub(crate) mod dense;
pub(crate) mod dense_conv;
pub(crate) mod elementwise;
mod grid;
mod group_norm;
pub(crate) mod interpolate;
pub(crate) mod pairs;
mod partition;
pub(crate) mod pool;
mod prune;
pub(crate) mod quantize;
pub(crate) mod rows;
